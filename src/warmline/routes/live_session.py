"""Reads a session's state from its transcript and registry entry, never from file times."""

import re
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from warmline.clients.claude_code import BEAT_MARK, behaviour
from warmline.clients.claude_code.open_sessions import (
    OpenSession,
    entry_path,
    read_entry,
    unreported_neighbours,
)
from warmline.clients.claude_code.settings import ClientSettings
from warmline.clients.claude_code.transcripts.parser import TranscriptTail, read_tail
from warmline.core.events import Answer, CacheRenewed, WaitChanged
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Preceding, Request, Wait
from warmline.core.thread import RouteFacts
from warmline.engine.external_driver import Observation, Obstacle, RequestKind, this_process
from warmline.routes.hooks import read_turn
from warmline.store.controls import file_stamp

BEAT_PROMPT = (
    f"{BEAT_MARK}: this only renews the prompt cache. Use no tools. Reply with one period."
)
SEQUEL_S = 10
LONGEST_RECAP_S = 15
SUGGESTION_DELAY_S = 2
BUSY_LOOK_S = 60  # a busy session can take no beat, so it is read only this often


def project_folder(config: Path, cwd: str) -> Path:
    return config / "projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd)


def find_transcript(config: Path, session: str, cwd: str = "") -> Path | None:
    usual = project_folder(config, cwd) / f"{session}.jsonl"
    return usual if usual.exists() else next(config.glob(f"projects/*/{session}.jsonl"), None)


def observe(tail: TranscriptTail, config: Path, project: str, not_before: float = 0) -> Observation:
    """What the end of a transcript shows of its session."""
    pairs = zip([None, *tail.requests], tail.requests, strict=False)
    seen = Observation(
        requests=[
            (replace(request, project=project), _kind(request, before))
            for before, request in pairs
            if request.start >= not_before
        ],
        facts=RouteFacts(shape=behaviour.TURN_BEAT),
        find_neighbours=partial(unreported_neighbours, config),
    )
    if tail.events & Preceding.COMPACTION:
        seen.halt = Obstacle(Reason.COMPACTED)
    elif tail.events & Preceding.RETUNING:
        seen.halt = Obstacle(Reason.SETTING_CHANGED)
    last = tail.requests[-1] if tail.requests else None
    is_unanswered = (last and last.tools) or tail.events & (
        Preceding.PROMPT | Preceding.TOOL_RESULT
    )
    seen.is_working = bool(is_unanswered) and not tail.events & Preceding.INTERRUPT
    if tail.recapped_at:  # a transcript has only the recap's end
        started_by = CacheRenewed(tail.recapped_at - LONGEST_RECAP_S)
        seen.since_then += [started_by, CacheRenewed(tail.recapped_at, is_certain=False)]
    if not seen.is_working:
        seen.since_then.append(WaitChanged(Wait.USER))
    return seen


def _ran_on_one_off_settings(requests: list[Request], did_before: bool) -> bool:
    """Whether a skill changed the model or the effort for the latest turn only."""
    for before, request in pairwise(requests):
        has_skill = (request.events | before.reply_events) & Preceding.SKILL
        if has_skill and (before.model, before.effort) != (request.model, request.effort):
            did_before = True
        elif request.events & Preceding.PROMPT and not has_skill:
            did_before = False
    return did_before


def _kind(request: Request, before: Request | None) -> RequestKind:
    if request.is_beat:
        return RequestKind.BEAT
    if before is None or request.events & Preceding.PROMPT:
        return RequestKind.REAL
    follows = request.events & Preceding.TOOL_RESULT or request.start - before.end < SEQUEL_S
    return RequestKind.SEQUEL if follows else RequestKind.REAL


class LiveSession:
    """The base of the routes that send a beat as a turn of an open session."""

    thread = MAIN

    def __init__(self, route: str, config: Path, entry: OpenSession, lead_s: float) -> None:
        self.config, self.entry, self.session = config, entry, entry.session_id
        owner = this_process(route, self.session, behaviour.account_of(config), lead_s)
        self.owner = replace(owner, beats_are_turns=True)
        self._has_one_off_settings = False
        self._may_suggest = ClientSettings(Path(entry.cwd)).may_suggest_prompts()
        self.transcript = self._find_transcript()
        self._entry_path = str(entry_path(config, entry.pid))
        self._entry_stamp: object = None

    def stamp(self) -> object:
        self._refresh_entry()
        if self.entry.status == "busy" or not self.transcript:
            return self.entry.status, time.time() // BUSY_LOOK_S
        return self.entry.status, file_stamp(self.transcript)

    def look(self, since: float, closely: bool) -> Observation:
        self._refresh_entry()
        entry = self.entry
        if not self.transcript or not file_stamp(self.transcript):
            self.transcript = self._find_transcript()
        tail = read_tail(self.transcript, since) if self.transcript else TranscriptTail()
        # A resumed session may build another prefix, so it waits for a turn of its own.
        seen = observe(tail, self.config, entry.cwd, not_before=entry.started_at / 1000)
        self._has_one_off_settings = _ran_on_one_off_settings(
            tail.requests, self._has_one_off_settings
        )
        if not seen.requests:
            seen.halt = seen.halt or Obstacle(Reason.CLOSED)
        elif closely and read_turn(self.session).switched_at > seen.requests[-1][0].start:
            seen.halt = Obstacle(Reason.MODEL_CHANGED)
        elif self._has_one_off_settings:
            seen.halt = seen.halt or Obstacle(Reason.ONE_OFF_SETTINGS)
        if entry.status == "waiting":
            seen.is_working, seen.obstacle = False, Obstacle(Reason.IN_USE, "a dialog is open")
        elif entry.status not in ("idle", None):
            seen.is_working = True
        elif closely and not self.is_open():
            seen.halt = Obstacle(Reason.CLOSED)
        # A prompt suggestion may follow any turn, a beat's too, and leaves no row.
        shape = replace(behaviour.TURN_BEAT, side_reads=int(self._may_suggest))
        seen.facts = RouteFacts(shape=shape, idle_compaction=behaviour.IDLE_COMPACTION)
        last = tail.requests[-1] if tail.requests else None
        if self._may_suggest and last and not (seen.is_working or last.is_beat):
            seen.since_then.append(CacheRenewed(last.end + SUGGESTION_DELAY_S, is_certain=False))
            seen.side_request_usd = behaviour.suggestion_usd
        return seen

    def is_open(self) -> bool:
        """Whether the process still has this session. After `/clear` it has another."""
        self._refresh_entry()
        return self.entry.session_id == self.session and not self.entry.is_stale

    def is_idle(self) -> bool:
        return self.is_open() and self.entry.status in ("idle", None)

    def explain(self, answer: Answer) -> str:
        return ""

    def _find_transcript(self) -> str | None:
        found = find_transcript(self.config, self.session, self.entry.cwd)
        return str(found) if found else None

    def _refresh_entry(self) -> None:
        stamp = file_stamp(self._entry_path)
        if stamp != self._entry_stamp and (entry := read_entry(self._entry_path)):
            self.entry, self._entry_stamp = entry, stamp
