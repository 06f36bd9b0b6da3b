import os
import pty
import re
import subprocess
import sys
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.mod import Mod
from warmline.analysis.setups import Comparison, Option, PresentSetup, Setup, choose
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.store.paths import home
from warmline.store.settings import load_settings
from warmline.views.install import install_question, ttl_question


@pytest.mark.parametrize(("version", "fix"), [("2.1.338", "claude update"), (None, "PATH")])
def test_install_refuses_an_old_or_missing_client_and_names_the_fix(tmp_path, version, fix):
    if version:
        (tmp_path / "claude").write_text(f"#!/bin/sh\necho '{version} (Claude Code)'\n")
        (tmp_path / "claude").chmod(0o755)

    result = warmline("install", env={"PATH": str(tmp_path)})

    assert result.exit_code == 2
    assert fix in result.stderr
    assert not home().exists()


@pytest.mark.parametrize("knows_the_option", [True, False])
def test_an_old_client_is_offered_the_wake_route_only_if_it_can_be_woken(
    tmp_path, knows_the_option
):
    option = "# asyncRewake\n" * knows_the_option
    (tmp_path / "claude").write_text(f"#!/bin/sh\n{option}echo '2.1.200 (Claude Code)'\n")
    (tmp_path / "claude").chmod(0o755)
    env = {"PATH": str(tmp_path)}

    assert ("--route wake" in warmline("install", env=env).stderr) == knows_the_option
    if not knows_the_option:
        assert "cannot be woken" in warmline("install", "--route", "wake", env=env).stderr


def fake_client(folder, fails_on):
    script = f"""#!/bin/sh
        case "$*" in *{fails_on}*) exit 1;; --version) echo 2.1.358;; *) echo [];; esac"""
    (folder / "claude").write_text(script)
    (folder / "claude").chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.parametrize("route", ["plugin", "wake", "terminal"])
def test_an_install_that_fails_does_not_look_installed(tmp_path, route):
    result = warmline("install", "--route", route, env=fake_client(tmp_path, "install"))

    assert result.exit_code == 2
    assert not warmline_json("status")["is_installed"]
    assert not load_settings()["terminal"]


def test_an_uninstall_that_fails_has_stopped_the_beats_first(tmp_path):
    assert warmline("install", "--route", "wake", env=fake_client(tmp_path, "never")).exit_code == 0
    mod = Mod()
    mod.request()

    result = warmline("uninstall", env={"PATH": str(tmp_path / "nothing")})

    assert (result.exit_code, "Beats have stopped" in result.stderr) == (2, True)
    mod.sync()
    assert (mod.reason, mod.next_beat()) == ("uninstalled", None)
    assert not warmline_json("status")["is_installed"]


def install_at_a_terminal(folder, typed, **env):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keys, open(theirs) as terminal:
        keys.write(typed)
        env = {**os.environ, **fake_client(folder, "never"), "COLUMNS": "500", **env}
        argv = [sys.executable, "-m", "warmline", "install", "--let-compact"]
        return subprocess.run(argv, stdin=terminal, env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("typed", "ttl"), [(b"\n\n", "default"), (b"\ny\n", "auto")])
def test_install_offers_to_choose_the_ttl_and_the_default_answer_is_no(tmp_path, typed, ttl):
    assert "up to 12 beats an hour" in install_at_a_terminal(tmp_path, typed)
    assert load_settings().written["ttl"] == ttl


@pytest.mark.parametrize(
    ("pause_s", "advice"), [(7 * 60, "Turn warmline on"), (10 * 3600, "Leave warmline off")]
)
def test_install_gives_the_summarys_advice_and_follows_it_by_default(tmp_path, pause_s, advice):
    for day in range(12):
        script = Script(day, at=time.time() - (13 - day) * 86_400, ttl="5m")
        script.prompt().reply(150_000).prompt(pause_s).reply(read=0).save(config())
    summary = " ".join(warmline("summary").stdout.split())

    said = " ".join(install_at_a_terminal(tmp_path, b"\n\n").split())

    assert f"{advice}, and stay on the 5m cache lifetime" in said
    assert re.search(r"In a replay .*?%", summary)[0] in said
    assert warmline_json("status")["is_installed"] == (advice == "Turn warmline on")


@pytest.mark.parametrize(
    ("ttl", "auto_usd", "gain", "default"),
    [
        ("5m", 80, "That is $10.00 of the saving above", True),
        ("1h", 80, "That is $10.00 of the saving above", False),
        ("5m", 92, "costs $2.00 more than beats on 5m", False),
        ("1h", 89.5, "saves $0.50 more than beats on 1h", False),
    ],
)
def test_the_ttl_offer_has_the_gain_and_on_a_subscription_warns(ttl, auto_usd, gain, default):
    options = [
        Option(Setup(is_on, name), 90 if is_on else 100)
        for name in ("5m", "1h")
        for is_on in (False, True)
    ]
    options.append(Option(Setup(True, "auto"), auto_usd, beats=1))
    month = Comparison(
        start=0,
        end=2e6,
        requests=99,
        pauses=99,
        days=23,
        latest_ttl=ttl,
        longest_ttl=ttl,
        own_ttl=ttl,
        options=options,
    )
    advice = choose(month, PresentSetup(client="claude"))

    question = ttl_question(advice)

    said = " ".join(install_question(advice).lines + question.lines)
    assert (gain in said, question.default) == (True, default)
    assert ("12 beats an hour, and how much" in said) == (ttl == "1h")
    assert "warmline install" not in said


def test_there_is_no_offer_without_a_terminal_or_over_a_ttl_of_the_users_own(tmp_path):
    assert warmline("install", env=fake_client(tmp_path, "never")).exit_code == 0
    said = install_at_a_terminal(tmp_path, b"\n\n", CLAUDE_CODE_PROMPT_CACHE_TTL="1h")
    assert ("Installed" in said, "Let warmline pick" in said) == (True, False)
    assert "ttl" not in load_settings().written
