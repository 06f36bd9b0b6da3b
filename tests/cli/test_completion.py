import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from tests.support.command import warmline
from tests.support.mod import Mod
from warmline.cli.main import cli
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.store.database import ledger_path

# Each loads the script and completes `warmline au`. Only a terminal has zsh's line editor, so
# there the functions that it would provide print what they are given.
COMPLETE = {
    "bash": 'source "$SCRIPT"; COMP_WORDS=(warmline au); COMP_CWORD=1; '
    '_warmline_completion warmline; echo "${COMPREPLY[@]}"',
    "zsh": "compdef() { :; }; _describe() { print -l $completions_with_descriptions }; "
    'source "$SCRIPT"; words=(warmline au); CURRENT=2; _warmline_completion',
    "fish": "source $SCRIPT; complete -C 'warmline au'",
}


def offers(*words, typed=""):
    found = ShellComplete(cli, {}, "warmline", "_WARMLINE_COMPLETE").get_completions(
        list(words), typed
    )
    return [offer.value if offer.type == "plain" else offer.type for offer in found]


@pytest.mark.parametrize("shell", COMPLETE)
def test_the_script_completes_in_its_shell(shell, tmp_path):
    if not shutil.which(shell) or (shell, sys.platform) == ("bash", "darwin"):
        pytest.skip(f"a current {shell} is not on PATH")
    script = tmp_path / "script"
    script.write_text(warmline("completion", shell).stdout)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "SCRIPT": str(script)}
    done = subprocess.run([shell, "-c", COMPLETE[shell]], env=env, capture_output=True, text=True)
    assert done.stdout.startswith("audit"), done.stderr


def test_options_and_settings_complete():
    assert offers("report", typed="--hi") == ["--hide-names"]
    assert offers("config", "set", typed="daily") == ["daily_budget_usd"]


@pytest.mark.parametrize(
    "words", [["status"], ["log"], ["pause"], ["hold", "3h"], ["doctor", "--session"]]
)
def test_live_sessions_complete(words):
    for session in ("5e551011-0000-4000-8000-000000000000", "77770000-0000", "5$(date)"):
        Mod(session).request()
    assert offers(*words, typed="5") == ["5e551011"]


def test_past_sessions_complete_or_else_a_path():
    script = Script().prompt().reply()
    script.save(Path(os.environ["CLAUDE_CONFIG_DIR"]))
    assert offers("show") == [script.session[:8]]
    assert offers("show", typed="./run") == ["file"]


def test_a_damaged_ledger_offers_nothing():
    ledger_path().parent.mkdir()
    ledger_path().write_text("not a database, but long enough to be taken for one")
    assert offers("status") == []
