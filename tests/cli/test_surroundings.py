"""The command in an odd locale, folder or environment, or with nowhere to print."""

import json
import os
import pwd
import subprocess
import sys

import pytest

from tests.support.command import warmline
from tests.support.histories import config
from tests.support.mod import Mod
from tests.support.setups import Work
from warmline.clients.claude_code.transcripts.demo import Script


def run(*args, stdout=subprocess.PIPE, cwd=None, **env):
    argv = [sys.executable, "-m", "warmline", *args]
    return subprocess.run(
        argv, input=b"", stdout=stdout, stderr=subprocess.PIPE, cwd=cwd, env=os.environ | env
    )


def test_a_latin_1_terminal_gets_the_text_that_it_can_show(tmp_path):
    Script(0, cwd="/code/日本").prompt().reply(9000).save(tmp_path / "history")
    result = run("audit", tmp_path / "history", "--by", "project", PYTHONIOENCODING="latin-1")
    assert (result.returncode, b"/code/??" in result.stdout) == (0, True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("args", ["--help", "config", "config --json"])
def test_a_full_stdout_is_one_error(args):
    with open("/dev/full", "wb") as full:
        result = run(*args.split(), stdout=full)
    assert (result.returncode, b"No space left" in result.stderr) == (2, True)
    assert b"Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf_8_is_read_or_named(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    Script(0).prompt().reply(9000).save(folder)

    assert json.loads(run("audit", folder, "--json").stdout)["requests"] == 1
    for command in (["pause"], ["config", "set", "exclude"]):
        refused = run(*command, folder)
        assert (refused.returncode, b"caf\\udce9' ends in a byte" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("unset", "command"), [("WARMLINE_HOME", "pause"), ("CLAUDE_CONFIG_DIR", "audit")]
)
def test_with_no_home_folder_the_fix_is_named(tmp_path, monkeypatch, unset, command):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    result = warmline(command, env={"HOME": None, unset: None})
    assert (result.exit_code, "Set HOME" in result.stderr) == (2, True)
    assert not (tmp_path / "~").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, and a name that is not UTF-8")
@pytest.mark.parametrize("args", ["status", "log", "hold 1h", "statusline --json"])
def test_the_live_commands_bear_odd_surroundings(tmp_path, args):
    Mod(project="/code/日本").request()
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    assert run(*args.split(), cwd=folder, PYTHONIOENCODING="latin-1").returncode == 0
    with open("/dev/full", "wb") as full:
        result = run(*args.split(), stdout=full)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


# What Python lacks on Windows, as far as that can be staged here. Libraries load first.
AS_IF_ON_WINDOWS = """
import asyncio, os, shutil, signal, sys, zoneinfo, click, filelock, psutil, rich.console
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pty", "pwd"]))
del os.getuid, os.killpg, os.fork, os.sched_getaffinity, signal.SIGHUP, signal.SIGKILL
from warmline.__main__ import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes away what Linux has")
@pytest.mark.parametrize(
    ("words", "needs_posix"),
    [("summary", False), ("report -o -", False), ("watch", True), ("run bot -p hi", True)],
)
def test_on_windows_reports_work_and_the_rest_says_what_it_needs(words, needs_posix):
    Work().turn().turn().save(config())
    argv = [sys.executable, "-c", AS_IF_ON_WINDOWS, *words.split()]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 * needs_posix, done.stderr
    assert ("needs Linux, macOS or WSL" in done.stderr) == needs_posix
    assert done.stderr.count("\n") == needs_posix
