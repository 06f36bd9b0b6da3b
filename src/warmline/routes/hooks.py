"""The hooks that keep a visible beat's reply short and stop it running tools.

Notes in small files pass between a session's hooks and the route that beats it. Hooks run on the
turn's path, so this loads no third-party library.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from warmline.clients.claude_code import BEAT_MARK
from warmline.store.paths import home, write_private

VERSION = 1
KEEP_S = 7 * 86_400

Payload = dict[str, Any]

SMALLEST_REPLY = f"{BEAT_MARK}: no person sent this. Use no tools. Reply with one period."
BEAT_TURN_S = 300
_NO_TOOLS = "A keep-warm turn runs no tools."


class TurnNote(NamedTuple):
    tmux_socket: str = ""
    tmux_pane: str = ""
    switched_at: float = 0  # when the model last changed, which the transcript may not show
    beat: str = ""  # the text of a beat that is on its way or being answered
    beat_at: float = 0
    beat_prompt_id: str | None = None  # set once the client has submitted the beat


def turn_path(session: str, suffix: str = ".json") -> Path:
    return home() / "turns" / f"{Path(session).name}{suffix}"


def read_turn(session: str) -> TurnNote:
    """Read a session's note. A damaged one reads as empty, and the next prompt replaces it."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        fields = json.loads(turn_path(session).read_bytes())
        if fields.pop("version", None) == VERSION:
            return TurnNote(**fields)
    return TurnNote()


def write_turn(session: str, turn: TurnNote) -> None:
    write_private(turn_path(session), json.dumps({"version": VERSION, **turn._asdict()}).encode())


def announce_beat(session: str, text: str) -> None:
    turn = read_turn(session)
    write_turn(session, turn._replace(beat=text, beat_at=time.time(), beat_prompt_id=None))


def forget_old_turns() -> None:
    for path in turn_path("any").parent.glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEEP_S:
                path.unlink()


def answer_hook(payload: Payload) -> Payload | None:
    session, event = payload["session_id"], payload["hook_event_name"]
    turn = read_turn(session)
    if event == "UserPromptSubmit":
        return _take_prompt(session, turn, payload)
    if event == "PostModelSwitch":
        write_turn(session, turn._replace(switched_at=time.time()))
    elif event == "PreToolUse" and is_beat(payload):
        denial = {"permissionDecision": "deny", "permissionDecisionReason": _NO_TOOLS}
        return {"continue": False, "stopReason": _NO_TOOLS, **_specific(event, denial)}
    return None


def is_beat(payload: Payload) -> bool:
    """Whether a hook's input belongs to a beat's turn."""
    turn = read_turn(payload["session_id"])
    if not turn.beat or time.time() - turn.beat_at > BEAT_TURN_S or payload.get("agent_id"):
        return False
    if prompt := payload.get("prompt"):
        is_notice = prompt.startswith(("<task-notification>", "<channel "))
        return bool(turn.beat in prompt if is_notice else turn.beat == prompt.strip())
    return bool(turn.beat_prompt_id == payload.get("prompt_id", ""))


def _take_prompt(session: str, turn: TurnNote, payload: Payload) -> Payload | None:
    if is_beat(payload) and turn.beat_prompt_id is None:
        write_turn(session, turn._replace(beat_prompt_id=payload.get("prompt_id", "")))
        is_typed = turn.beat == payload["prompt"].strip()
        context = {"additionalContext": SMALLEST_REPLY}
        return _specific("UserPromptSubmit", context) if is_typed else None
    if turn == TurnNote():
        forget_old_turns()
    socket = os.environ.get("TMUX", "").rsplit(",", 2)[0]
    write_turn(session, TurnNote(socket, os.environ.get("TMUX_PANE", "")))
    return None


def _specific(event: str, output: Payload) -> Payload:
    return {"hookSpecificOutput": {"hookEventName": event, **output}}
