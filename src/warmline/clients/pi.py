"""Reads the history of the pi coding agent.

A session's rows form a tree, in which a parent precedes its children.
"""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from warmline.core.request import MAIN, Preceding, Request, Usage
from warmline.history.client import Client, Transcript
from warmline.history.lines import RowDecoder, RowLog, from_milliseconds, seconds
from warmline.providers.anthropic.rules import Count
from warmline.providers.registry import maker_of

_INPUTS: dict[str | None, int] = {"user": Preceding.PROMPT, "toolResult": Preceding.TOOL_RESULT}
ASIDE = "aside"  # the thread of the requests that are no part of the conversation
_BILLED = re.compile(r"\.type|\.message(\.role)?|(\.message)?\.usage(\..*)?")
_STOPS: dict[str | None, int] = {"aborted": Preceding.INTERRUPT, "error": Preceding.API_ERROR}
_ROW_EVENTS: dict[str | None, int] = {
    "compaction": Preceding.COMPACTION,
    "branch_summary": Preceding.REWIND,
    "context_edit": Preceding.CONTEXT_EDIT,
}

COPIES = f"{os.sep}subagent-artifacts{os.sep}"  # this folder only repeats sessions


class PiCounts(Struct, gc=False, rename="camel"):
    input: Count | None = None  # without what was read or written
    output: Count | None = None
    cache_read: Count | None = None
    cache_write: Count | None = None
    cache_write_1h: Count | None = field(default=None, name="cacheWrite1h")

    def usage(self) -> Usage:
        written = self.cache_write or 0
        long = min(written, self.cache_write_1h or 0)
        return Usage(self.input or 0, self.cache_read or 0, written - long, long, self.output or 0)


class PiBlock(Struct, gc=False):
    type: str | None = None
    name: str | None = None


class PiMessage(Struct, gc=False, rename="camel"):
    role: str | None = None
    content: list[PiBlock] | str | None = None
    model: str | None = None
    usage: PiCounts | None = None
    stop_reason: str | None = None
    timestamp: float | None = None  # the request's start, in milliseconds
    # Of system messages:
    sections: dict[str, Raw] | None = None
    tools_added: list[Raw] | None = None
    tools_removed: list[Raw] | None = None


class PiRow(Struct, gc=False, rename="camel"):
    type: str | None = None
    id: str | None = None
    parent_id: str | None = ""  # None starts a tree; "" is a row of format 1, which has no tree
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    message: PiMessage | None = None
    thinking_level: str | None = None
    name: str | None = None  # of the session, from /name
    # Of the first row:
    cwd: str | None = None
    parent_session: str | None = None
    branched_from: str | None = None
    model_id: str | None = None  # of a model_change
    # Of usage rows, compactions and summaries:
    kind: str | None = None
    model: str | None = None
    usage: PiCounts | None = None


DECODER = RowDecoder(
    PiRow,
    is_row=lambda found: "type" in found and "timestamp" in found,
    is_billed=lambda record, path: bool(_BILLED.fullmatch(path)),
)


class Branch(Struct, frozen=True, array_like=True, gc=False):
    """What the path from the root to a row means for a request that follows that row."""

    previous: int | None = None  # the position of the latest request on the path
    events: int = 0  # since that request
    effort: str | None = None
    model: str | None = None


class Session(RowLog[PiRow]):
    """The parser's state. It is the cursor too, so raise `parser_version` when it changes."""

    decoder = DECODER

    project: str = "unknown"
    forked_at: float = 0  # a fork's earlier rows are copies of its parent's
    branches: dict[str, Branch] = field(default_factory=dict)  # by row id
    latest: Branch = Branch()

    def add(self, rows: list[PiRow]) -> None:
        for row in rows:
            if row.type == "session":
                self._add_header(row)
            elif row.id not in self.branches:  # else the row was written twice
                # Where a parent is missing, the row above stands in.
                above = self.latest if row.parent_id is not None else Branch()
                self.latest = self._extended(self.branches.get(row.parent_id or "", above), row)
                if row.id:
                    self.branches[row.id] = self.latest

    def _add_header(self, row: PiRow) -> None:
        if not self.requests:
            self.session, self.project = row.id or self.session, row.cwd or self.project
            self.latest = Branch(effort=row.thinking_level)
            self.forked_at = (
                seconds(row.timestamp) if row.parent_session or row.branched_from else 0
            )

    def _extended(self, branch: Branch, row: PiRow) -> Branch:
        events, at = _ROW_EVENTS.get(row.type, 0), seconds(row.timestamp)
        if row.type == "thinking_level_change":
            return replace(branch, effort=row.thinking_level)
        if row.type == "model_change":
            return replace(branch, model=row.model_id)
        if row.type == "session_info":
            self.names = {self.session: row.name} if row.name else {}
        elif row.type == "usage" and row.kind == "cache_warm":  # one of pi's own beats
            if beat := self._add_request(branch, row.model or branch.model, row.usage, at, at):
                beat.events = Preceding.BEAT
                return replace(branch, previous=len(self.requests) - 1)
        elif (message := row.message) and message.role == "assistant":
            start, events = from_milliseconds(message.timestamp), _STOPS.get(message.stop_reason, 0)
            if request := self._add_request(branch, message.model, message.usage, start or at, at):
                _note_reply(request, message)
                return Branch(len(self.requests) - 1, events, branch.effort, message.model)
        elif message:
            events = _input_events(message)
            self._add_aside(message.model, message.usage, at)  # a tool's own work, on any model
        else:  # the session's model writes summaries
            self._add_aside(row.model or branch.model, row.usage, at)
        return Branch(branch.previous, branch.events | events, branch.effort, branch.model)

    def _add_aside(self, model: str | None, counts: PiCounts | None, at: float) -> None:
        if counts and (request := self._add_request(Branch(), model, counts, at, at)):
            request.thread = ASIDE

    def _add_request(
        self, branch: Branch, model: str | None, counts: PiCounts | None, start: float, end: float
    ) -> Request | None:
        if not counts or not (usage := counts.usage()).prompt_tokens:
            return None
        model = model or "unknown"
        request = Request(
            self.session,
            MAIN,
            start,
            max(start, end),
            model,
            usage,
            maker_of(model).name,
            "pi",
            project=self.project,
            effort=branch.effort,
            events=branch.events,
            previous=branch.previous,
            states_ttl=bool(usage.cache_write) and counts.cache_write_1h is not None,
            # Format 1 has no row ids, and the others are short. A fork's copy has this name too.
            message_id=f"pi {start} {model} {usage.prompt_tokens} {usage.output}",
        )
        self.marked_copies += start < self.forked_at
        self.requests.append(request)
        return request


def _input_events(message: PiMessage) -> int:
    if message.role != "system":
        blocks = message.content if isinstance(message.content, list) else []
        has_image = any(block.type == "image" for block in blocks)
        return _INPUTS.get(message.role, Preceding.OTHER_INPUT) | Preceding.IMAGE * has_image
    changes_tools = bool(message.tools_added or message.tools_removed)
    return Preceding.TOOL_LIST * changes_tools | Preceding.INSTRUCTIONS * bool(message.sections)


def _note_reply(request: Request, message: PiMessage) -> None:
    blocks = message.content if isinstance(message.content, list) else []
    request.tools = tuple(block.name or "" for block in blocks if block.type == "toolCall")
    request.blocks = len(blocks) - len(request.tools)
    request.has_thinking = any(block.type == "thinking" for block in blocks)


class Pi(Client):
    name, title, suffix = "pi", "pi", ".jsonl"
    parser_version = 3
    usual_name = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_.*")
    opening = re.compile(rb'\A\W*type"\s*:\s*"session"')

    def default_places(self) -> list[Path]:
        agent = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        sessions = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or agent / "sessions"
        return [Path(sessions).expanduser()]

    def owns(self, path: str) -> bool:
        return path.endswith(self.suffix) and COPIES not in path

    def read(self, path: str, earlier: Transcript | None) -> Transcript:

        return Session.read(path, earlier)


PI = Pi()
