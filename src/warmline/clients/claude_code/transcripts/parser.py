"""Parses a transcript that may still be growing: all of it, what is new, or only its end."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.msgpack import encode

from warmline.clients.claude_code.transcripts.chain import SIDECHAIN, Chain, ForgottenRowError
from warmline.clients.claude_code.transcripts.recorded_requests import RecordedRequests
from warmline.clients.claude_code.transcripts.rows import (
    DECODER,
    LISTINGS,
    NO_JSON,
    TELLING_ATTACHMENTS,
    TELLING_HOOKS,
    Detail,
    Naming,
    Row,
    added_size,
    attachment_events,
    listed_sizes,
    system_events,
    user_events,
)
from warmline.core.collapse import Change
from warmline.core.request import MAIN, Preceding, Request
from warmline.history.client import Transcript, keys_of, unpack
from warmline.history.collapses import settle_ttls
from warmline.history.lines import Cursor, OpenFile, seconds
from warmline.providers.anthropic.outline import Shape

LEAST_DIFFED_TOKENS = 1000  # well under the least shortfall that the detector calls a collapse

RESULTS_CUT = "tool_results_cut"  # the attachment for old tool results cleared after a break
FIRST_WINDOW_BYTES = 1 << 15


class HookText(Struct, frozen=True, array_like=True, gc=False):
    """The size of the text that a hook added to the conversation. The words are never kept."""

    time: float
    event: str
    size: int  # bytes of JSON


class DoctorFacts(Struct):
    """What doctor's rules need from a transcript. The index keeps it after the file is deleted."""

    shapes: dict[str, Shape] = {}  # the tools and system prompts that were sent, by hash
    request_shapes: list[str | None] = []  # the hash for each request, if any was recorded
    attachments: set[str | None] = set()  # the kinds that were seen
    hook_texts: list[HookText] = []
    listed: dict[str, dict[str, int]] = {}  # bytes in the fixed prefix, by kind and then by name
    callees: list[str] = []  # a skill's or an agent's name for each call to one


class Parser(Cursor[Row], array_like=True):
    """The parser's state. It is the cursor too, so raise `parser_version` when it changes."""

    decoder = DECODER

    folder: str = ""
    project: str = ""
    own: Chain = field(default_factory=Chain)
    # Clients from 2.1.12 to 2.1.84 repeat a subagent's rows inside the parent's progress rows.
    relayed: Chain = field(default_factory=Chain)
    relay_tips: dict[str, str] = field(default_factory=dict)  # each subagent's latest relayed row
    recorded: RecordedRequests = field(default_factory=RecordedRequests)
    mode: str | None = None
    unnamed_rows: int = 0
    attachments: set[str | None] = field(default_factory=set)
    hook_texts: list[HookText] = field(default_factory=list)
    recapped_at: float = 0
    naming: Naming = field(default_factory=Naming)
    listed: dict[str, dict[str, int]] = field(default_factory=dict)

    def read_on(self, file: OpenFile) -> None:
        super().read_on(file)
        for chain in (self.own, self.relayed):
            if chain.steps:
                chain.finish()
            if self.checksum is not None:
                chain.trim()
        if recorded := self.recorded.sent:
            for request, ids in zip(self.own.requests, self.own.ids, strict=True):
                if ids.recorded in recorded:
                    request.start = recorded[ids.recorded].start or request.start

    def finish(self) -> Transcript:
        """Hands the results over to a transcript. What is left of the parser becomes the cursor."""
        own, relayed, recorded = self.own, self.relayed, self.recorded
        sent = (recorded.sent.get(ids.recorded or "") for ids in own.ids)
        request_shapes = [each.shape if each else None for each in sent] if recorded.sent else []
        session = own.requests[-1].session if own.requests else self.session
        seen = (self.attachments, self.hook_texts, self.listed, own.callees)
        transcript = Transcript(
            own.requests,
            damage=self.damage,
            changes=dict(self._changes()) if recorded.sent else {},
            facts=encode(DoctorFacts(recorded.shapes, request_shapes, *seen)),
            names={session: self.naming.name} if self.naming.name else {},
            relayed=relayed.requests,
            keys=keys_of(own.key_names() + relayed.key_names()),
            marked_copies=self.marked_copies,
            lead=own.open_lead(),
            endings=own.endings(),
            is_unchained=0 < own.unchained == len(own.requests),
        )
        own.requests, relayed.requests, recorded.shapes = [], [], {}
        transcript.cursor = self.packed()
        return transcript

    def _changes(self) -> Iterator[tuple[int, list[Change]]]:
        """Diffs each request that left much unread. Diffing every request would take too long."""
        requests, ids, lead = self.own.requests, self.own.ids, self.own.open_lead()
        if not any(request.usage.cached_tokens for request in requests):
            return  # caching is off
        for index, request in enumerate(requests):
            if request.previous is not None:
                offered = requests[request.previous].last_usage.prompt_tokens
                if offered - request.usage.cache_read < LEAST_DIFFED_TOKENS:
                    continue
                before_id = ids[request.previous].recorded
            elif index == 0 and lead and lead.replied_at:
                before_id = self.recorded.latest_by(lead.replied_at)
            else:
                continue
            if (changes := self.recorded.changes(before_id, ids[index].recorded)) is not None:
                yield index, changes

    def add(self, rows: list[Row]) -> None:
        """This loop is a scan's hottest, so the usual rows pass through it with few calls."""
        own, steps, attachments = self.own, self.own.steps, self.attachments
        for row in rows:
            kind = row.type
            if not (uuid := row.uuid):
                if kind == "api-request":
                    self.recorded.add_request(row)
                    if b"clear_tool_uses" in bytes(row.params):  # the server is to do the cutting
                        attachments.add(RESULTS_CUT)
                elif kind == "api-request-shape":
                    self.recorded.add_shape(row)
                elif kind == "custom-title":
                    self.naming.add_title(row)
                elif kind == "agent-name":
                    self.naming.add_agent_name(row, len(own.requests))
                if kind not in {"assistant", "user", "system"}:
                    continue
                uuid = self._name_row(row)
            if kind == "assistant":
                if row.request_session_id or row.forked_from is not NO_JSON:
                    self.marked_copies += 1  # a fork of a fork has more than its parent
                own.add_reply(row, uuid, self.session, self.project or self._settle_project(row))
            elif kind == "user":
                events = user_events(row)
                if events & Preceding.OTHER_INPUT and row.message:
                    events = self._add_command(row, row.message.content, events)
                if row.permission_mode and row.permission_mode != self.mode and uuid not in steps:
                    events |= Preceding.MODE_CHANGE if self.mode else 0
                    self.mode = row.permission_mode
                steps[uuid] = (row.parent_uuid, events, row.timestamp)
            elif (detail := row.attachment or row.data) is None:
                self._add_system(row, uuid)
            else:
                attachments.add(detail.type)
                if detail.type in TELLING_ATTACHMENTS or detail.hook_event in TELLING_HOOKS:
                    self._add_attachment(row, uuid, detail)
                else:
                    steps[uuid] = (row.parent_uuid, 0, None)
                if detail.message:
                    self._add_relayed(row, detail)

    def _add_system(self, row: Row, uuid: str) -> None:
        events = system_events(row)
        if events == Preceding.COMPACTION and not self._is_replay(row, uuid):
            self.own.compacted.add(row.agent_id or (SIDECHAIN if row.is_sidechain else MAIN))
        if row.subtype == "local_command":
            events = self._add_command(row, bytes(row.content).decode(errors="replace"), events)
        elif row.subtype == "away_summary":
            self.recapped_at = max(self.recapped_at, seconds(row.timestamp))
        retried_at = row.timestamp if events == Preceding.API_ERROR else None
        self.own.steps[uuid] = (row.parent_uuid, events, retried_at)

    def _add_command(self, row: Row, text: object, events: int) -> int:
        """Takes in a row that may be a slash command or its answer, and gives the row's events."""
        self.naming.add_command(text, len(self.own.requests))
        if events & Preceding.CANCELLED and self.own.cancel_command(row.parent_uuid):
            return events & ~Preceding.CANCELLED
        return events

    def _add_attachment(self, row: Row, uuid: str, detail: Detail) -> None:
        if detail.hook_event and (size := added_size(detail)) and not self._is_replay(row, uuid):
            self.hook_texts.append(HookText(seconds(row.timestamp), detail.hook_event, size))
        if detail.type in LISTINGS:
            self.listed.setdefault(LISTINGS[detail.type], {}).update(listed_sizes(detail))
        self.own.steps[uuid] = (row.parent_uuid, attachment_events(detail), None)

    def _is_replay(self, row: Row, uuid: str) -> bool:
        """A resume can write old rows again. Such a row is known, or predates the last request."""
        requests = self.own.requests
        is_old = bool(requests) and 0 < seconds(row.timestamp) < requests[-1].start
        return is_old or uuid in self.own.steps

    def _settle_project(self, row: Row) -> str:
        """The project is the folder of the first reply. A later `cd` does not change it."""
        self.project = row.cwd or self.folder or "unknown"
        return self.project

    def _add_relayed(self, outer: Row, detail: Detail) -> None:
        row = detail.message
        if not isinstance(row, Row) or outer.type != "progress":
            return
        agent = row.agent_id = detail.agent_id or SIDECHAIN
        row.session_id, row.version, row.is_sidechain = outer.session_id, outer.version, True
        row.timestamp, row.entrypoint = row.timestamp or outer.timestamp, outer.entrypoint
        uuid = row.uuid or self._name_row(row)
        row.parent_uuid = self.relay_tips.get(agent)
        if row.parent_uuid == uuid:  # a row is relayed once for each of its blocks
            return
        self.relay_tips[agent] = uuid
        if row.type == "assistant":
            self.relayed.add_reply(
                row, uuid, self.session, self.project or self._settle_project(outer)
            )
        else:
            self.relayed.steps[uuid] = (row.parent_uuid, user_events(row), row.timestamp)

    def _name_row(self, row: Row) -> str:
        self.unnamed_rows += 1
        return f"{row.session_id or self.session}/{seconds(row.timestamp)}/{self.unnamed_rows}"


def parse(path: str, earlier: Transcript | None = None) -> Parser:
    """Reads only the bytes appended since `earlier`, if that gives what a whole reading would."""
    with open(path, "rb", buffering=0) as file:
        if earlier and (parser := _resumed(earlier, file)):
            with suppress(ForgottenRowError):
                parser.read_on(file)
                return parser
        session, folder = _names(path)
        parser = Parser(session, folder=folder)
        parser.read_on(file)
        return parser


def _resumed(earlier: Transcript, file: OpenFile) -> Parser | None:
    parser, facts = Parser.resumed(earlier.cursor, file), unpack(earlier.facts, DoctorFacts)
    if not parser or not facts:
        return None
    parser.own.restore(earlier.requests)
    parser.relayed.restore(earlier.relayed)
    parser.recorded.shapes = facts.shapes
    return parser


def _names(path: str) -> tuple[str, str]:
    """The session's id and the project's folder name, as a transcript's path gives them."""
    parts = path.encode(errors="replace").decode().removesuffix(".jsonl").split(os.sep)
    if "subagents" in parts[2:]:
        parts = parts[: parts.index("subagents", 2)]
    return parts[-1], parts[-2] if len(parts) > 1 else ""


class TranscriptTail(Struct, frozen=True):
    requests: list[Request] = []  # of the main thread, oldest first
    events: int = 0  # the `Preceding` bits since the last request
    settings: dict[str, str] = {}  # of the last request, if the client recorded them
    recapped_at: float = 0  # when the client last finished a recap, which reads the whole prefix


def read_tail(path: Path | str, since: float = 0) -> TranscriptTail:
    """Reads back to a request at `since` or, without it, to the last that was not a beat."""
    window = FIRST_WINDOW_BYTES
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        while True:
            parser = Parser(Path(path).stem)
            if is_cut := window < size:
                parser.offset = file.seek(size - window) + len(file.readline())
            parser.read_on(file)
            settle_ttls(parser.own.requests)
            requests = [each for each in parser.own.requests if each.thread == MAIN]
            del requests[:is_cut]  # the first request's prompt may lie before the window
            if not is_cut or _reaches(requests, since):
                events, settings = _last_events(parser), _settings(parser, requests)
                return TranscriptTail(requests, events, settings, parser.recapped_at)
            window *= 4


def _reaches(requests: list[Request], since: float) -> bool:
    return any(each.start <= since if since else not each.is_beat for each in requests)


def _last_events(parser: Parser) -> int:
    events = 0
    for _, mark, _ in reversed(parser.own.steps.values()):
        if mark < 0:
            break
        events |= mark
    return events


def _settings(parser: Parser, requests: list[Request]) -> dict[str, str]:
    pairs = zip(parser.own.requests, parser.own.ids, strict=True)
    names = [ids.recorded for each, ids in pairs if requests and each is requests[-1]]
    sent = parser.recorded.sent.get(names[0] or "") if names else None
    return parser.recorded.params[sent.params].settings if sent else {}
