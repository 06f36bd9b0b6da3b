"""When the terminal route keeps its hands off."""

import os
import pty
import subprocess
import tempfile

import pytest

from tests.support.client import need, wait_for
from tests.support.command import warmline
from tests.support.routes import TerminalDriver
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.reasons import Reason
from warmline.errors import WarmlineError
from warmline.routes.hooks import TurnNote, write_turn
from warmline.routes.terminal import Pane, prompt_text

RULE, MARK = "\x1b[38;5;244m" + "─" * 40, "\x1b[39m\u276f\xa0"


@pytest.fixture
def terminal(world):
    route = TerminalDriver(world)
    route.request()
    return route


@pytest.mark.parametrize(
    ("line", "column", "expected"),
    [
        (f"{MARK}\x1b[7m \x1b[0m", 2, ""),
        (f"{MARK}\x1b[7mr\x1b[0;2m\x1b[39m\x1b[49mun the tests\x1b[0m", 2, ""),
        (f"{MARK}\x1b[2mrun the tests\x1b[0m", 2, ""),
        (f"{MARK}draft\x1b[7m", 7, "draft"),
        (f"{MARK}\x1b[7md\x1b[0mraft", 2, None),
        (f"{MARK}\x1b[7my\x1b[0m", 2, None),
        (f"{MARK} \x1b[7m \x1b[0m", 3, None),
        ("!\xa0\x1b[7m\x1b[39m \x1b[0m", 2, None),
        (" \x1b[38;5;153m\u276f\x1b[39m 1. Yes", 1, None),
    ],
    ids=["empty", "hint", "bare hint", "draft", "home", "one letter", "space", "shell", "dialog"],
)
def test_what_a_prompt_is_seen_to_hold(line, column, expected):
    assert prompt_text([RULE, line, RULE], column, 1) == expected


def test_an_empty_first_line_of_a_longer_draft_is_no_empty_prompt():
    assert prompt_text([RULE, MARK, "  second line", RULE], 2, 1) is None


def test_the_beat_word_is_a_setting(terminal):
    warmline("config", "set", "beat_word", "ping")
    terminal.idle(300)

    assert terminal.keys == ["ping", "Enter"]


@pytest.mark.parametrize("word", ["/clear", "!rm", "two words", "exit", "y", "@file"])
def test_a_word_that_would_do_something_else_is_refused(word):
    assert warmline("config", "set", "beat_word", word).exit_code == 2


def test_nothing_is_typed_where_hooks_are_turned_off(terminal, world):
    (world.config / "settings.json").write_text('{"disableAllHooks": true}')
    terminal.idle(290)

    assert terminal.keys == []
    assert "hooks do not run" in terminal.thread.facts.detail


def test_a_word_that_no_hook_took_up_is_the_last_until_one_runs(terminal):
    terminal.write_beat = lambda: terminal.script.prompt(1, "keepalive", origin={"kind": "human"})
    terminal.idle(1200)
    assert len(terminal.sent) == 1

    terminal.request()
    terminal.idle(300)
    assert len(terminal.sent) == 2


def test_a_draft_that_is_deleted_in_time_does_not_cost_the_beat(terminal):
    terminal.typed = "a draft"
    terminal.idle(270)
    assert (terminal.keys, terminal.thread.facts.obstacle) == ([], Reason.IN_USE)

    terminal.typed = ""
    terminal.idle(30)
    assert len(terminal.sent) == 1


@pytest.mark.parametrize(
    ("screen", "status", "keys"),
    [
        ("keepaliveh", "idle", ["keepalive"]),
        (None, "waiting", ["keepalive"]),
        ("keepalive", "busy", ["keepalive", "BSpace"]),
    ],
    ids=["a key is pressed", "a dialog opens", "a turn begins"],
)
def test_it_looks_again_before_enter(terminal, screen, status, keys):
    def type_and_be_interrupted(text):
        terminal.keys.append(text)
        terminal.typed = screen
        terminal.register(status=status)

    terminal.type = type_and_be_interrupted
    terminal.idle(400)

    assert (terminal.keys, terminal.beats) == (keys, [])


@pytest.mark.parametrize("is_inserting", [True, False])
def test_with_vim_keys_it_types_only_in_insert_mode(terminal, world, is_inserting):
    (world.config / "settings.json").write_text('{"editorMode": "vim"}')
    terminal.is_inserting = is_inserting
    terminal.idle(400)

    assert bool(terminal.keys) == is_inserting


def test_a_client_that_does_not_say_it_is_idle_gets_no_keys(terminal):
    terminal.register(status=None)
    terminal.idle(400)

    assert terminal.keys == []


@pytest.mark.parametrize("reason", [Reason.WORKER, Reason.UNMAPPED])
def test_a_worktree_or_a_session_outside_tmux_is_skipped_with_that_reason(world, reason):
    cwd = "/code/.claude/worktrees/a" if reason is Reason.WORKER else "/code"
    terminal = TerminalDriver(world, Script(cwd=cwd, ttl="5m"))
    if reason is Reason.UNMAPPED:
        write_turn(terminal.session, TurnNote())
    terminal.request()
    assert terminal.thread.logged_reason is reason

    terminal.idle(400)
    assert terminal.keys == []


@pytest.fixture
def tmux():
    """A server of its own, with `cat` in its pane."""
    need("tmux")
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*args):
            return subprocess.check_output([*tmux.argv, *args], text=True).strip()

        tmux.argv = ["tmux", "-f", os.devnull, "-S", f"{folder}/s"]
        tmux("new-session", "-d", "cat", "-", ";", "set", "-g", "remain-on-exit", "on")
        tmux.pane, tmux.pid = Pane(f"{folder}/s", "%0"), int(tmux("display", "-p", "#{pane_pid}"))
        yield tmux
        tmux("kill-server")


def test_a_pane_with_someone_at_the_keys_is_left_alone(tmux):
    assert tmux.pane.read(tmux.pid).problem is None
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    with subprocess.Popen([*tmux.argv, "attach"], stdin=theirs, stdout=theirs, env=env) as client:
        wait_for(lambda: tmux("list-clients"))
        problem = tmux.pane.read(tmux.pid).problem
        client.kill()
    os.close(ours)
    os.close(theirs)

    assert problem == "someone is at the keys"


def test_so_is_one_whose_keys_go_to_other_panes(tmux):
    tmux("set", "-w", "synchronize-panes", "on")

    assert "other panes" in tmux.pane.read(tmux.pid).problem


def test_a_dead_missing_or_foreign_pane_is_named(tmux, monkeypatch):
    with pytest.raises(WarmlineError, match="foreground"):
        tmux.pane.read(os.getpid())
    with pytest.raises(WarmlineError, match="tmux: "):
        tmux.pane._replace(name="%9").read(tmux.pid)
    tmux("send-keys", "C-d")
    wait_for(lambda: tmux("display", "-p", "#{pane_dead}") == "1")
    with pytest.raises(WarmlineError, match="dead"):
        tmux.pane.read(tmux.pid)
    with monkeypatch.context() as patch, pytest.raises(WarmlineError, match="PATH"):  # noqa: PT012
        patch.setenv("PATH", "")
        tmux.pane.read(tmux.pid)
