"""What `warmline probe` may spend on the strength of one yes."""

import json
from types import SimpleNamespace

from tests.support.command import warmline
from warmline.cli.commands import agents


def test_a_worker_that_is_dearer_than_quoted_needs_a_second_yes(tmp_path, monkeypatch):
    at_a_terminal = SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(agents, "sys", at_a_terminal)
    printed = {"type": "result", "usage": {"cache_creation_input_tokens": 125_000}}
    worker = f"echo >> {tmp_path}/runs; echo '{json.dumps(printed)}'"

    result = warmline("probe", "--max-gap", "10s", "--", "sh", "-c", worker, input="y\nn\n")

    assert "about 125k tokens" in " ".join(result.stderr.split())
    assert (result.exit_code != 0, (tmp_path / "runs").read_text()) == (True, "\n")
