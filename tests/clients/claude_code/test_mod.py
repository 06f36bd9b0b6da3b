"""Runs the mod's own tests, which are JavaScript, in the folder `mod`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from warmline.routes.plugin.messages import ModReport

NODE = shutil.which("node")
SUITES = sorted(Path(__file__).with_name("mod").glob("*.test.js"))


def unread_fields(sent, read):
    """A misspelt field is no error to the relay, which would use the default in its place."""
    pairs = [(sent, read), *zip(sent["events"], read["events"], strict=True)]
    return {name for one, other in pairs for name in one.keys() - other.keys()}


@pytest.mark.skipif(not NODE, reason="node is not on PATH")
@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.name)
def test_the_mod_passes_and_python_can_read_its_reports(suite, tmp_path):
    reports = tmp_path / "reports"
    reports.touch()
    env = os.environ | {"MOD_REPORTS": str(reports)}

    result = subprocess.run([NODE, "--test", suite], env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    for line in reports.read_text().splitlines():
        read = msgspec.to_builtins(msgspec.json.decode(line, type=ModReport))
        assert unread_fields(json.loads(line), read) == set()
