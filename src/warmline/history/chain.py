"""Rows to requests: one for each reply, linked to the request before it on its parentUuid chain.

Every row leaves a step. A reply's first row walks back over the steps until it meets another
reply, and so learns its predecessor, its start and what happened in between.
"""

from itertools import islice

from msgspec import Struct

from warmline.core.logged import Event, LoggedRequest
from warmline.core.thread import MAIN
from warmline.core.usage import Usage
from warmline.history import replies
from warmline.history.rows import Counts, Message, Row, seconds

# The row's parent, its events (or, below 0, the complement of its request's index), and its time.
Step = tuple[str | None, int, float]

STEPS_KEPT = 48  # between runs; a row that reaches back further has its file read again
_NO_USAGE = Usage()
_STARTS_A_REQUEST = Event.INPUT | Event.API_ERROR


class ForgottenRowError(Exception):
    """Appended rows bear on earlier ones that the index does not keep."""


class Chain(Struct, array_like=True, dict=True):
    requests: list[LoggedRequest] = []
    steps: dict[str, Step] = {}
    compacted: set[str] = set()  # threads whose next request follows a compaction
    absent: set[str] = set()  # rows that were named as a parent but never seen
    is_trimmed: bool = False

    def __post_init__(self) -> None:
        self._by_id = {request.message_id: index for index, request in enumerate(self.requests)}
        self._orphans: list[tuple[LoggedRequest, str]] = []
        self._last_counts: Counts | None = None
        self._last_index = -1

    def add_reply(self, row: Row, uuid: str, session: str, project: str) -> None:
        message = row.message
        counts = message.usage if message else None
        if not message or not counts or message.model == "<synthetic>":
            self.steps[uuid] = (row.parent_uuid, 0, 0)
            return
        index = self._by_id.get(message.id or uuid)
        at = seconds(row.timestamp)
        if index == self._last_index and counts == self._last_counts:
            usage, is_repeat = self.requests[index].usage, True
        else:
            usage, is_repeat = replies.usage_of(counts), False
            if usage == _NO_USAGE or (index is None and not usage.prompt_tokens):
                self.steps[uuid] = (row.parent_uuid, 0, 0)
                return
        if index is None or not self._continues(index, row, usage):
            usage = replies.usage_of(counts) if is_repeat else usage
            if not usage.prompt_tokens:
                self.steps[uuid] = (row.parent_uuid, 0, 0)
                return
            index = self._begin(row, message, counts, usage, uuid, at, session, project)
        elif not is_repeat:
            self._complete(self.requests[index], counts, usage)
        request = self.requests[index]
        if at >= request.end:  # an earlier time is a copy of a row that has been counted
            request.end = at
            replies.note_content(request, message)
        if message.diagnostics and message.diagnostics.cache_miss_reason:
            request.miss_reason = message.diagnostics.cache_miss_reason.type
        self.steps[uuid] = (row.parent_uuid, ~index, at)
        self._last_index, self._last_counts = index, counts

    def _continues(self, index: int, row: Row, usage: Usage) -> bool:
        """Whether a row with a known message id is that reply's. Gateways reuse ids."""
        known = self.requests[index]
        has_ids = bool(row.request_id and known.request_id)
        if has_ids and row.request_id != known.request_id:
            return bool(row.is_sidechain) and known.thread == MAIN  # a side question's replay
        is_same = usage is known.usage or replies.same_prompt(usage, known.usage)
        is_named = has_ids or len(known.message_id) >= replies.RANDOM_ID_LENGTH
        if is_same and is_named:
            return True
        previous, events, _, _ = self._walk(row.parent_uuid)
        if has_ids:
            return not events & Event.PROMPT
        if is_named:
            return not events & Event.INPUT
        return (is_same or not usage.prompt_tokens) and (
            not events & Event.PROMPT if previous == index else row.parent_uuid == ""
        )

    def _begin(
        self,
        row: Row,
        message: Message,
        counts: Counts,
        usage: Usage,
        uuid: str,
        at: float,
        session: str,
        project: str,
    ) -> int:
        at = at or (self.requests[-1].end if self.requests else 0)
        request = LoggedRequest(
            row.session_id or session,
            thread_of(row),
            project,
            message.model or "unknown",
            usage,
            message.id or uuid,
            row.request_id,
            uuid,
            row.request_ref,
            row.version,
            row.effort,
            counts.speed == "fast",
            counts.inference_geo == "us",
            (row.entrypoint or "").startswith("sdk"),
            replies.states_ttl(counts),
            at,
            at,
        )
        if counts.iterations and len(counts.iterations) > 1:
            replies.adopt_passes(request, counts.iterations)
        if request.thread in self.compacted:
            self.compacted.remove(request.thread)
            request.events = Event.COMPACTION
        if not self._link(request, row.parent_uuid):
            self._orphans.append((request, uuid))
        index = self._by_id[request.message_id] = len(self.requests)
        self.requests.append(request)
        return index

    def _complete(self, request: LoggedRequest, counts: Counts, usage: Usage) -> None:
        request.fast = request.fast or counts.speed == "fast"
        if counts.iterations and len(counts.iterations) > 1:
            replies.adopt_passes(request, counts.iterations)
        elif not request.passes:
            if not request.states_ttl and replies.states_ttl(counts):
                request.states_ttl, known = True, request.usage  # so far its TTL was a guess
                request.usage = Usage(
                    known.input, known.cache_read, known.cache_write, 0, known.output
                )
            request.usage = replies.fullest(request.usage, usage)

    def _walk(self, uuid: str | None) -> tuple[int | None, int, int, float]:
        """Back to a reply: its index (-1 if the trail is lost), events, inputs and start."""
        steps, events, inputs, start = self.steps, 0, 0, 0.0
        for _ in range(len(steps) + 1):  # damaged ids can make a loop
            if uuid is None:
                return None, events, inputs, start
            if (step := steps.get(uuid)) is None:
                break
            uuid, mark, at = step
            if mark < 0:
                return ~mark, events, inputs, start
            if mark:
                events |= mark
                inputs += bool(mark & (Event.PROMPT | Event.OTHER_INPUT))
                if at > start and mark & _STARTS_A_REQUEST:
                    start = at
        return -1, events, inputs, start

    def _link(self, request: LoggedRequest, parent: str | None) -> bool:
        previous, events, inputs, start = self._walk(parent)
        if previous == -1:
            return False
        request.previous, request.inputs = previous, inputs
        request.events |= events
        if 0 < start < request.start:
            request.start = start
        return True

    def finish(self) -> None:
        """Link the requests whose trail was lost. Where a row never came, file order stands in."""
        if not self.absent.isdisjoint(self.steps):
            raise ForgottenRowError
        if self._orphans:
            self._bridge_holes()
        for request, uuid in self._orphans:
            self._link(request, self.steps[uuid][0])
            if request.previous is not None:
                previous = self.requests[request.previous]
                if previous is request or previous.thread != request.thread:
                    request.previous = None
        self._orphans.clear()

    def _bridge_holes(self) -> None:
        before = None
        for uuid, (parent, mark, at) in self.steps.items():
            if parent is not None and parent not in self.steps:
                if self.is_trimmed:
                    raise ForgottenRowError
                self.absent.add(parent)
                self.steps[uuid] = (before, mark, at)
            before = uuid

    def trim(self) -> None:
        if len(self.steps) > STEPS_KEPT:
            self.steps = dict(reversed(list(islice(reversed(self.steps.items()), STEPS_KEPT))))
            self.is_trimmed = True


def thread_of(row: Row) -> str:
    return row.agent_id or ("sidechain" if row.is_sidechain else MAIN)
