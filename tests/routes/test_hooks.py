import json
import subprocess
import sys

import pytest

from tests.support.command import warmline
from warmline.clients.claude_code import BEAT_MARK
from warmline.clients.claude_code.hook_files import hooks_marketplace_path, write_hooks_plugin
from warmline.providers.anthropic.rules import TTL_1H
from warmline.routes.hooks import SMALLEST_REPLY, announce_beat, answer_hook, read_turn, turn_path


def event(name, prompt_id="one", **fields):
    return {"session_id": "s", "hook_event_name": name, "prompt_id": prompt_id, **fields}


def submit(prompt, prompt_id="one"):
    return answer_hook(event("UserPromptSubmit", prompt_id, prompt=prompt))


def is_denied(prompt_id="one", **fields):
    return answer_hook(event("PreToolUse", prompt_id, **fields)) is not None


def test_the_exact_word_asks_for_the_smallest_reply_and_allows_no_tool():
    announce_beat("s", "keepalive")

    context = submit("keepalive")["hookSpecificOutput"]["additionalContext"]

    assert context == SMALLEST_REPLY
    assert context.startswith(f"{BEAT_MARK}:")
    assert is_denied()
    assert not is_denied(agent_id="a background agent")
    assert not is_denied("another turn")


@pytest.mark.parametrize("prompt", ["keepalive please", "fix the keepalive"])
def test_any_other_prompt_is_a_persons_and_ends_the_guard(prompt):
    announce_beat("s", "keepalive")

    assert submit(prompt) is None
    assert not is_denied()


def test_the_word_is_a_persons_when_no_beat_was_sent():
    assert submit("keepalive") is None
    assert not is_denied()


def test_a_users_own_hooks_can_recognise_every_event_of_a_beats_turn():
    def code(payload):
        return warmline("is-beat", input=json.dumps(payload)).exit_code

    announce_beat("s", "keepalive")
    assert code(event("UserPromptSubmit", prompt="keepalive")) == 0
    submit("keepalive")
    assert code(event("Stop")) == 0
    assert code(event("UserPromptSubmit", "two", prompt="hello")) == 1
    assert code(event("Stop", "two")) == 1
    assert code([]) == 2


def test_a_damaged_note_blocks_nothing_and_is_written_anew(monkeypatch):
    monkeypatch.setenv("TMUX", "/tmp/a,b/default,41,0")
    monkeypatch.setenv("TMUX_PANE", "%7")
    announce_beat("s", "keepalive")
    turn_path("s").write_bytes(b"\0{")

    assert not is_denied()
    submit("hello")
    assert read_turn("s")[:2] == ("/tmp/a,b/default", "%7")


def test_a_sleeper_may_outlast_the_cache_of_a_later_turn_that_is_interrupted():
    write_hooks_plugin({"wake"}, (2, 1, 358))
    [written] = hooks_marketplace_path().glob("*/hooks/hooks.json")
    [stop] = json.loads(written.read_text())["hooks"]["Stop"]

    assert stop["hooks"][0]["timeout"] > 2 * TTL_1H


def test_a_hook_that_breaks_never_exits_with_the_code_that_blocks():
    argv = [sys.executable, "-m", "warmline.cli.hook", "1"]

    assert subprocess.run(argv, input=b"{", capture_output=True).returncode == 1
