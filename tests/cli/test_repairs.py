"""What warmline wrote with one Python, after that Python has gone."""

import json
import sys

import pytest

from tests.support.command import warmline
from warmline.clients.claude_code.hook_files import hooks_python
from warmline.clients.claude_code.plugin_files import launched_python, refresh_plugin, write_plugin
from warmline.clients.claude_code.settings import user_settings_path
from warmline.engine import service

PARTS = {"status line", "service", "hooks plugin"}


@pytest.fixture
def old_python(tmp_path, monkeypatch):
    """Everything is installed from this interpreter, with stand-ins for the system's programs."""
    folder = tmp_path / "100% $old venv"
    folder.mkdir()
    client = 'case "$1" in --version) echo 2.1.358;; *) echo [];; esac'
    for name, body in {"claude": client, "systemctl": "", "launchctl": "", "python": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    user_settings_path().write_text('{"statusLine": {"command": "echo mine"}}')
    with monkeypatch.context() as earlier:
        earlier.setattr(sys, "executable", str(folder / "python"))
        earlier.setattr(service, "WATCH", (sys.executable, *service.WATCH[1:]))
        for words in ("install --route wake", "statusline --install", "service install"):
            assert warmline(*words.split()).exit_code == 0
    return folder / "python"


def failing():
    checks = json.loads(warmline("doctor", "--json").stdout)["checks"]
    return {check["name"] for check in checks if check["verdict"] == "fail"} & PARTS


def test_doctor_notices_a_python_that_is_gone_and_install_repairs_it(old_python):
    old_python.unlink()
    assert failing() == PARTS

    assert warmline("install").stdout.count("Repaired the") == len(PARTS)

    assert failing() == set()
    line = json.loads(user_settings_path().read_text())["statusLine"]["command"]
    assert (sys.executable in line, "--after 'echo mine'" in line) == (True, True)
    assert sys.executable in service.service_path().read_text()
    assert hooks_python() == sys.executable


def test_what_another_python_still_runs_is_left_alone(old_python):
    before = user_settings_path().read_bytes(), service.service_path().read_bytes()
    assert (warmline("install").exit_code, failing()) == (0, set())
    assert (user_settings_path().read_bytes(), service.service_path().read_bytes()) == before


def test_an_install_from_a_lasting_place_takes_over_from_a_passing_one(old_python, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/opt/tools/warmline/bin/python")
    result = warmline("install")
    assert (result.stdout.count("Repaired the"), result.stderr) == (len(PARTS), "")
    assert hooks_python() == sys.executable


@pytest.mark.parametrize(
    ("mark", "place"),
    [
        ("CACHEDIR.TAG", "a cache"),
        ("shop/pyproject.toml", "a project's environment"),
        ("shop/venv/CACHEDIR.TAG", "a temporary folder"),  # uv tags every environment
    ],
)
def test_install_warns_of_a_folder_that_may_move(old_python, tmp_path, monkeypatch, mark, place):
    (tmp_path / "shop/venv").mkdir(parents=True)
    (tmp_path / mark).touch()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "shop/venv/bin/python"))
    assert f"runs from {place}" in warmline("install").stderr


def test_another_python_does_not_take_over_the_plugin_by_reporting(monkeypatch):
    write_plugin()
    installed = sys.executable
    monkeypatch.setattr(sys, "executable", "/srv/agent/venv/bin/python")
    refresh_plugin()
    assert launched_python() == installed


def test_a_repair_that_fails_does_not_fail_the_install(old_python):
    for name in ("python", "systemctl", "launchctl"):
        old_python.with_name(name).unlink()
    result = warmline("install")
    assert (result.exit_code, "service could not be repaired" in result.stderr) == (0, True)
