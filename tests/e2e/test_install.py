"""Installing through the real client's own commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import need, wait_for
from tests.support.pauses import BIG_PROMPT, SPEED_5M, idle_until, is_full_hit, start_big_session

pytestmark = pytest.mark.e2e
CHECKOUT = Path(__file__).parents[2]
OUTSIDE = dict(os.environ)  # with the real HOME, where pip keeps its settings


def test_install_can_be_repeated_and_undone_and_leaves_other_settings_alone(new_machine):
    machine = new_machine()
    path = machine.config / "settings.json"
    theirs = {"theme": "light", "statusLine": {"type": "command", "command": "date"}}
    path.write_text(json.dumps(theirs))

    said = " ".join(machine.warmline("install").stdout.split())
    once = json.loads(path.read_text())
    machine.run("claude", "plugin", "disable", "warmline@warmline")
    machine.warmline("install")

    for fact in ("at most $25.00 a day", "usage limits", "automated use", "warmline uninstall"):
        assert fact in said
    assert json.loads(path.read_text()) == once
    assert once["enabledPlugins"] == {"warmline@warmline": True}
    machine.run("claude", "plugin", "validate", machine.state / "marketplace" / "warmline")

    machine.warmline("uninstall")
    assert {key: value for key, value in json.loads(path.read_text()).items() if value} == theirs
    assert "not installed" in machine.warmline("uninstall").stdout


def test_uninstall_stops_a_session_that_is_still_open(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    session.wait_to_show("next beat")

    machine.warmline("uninstall")
    idle_until(machine, first, 5)

    assert not machine.api.beats


def test_a_stale_plugin_is_brought_up_to_date_by_the_next_session(installed):
    machine = installed()
    mod = machine.state / "marketplace/warmline/hooks/register.js"
    current = mod.read_text()
    mod.write_text(current + "// as an older release left it\n")

    session, _ = start_big_session(machine)
    session.wait_to_show("next beat")

    assert mod.read_text() == current


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_from_outside_the_checkout_does_the_main_job(new_machine, tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    if source == "git":
        need("git")
        if not (CHECKOUT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        subprocess.run(
            [*pip, "wheel", "--no-deps", "-w", tmp_path, CHECKOUT], env=OUTSIDE, check=True
        )
        [package] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", package], env=OUTSIDE, check=True)

    machine = new_machine(speed=SPEED_5M)
    machine.run(tmp_path / "venv/bin/warmline", "install")
    session, first = start_big_session(machine)
    idle_until(machine, first, 8)

    assert is_full_hit(session.say("I am back"), first)


def test_install_repairs_a_moved_environment_and_an_open_session_joins(new_machine, tmp_path):
    machine = new_machine()
    session = machine.session()
    (tmp_path / "old").symlink_to(sys.prefix)
    for words in (["install"], ["install", "--route", "wake"], ["statusline", "--install"]):
        machine.run(tmp_path / "old/bin/python", "-m", "warmline", *words)
    (tmp_path / "old").unlink()

    def failing():
        checks = json.loads(machine.warmline("doctor", "--json", check=False).stdout)["checks"]
        return {check["name"] for check in checks if check["verdict"] == "fail"}

    assert failing() == {"plugin", "hooks plugin", "status line"}
    assert "/reload-plugins" in machine.warmline("install").stdout
    assert failing() == set()

    session.enter("/reload-plugins")
    session.wait_to_show("Reloaded")
    session.say(BIG_PROMPT)
    session.wait_to_show("beat at")
    wait_for(lambda: machine.warmline_json("status")["threads"][0]["route"] == "plugin")
    assert "missed the cache" not in session.screen
