"""Reads the history of Codex, OpenAI's coding agent. A rollout is the log of one thread.

A request starts at the last input before its reply. The row with its usage is no clock, because it
can come after the output of the tools that the reply called.
"""

import os
import re
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from warmline.core.cache import is_miss
from warmline.core.request import MAIN, Preceding, Request, Usage
from warmline.history.client import Client, Lead, Transcript
from warmline.history.lines import RowDecoder, RowLog, seconds
from warmline.providers.anthropic.rules import Count
from warmline.providers.automatic import OPENAI, OTHER
from warmline.providers.registry import maker_of

_EVENTS: dict[str | None, int] = {
    "turn_aborted": Preceding.INTERRUPT,
    "thread_rolled_back": Preceding.REWIND,
    "stream_error": Preceding.API_ERROR,
}
_CALL_EVENTS = {"web_search_call": Preceding.WEB_SEARCH, "view_image": Preceding.IMAGE}
_STATE_EVENTS = {
    **dict.fromkeys(("tools", "top_level_tools"), Preceding.TOOL_LIST),
    **dict.fromkeys(("agents_md", "skills", "host_skills"), Preceding.INSTRUCTIONS),
}
_BILLED = re.compile(r"\.type|\.payload(\.(type|info|usage))?|.*\.last_token_usage|.*_tokens")
_UNBILLED_ROWS = ("response_item", "turn_context", "session_meta", "compacted", "world_state")
_ID_TIME = slice(13)  # the start of a version 7 UUID is its time
_ID_VERSION = slice(14, 15)
_NO_USAGE = Usage()
REPLAY_PAUSE_S = 1  # a fork writes its parent's rows at once, so a pause ends them

FOLDERS = ("sessions", "archived_sessions")


class CodexCounts(Struct, gc=False):
    input_tokens: Count | None = None
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    output_tokens: Count | None = None

    def usage(self) -> Usage:
        """OpenAI's input includes what was read and written."""
        prompt = self.input_tokens or 0
        read = min(prompt, self.cached_input_tokens or 0)
        written = min(prompt - read, self.cache_write_input_tokens or 0)
        return Usage(prompt - read - written, read, written, 0, self.output_tokens or 0)


class Info(Struct, gc=False):
    total_token_usage: CodexCounts | None = None
    last_token_usage: CodexCounts | None = None


class ThreadSettings(Struct, gc=False):
    service_tier: str | None = None


class Spawn(Struct, gc=False):
    parent_thread_id: str | None = None


class Subagent(Struct, gc=False):
    thread_spawn: Spawn | None = None


class CodexSource(Struct, gc=False):
    subagent: Subagent | str | None = None


class Payload(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    name: str | None = None
    turn_id: str | None = None
    info: Info | None = None
    model: str | None = None
    effort: str | None = None
    service_tier: str | None = None
    thread_settings: ThreadSettings | None = None
    # Of session_meta:
    id: str | None = None
    session_id: str | None = None
    forked_from_id: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    source: CodexSource | str | None = None
    # Of token_usage_record:
    thread_id: str | None = None
    response_id: str | None = None
    usage: CodexCounts | None = None
    thread_token_usage: CodexCounts | None = None
    # Of world_state:
    full: bool | None = None
    state: dict[str, Raw] | None = None

    @property
    def parent_thread(self) -> str | None:
        subagent = self.source.subagent if isinstance(self.source, CodexSource) else None
        spawn = subagent.thread_spawn if isinstance(subagent, Subagent) else None
        return spawn.parent_thread_id if spawn else None


class CodexRow(Struct, gc=False):
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    type: str | None = None
    payload: Payload | None = None


DECODER = RowDecoder(
    CodexRow,
    is_row=lambda found: "type" in found and "payload" in found,
    is_billed=lambda record, path: (
        bool(_BILLED.fullmatch(path)) and record.get("type") not in _UNBILLED_ROWS
    ),
)


class Rollout(RowLog[CodexRow]):
    """The parser's state. It is the cursor too, so raise `parser_version` when it changes."""

    decoder = DECODER

    thread_id: str = ""
    thread: str = MAIN
    project: str = "unknown"
    version: str | None = None
    is_headless: bool = False
    model: str = "unknown"
    effort: str | None = None
    appends_effort: bool = False  # so a change of effort keeps the prefix
    tier: str | None = None
    fork: Lead | None = None
    replayed_at: float | None = None  # set while the rows are a replay of the parent's
    is_in_old_turn: bool = False
    counted: set[str] = field(default_factory=set)  # a mark of each request, as rows repeat
    total_tokens: int = 0
    has_records: bool = False  # if so, the token_count rows only repeat them
    # What has come in for the next request
    events: int = 0
    input_at: float = 0
    # The request whose reply has begun, and whose usage is still to come
    reply: Request | None = None

    def add(self, rows: list[CodexRow]) -> None:
        for row in rows:
            kind, payload = row.type, row.payload
            if payload is None:
                continue
            if kind == "response_item":
                self._add_item(payload, seconds(row.timestamp))
            elif kind == "event_msg":
                if payload.type != "token_count":
                    self._add_event(payload, row.timestamp)
                elif payload.info and not self.has_records:
                    self._add_count(payload.info, row.timestamp)
            elif kind == "token_usage_record":
                self._add_record(payload, row.timestamp)
            elif kind == "turn_context":
                self._drop_reply()
                self.model, self.effort = payload.model or self.model, payload.effort
                self.tier = payload.service_tier or self.tier
            elif kind == "compacted" and not self._is_replay(seconds(row.timestamp)):
                self._drop_reply()
                self.events |= Preceding.COMPACTION
            elif kind == "world_state" and not payload.full:
                for part in payload.state or ():
                    self.events |= _STATE_EVENTS.get(part, 0)
            elif kind == "session_meta":
                self._add_meta(payload, seconds(row.timestamp))

    def _is_replay(self, at: float) -> bool:
        return bool(self.requests) and 0 < at < self.requests[-1].end

    def _add_meta(self, meta: Payload, at: float) -> None:
        """Only the first of these rows names the thread. A fork replays its parent's after it."""
        if self.thread_id:
            if meta.id == self.thread_id:
                self.version = meta.cli_version or self.version
            return
        self.thread_id = meta.id or self.session
        self.session = meta.session_id or meta.parent_thread or self.thread_id
        self.thread = MAIN if self.session == self.thread_id else self.thread_id
        self.project, self.version = meta.cwd or self.project, meta.cli_version
        self.is_headless = meta.source == "exec"
        if meta.forked_from_id:
            self.fork, self.replayed_at = Lead(meta.forked_from_id, forked_at=at), at

    def _add_event(self, event: Payload, moment: datetime | None) -> None:
        if event.type == "task_started":
            self._drop_reply()
            self.input_at = seconds(moment)
            if self.replayed_at is not None:
                self._judge_turn(event.turn_id or "")
        elif event.thread_settings:
            self.tier = event.thread_settings.service_tier
        elif event.type in _EVENTS:
            self.events |= _EVENTS[event.type]

    def _judge_turn(self, turn_id: str) -> None:
        """A turn that is no older than its thread is the fork's own, and ends the replay."""
        if turn_id[_ID_VERSION] == self.thread_id[_ID_VERSION] == "7":
            self.is_in_old_turn = turn_id[_ID_TIME] < self.thread_id[_ID_TIME]
            if not self.is_in_old_turn:
                self.replayed_at, self.events = None, 0

    def _is_parents(self, at: float) -> bool:
        """Whether a fork's usage row at this time is a replay."""
        if self.replayed_at is not None and not self.is_in_old_turn:
            is_replay = at < self.replayed_at + REPLAY_PAUSE_S
            self.replayed_at = max(at, self.replayed_at) if is_replay else None
        return self.replayed_at is not None

    def _add_item(self, item: Payload, at: float) -> None:
        kind = item.type or ""
        is_call = kind.endswith("_call")
        if is_call or kind == "reasoning" or item.role == "assistant":
            reply = self.reply or self._begin_reply(at)
            reply.end = at or reply.end
            if is_call:
                reply.tools += (item.name or kind,)
                reply.reply_events |= _CALL_EVENTS.get(item.name or kind, 0)
            elif kind == "reasoning":
                reply.has_thinking = True
        elif kind.endswith("_output"):
            self.events |= Preceding.TOOL_RESULT
            self.input_at = at
        elif kind == "configuration_update":
            self.appends_effort = True
        elif kind in ("message", "agent_message"):
            self.events |= Preceding.PROMPT if item.role == "user" else Preceding.OTHER_INPUT
            self.input_at = at

    def _begin_reply(self, at: float) -> Request:
        start = self.input_at if 0 < self.input_at < at else at
        self.reply = Request(self.session, self.thread, start, at, "", _NO_USAGE, "", "codex")
        self.reply.events, self.events, self.input_at = self.events, 0, 0
        return self.reply

    def _drop_reply(self) -> None:
        """A reply that was cut short has no usage. What preceded it precedes the next request."""
        if self.reply:
            self.events |= self.reply.events
            self.reply = None

    def _add_count(self, info: Info, moment: datetime | None) -> None:
        """These rows repeat. One stands for a request only if the thread's total has moved."""
        total = _total_tokens(info.total_token_usage)
        if info.last_token_usage and (not total or total != self.total_tokens):
            self._add_request(info.last_token_usage, self.model, "", total, moment)
        self.total_tokens = total

    def _add_record(self, record: Payload, moment: datetime | None) -> None:
        if record.usage and record.thread_id in (None, self.thread_id or record.thread_id):
            self.has_records = True
            model, total = record.model or self.model, _total_tokens(record.thread_token_usage)
            self._add_request(record.usage, model, f"{record.response_id} ", total, moment)

    def _add_request(
        self, counts: CodexCounts, model: str, response: str, total: int, moment: datetime | None
    ) -> None:
        name = f"{total or seconds(moment)} {counts.input_tokens}"
        if not counts.input_tokens:
            return
        # A record that has no total is known by its response's id.
        mark = name if total or response in ("", "None ") else f"{response}{counts.input_tokens}"
        is_repeat = mark in self.counted
        self.counted.add(mark)
        if is_repeat or (self.replayed_at is not None and self._is_parents(seconds(moment))):
            ended_at = self.requests[-1].end if self.requests else self.replayed_at or 0
            if self.reply and self.reply.end <= ended_at:
                self.reply = None  # its rows were repeated too
            return
        request, self.reply = self.reply or self._begin_reply(seconds(moment)), None
        request.model = f"{model}-{self.tier}" if self.tier in ("flex", "ultrafast") else model
        request.usage, request.provider = counts.usage(), _provider(model)
        request.version, request.project = self.version, self.project
        request.effort = None if self.appends_effort else self.effort
        request.fast, request.is_headless = self.tier in ("priority", "fast"), self.is_headless
        request.message_id = f"{self.thread_id or self.session} {response}{name}"
        if self.requests:
            request.previous = len(self.requests) - 1
        elif self.fork:
            request.events |= Preceding.FORK
        self.requests.append(request)

    def linked(self, transcript: Transcript) -> Transcript:
        """Only a fork that began cold points to its parent, because finding that takes time."""
        first = transcript.requests[0].usage if transcript.requests else _NO_USAGE
        if self.fork and is_miss(first.cache_read, first.prompt_tokens):
            transcript.lead = replace(self.fork, prompt_tokens=first.prompt_tokens)
        transcript.endings = {self.thread_id: len(transcript.requests) - 1}
        return transcript


def _total_tokens(counts: CodexCounts | None) -> int:
    return (counts.input_tokens or 0) + (counts.output_tokens or 0) if counts else 0


@lru_cache(maxsize=512)
def _provider(model: str) -> str:
    """Codex speaks OpenAI's protocol, and so a model of no known maker gets OpenAI's rules."""
    maker = maker_of(model)
    return (OPENAI if maker is OTHER else maker).name


class Codex(Client):
    name, title, suffix = "codex", "Codex", ".jsonl"
    parser_version = 3
    usual_name = re.compile(r"rollout-.*")
    opening = re.compile(rb'"type"\s*:\s*"session_meta"')

    def default_places(self) -> list[Path]:
        home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
        return [home / folder for folder in FOLDERS]

    def owns(self, path: str) -> bool:
        return path.endswith((".jsonl", ".jsonl.zst"))

    def places_for(self, given: Path) -> list[Path]:
        """Codex's home stands for its sessions, as its other files are no transcripts."""
        is_home = (given / "sessions").is_dir() and (given / "config.toml").is_file()
        return [given / folder for folder in FOLDERS] if is_home else [given]

    def read(self, path: str, earlier: Transcript | None) -> Transcript:

        return Rollout.read(path, earlier)


CODEX = Codex()
