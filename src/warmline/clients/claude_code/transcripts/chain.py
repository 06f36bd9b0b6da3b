"""Makes one request of each reply in a transcript, and links it to the request before it.

How it works
------------
A transcript is a tree. Each row has a `uuid` and names its parent, and a rewind starts a branch. So
the request before this one is the nearest reply among its ancestors, not the reply above it.

1. Each row leaves a step: its parent, its time and a mark. A reply's mark points to its request.
   Any other row's mark holds its events, such as a prompt or a compaction.
2. The first row of a reply begins a request. `_walk` follows the parents back to another reply,
   which is the predecessor. The marks on the way are the events between the two requests, and the
   latest time on the way is the request's start.
3. A reply has a row for each block, and the early rows carry partial counts. `_continues` decides
   whether a row belongs to a known reply, as gateways reuse ids. `complete` merges its counts.
4. A parent may come later in the file, or never. `finish` links those orphans, and the row above
   stands in for a missing parent. If the first row's parent is missing, it is kept as the `lead`,
   and history/sources.py looks for it in other transcripts.
5. A file that has grown is read from where the last reading stopped. `trim` keeps only the last
   steps for that. A new row that needs an older one raises `ForgottenRowError`, and the parser
   reads the file again from its start.
"""

import re
from datetime import datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from warmline.clients.claude_code.transcripts.rows import COMMAND_BITS, Row, RowMessage, callee
from warmline.core.request import MAIN, Preceding, Request, Usage
from warmline.history.client import Lead
from warmline.history.lines import seconds
from warmline.providers.anthropic.rules import ANTHROPIC, Counts, adopt_passes, states_ttl, usage_of

_USUAL_IDS = re.compile(r"(?:msg_(?=[A-Za-z]*+\d)[0-9A-Za-z]{8,}+ ?)*+")
_RANDOM_RUN = re.compile(r"(?:^|[_-])(?![A-Za-z]+(?:[_-]|$))[0-9A-Za-z]{8}")
# What a call to one of the client's own tools does to the request that follows.
TOOL_EVENTS = {
    "ToolSearch": Preceding.TOOL_LIST,
    "EnterPlanMode": Preceding.MODE_CHANGE,
    "ExitPlanMode": Preceding.MODE_CHANGE,
    "Skill": Preceding.SKILL,
}

# A step is a row's parent, its mark, and its time if a request can start from the row. The mark of
# a reply is the complement (~) of its request's position. The mark of any other row is its events.
Step = tuple[str | None, int, datetime | None]

SIDECHAIN = "sidechain"  # the thread of a subagent that has no id

STEPS_KEPT = 32  # in a cursor; if a new row reaches back further, the file is read again
ENDINGS_KEPT = 8  # another transcript can continue from any of this many last rows
_NO_USAGE = Usage()
_SHARED_BITS = (1 << Preceding.CLIENT_BITS) - 1
_SAID = Preceding.PROMPT | Preceding.OTHER_INPUT


def is_random(name: str | None) -> bool:
    """Whether an id can tell requests apart. A gateway's word, counter or zeros cannot."""
    return bool(name and "000000" not in name and _RANDOM_RUN.search(name))


def _are_random(names: list[str]) -> bool:
    """One quick test for many ids of the usual form. False proves nothing."""
    joined = " ".join(names)
    return "000000" not in joined and bool(_USUAL_IDS.fullmatch(joined))


def same_prompt(one: Usage, other: Usage) -> bool:
    return (
        one.cache_read == other.cache_read
        and one.input == other.input
        and one.cache_write == other.cache_write
    )


def complete(request: Request, counts: Counts, usage: Usage, is_final: bool) -> None:
    """Takes in another row of the same reply. Early rows carry partial counts, or estimates."""
    if counts.speed == "fast":
        request.fast = True
    if counts.iterations and len(counts.iterations) > 1:
        adopt_passes(request, counts.iterations)
    elif not request.passes:
        request.states_ttl = request.states_ttl or states_ttl(counts)
        known = request.usage
        if usage.input == usage.prompt_tokens == known.prompt_tokens:  # only the total
            usage = replace(known, output=usage.output)
        if usage.output < known.output and not is_final:  # an early row, written again
            request.usage = _fullest(_unsettled(usage, known, True), known)
        else:
            is_later = is_final or usage.output > known.output
            request.usage = _fullest(_unsettled(known, usage, is_later), usage)


def _unsettled(early: Usage, late: Usage, is_later: bool) -> Usage:
    """The counts of an early row that a late row does not overrule.

    A gateway may first estimate the prompt, or report all of it as input. A late row may also
    leave out counts, and so it overrules only those that it has.
    """
    if late.cached_tokens and (is_later or not early.cached_tokens):
        keeps_input = early.cached_tokens and not late.input
        written = late.cache_write or (
            early.cache_write if early.cache_read == late.cache_read else 0
        )
        long = min(early.cache_write_long, written)
        return Usage(early.input if keeps_input else 0, 0, written - long, long, early.output)
    # A late row may repeat just the uncached input. Far more than that is the whole prompt.
    is_whole = not early.cached_tokens or late.input > early.input + early.cached_tokens / 2
    if is_later and late.input and is_whole:
        return Usage(output=early.output)
    return early


def _fullest(one: Usage, other: Usage) -> Usage:
    long = max(one.cache_write_long, other.cache_write_long)
    return Usage(
        max(one.input, other.input),
        max(one.cache_read, other.cache_read),
        max(one.cache_write, other.cache_write) - long,
        long,
        max(one.output, other.output),
    )


def note_reply(request: Request, message: RowMessage, callees: list[str]) -> None:
    if message.diagnostics and message.diagnostics.cache_miss_reason:
        request.miss_reason = message.diagnostics.cache_miss_reason.type
    if isinstance(message.content, list):
        for block in message.content:
            if block.type == "tool_use":
                request.tools += (block.name or "",)
                if block.name in {"Skill", "Agent", "Task"}:
                    callees.append(callee(block))
                if block.name in TOOL_EVENTS:
                    request.reply_events |= TOOL_EVENTS[block.name]
            else:
                request.blocks += 1
                if block.type == "thinking":
                    request.has_thinking = True


class ForgottenRowError(Exception):
    """An appended row depends on an earlier row that the cursor does not keep."""


class RowIds(Struct, array_like=True, gc=False):
    """The ids on a reply's first row, which only the parser needs."""

    row: str
    request: str | None
    recorded: str | None  # names the api-request row that recorded what was sent


class Chain(Struct, array_like=True, dict=True):
    requests: list[Request] = []
    ids: list[RowIds] = []  # one for each request
    steps: dict[str, Step] = {}
    compacted: set[str] = set()  # threads whose next request follows a compaction
    absent: set[str] = set()  # rows that were named as a parent but never seen
    is_trimmed: bool = False
    lead: Lead | None = None
    unchained: int = 0  # requests whose row does not say what its parent is
    callees: list[str] = []  # the skill or the agent that each call to one asked for

    def __post_init__(self) -> None:
        self._orphans: list[int] = []  # requests whose walk met a row that has not been seen
        self._latest: tuple[str, str | None, Counts] | None = None  # the last row's ids and counts
        self.restore(self.requests)

    def restore(self, requests: list[Request]) -> None:
        """Takes back the requests, which a cursor leaves out."""
        self.requests = requests
        self._by_id = {request.message_id: index for index, request in enumerate(requests)}

    def add_reply(self, row: Row, uuid: str, session: str, project: str) -> None:
        """This runs for a third of all rows, so the usual rows take the shortest path."""
        message, steps = row.message, self.steps
        if message is None or (counts := message.usage) is None or message.model == "<synthetic>":
            steps[uuid] = (row.parent_uuid, 0, None)
            return
        name = message.id or uuid
        index, seen = self._by_id.get(name), (name, row.request_id, counts)
        if index is not None and (seen == self._latest or self._merge(index, row, counts)):
            request = self.requests[index]
            if self.is_trimmed and self.ids[index].row not in steps:
                raise ForgottenRowError
            if (end := seconds(row.timestamp)) > request.end:
                request.end = end
        elif index is not None and uuid in steps and steps[uuid][1] < 0:
            return  # written twice, under an id that later replies share
        elif (usage := usage_of(counts)).input or usage.cache_read or usage.cache_write:
            index = self._by_id[name] = len(self.requests)
            request = self._begin(row, message, counts, usage, uuid, session, project)
        else:
            steps[uuid] = (row.parent_uuid, 0, None)
            if not self.requests and is_random(name):
                self.lead = Lead(name, seconds(row.timestamp))
            return
        if uuid not in steps:  # else the row was written twice
            note_reply(request, message, self.callees)
        steps[uuid] = (row.parent_uuid, ~index, None)
        self._latest = seen if row.request_id else None

    def cancel_command(self, uuid: str | None) -> bool:
        """Takes back what the command in this row would have changed. False if it holds none."""
        parent, mark, at = self.steps.get(uuid or "", (None, 0, None))
        if is_command := mark > 0 and bool(mark & Preceding.RETUNING):
            kept = mark & _SHARED_BITS & ~(Preceding.RETUNING | Preceding.LOGIN)
            self.steps[uuid or ""] = (parent, kept, at)
        return is_command

    def _merge(self, index: int, row: Row, counts: Counts) -> bool:
        """Adds a row's counts to an earlier request. False if the row is not part of it."""
        usage = usage_of(counts)
        if usage == _NO_USAGE or not self._continues(index, row, usage):
            return False
        is_final = bool(row.message and row.message.stop_reason)
        complete(self.requests[index], counts, usage, is_final)
        return True

    def _continues(self, index: int, row: Row, usage: Usage) -> bool:
        """Whether a row with a known message id belongs to that reply. Gateways reuse ids."""
        known, request_id = self.requests[index], self.ids[index].request
        has_ids = bool(row.request_id and request_id)
        if has_ids and row.request_id != request_id:
            return bool(row.is_sidechain) and known.thread == MAIN  # a side question's replay
        is_same = same_prompt(usage, known.usage)
        is_named = has_ids or is_random(known.message_id)
        if is_same and is_named:
            return True
        previous, events, _, _ = self._walk(row.parent_uuid)
        if has_ids and (is_random(request_id) or not usage.prompt_tokens):
            return not events & Preceding.PROMPT
        if is_named:
            return not events & Preceding.INPUT
        return (is_same or not usage.prompt_tokens) and (
            not events & Preceding.PROMPT if previous == index else row.parent_uuid == ""
        )

    def _begin(
        self,
        row: Row,
        message: RowMessage,
        counts: Counts,
        usage: Usage,
        uuid: str,
        session: str,
        project: str,
    ) -> Request:
        end = seconds(row.timestamp) or (self.requests[-1].end if self.requests else 0)
        previous, events, inputs, start = self._walk(row.parent_uuid)
        request = Request(
            row.session_id or session,
            row.agent_id or (SIDECHAIN if row.is_sidechain else MAIN),
            at if 0 < (at := seconds(start)) < end else end,
            end,
            message.model or "unknown",
            usage,
            ANTHROPIC.name,
            "claude",
            row.version,
            project,
            fast=counts.speed == "fast",
            us_only=counts.inference_geo == "us",
            effort=row.effort,
            is_headless=(row.entrypoint or "")[:3] == "sdk",
            events=events,
            inputs=inputs,
            previous=previous,
            states_ttl=states_ttl(counts),
            message_id=message.id or uuid,
        )
        if counts.iterations and len(counts.iterations) > 1:
            adopt_passes(request, counts.iterations)
        if self.compacted and request.thread in self.compacted:
            self.compacted.remove(request.thread)
            before = self.requests[previous] if previous is not None and previous >= 0 else None
            # A rewind can undo a compaction: the chain passes it by, and the prompt is no smaller.
            if before is None or usage.prompt_tokens < before.last_usage.prompt_tokens:
                request.events |= Preceding.COMPACTION
        if previous == -1:
            self.unchained += row.parent_uuid == ""
            self._orphans.append(len(self.requests))
        self.ids.append(RowIds(uuid, row.request_id, row.request_ref))
        self.requests.append(request)
        return request

    def _walk(self, uuid: str | None) -> tuple[int | None, int, int, datetime | None]:
        """Walks back to a reply. Gives its position (-1 if lost), events, inputs and start."""
        steps, events, inputs, start = self.steps, 0, 0, None
        steps_left = len(steps)  # damaged ids can make a loop
        while uuid is not None:
            if (step := steps.get(uuid)) is None or not steps_left:
                return -1, events, inputs, start
            uuid, mark, at = step
            if mark:
                if mark < 0:
                    return ~mark, events, inputs, start
                events |= mark
                if mark & _SAID:
                    inputs += 1
                if at and (not start or at > start):
                    start = at
            steps_left -= 1
        return None, events, inputs, start

    def open_lead(self) -> Lead | None:
        """The lead, if only another transcript can hold the first request's predecessor."""
        first = self.requests[0] if self.requests else None
        if not self.lead or not first or first.previous is not None or first.after_compact:
            return None
        return None if self.lead.name == first.message_id else self.lead

    def endings(self) -> dict[str, int]:
        """For each of the last rows, the position of the request whose cache it would continue."""
        if self.requests and self.requests[0].thread != MAIN:  # nothing continues a subagent
            return {}
        last = reversed(list(islice(reversed(self.steps), ENDINGS_KEPT)))
        walks = ((uuid, *self._walk(uuid)[:2]) for uuid in last)
        return {
            uuid: index
            for uuid, index, events in walks
            if index is not None and index >= 0 and not events & Preceding.COMPACTION
        }

    def key_names(self) -> list[str]:
        """A request shares its name with its copies in forks, side questions and progress rows."""
        message_ids = [request.message_id for request in self.requests]
        # Even an id that looks random can be a gateway's constant, so the size must agree too.
        names = [f"{each.message_id} {each.usage.prompt_tokens}" for each in self.requests]
        if len(self._by_id) == len(names) and _are_random(message_ids):  # as nearly always
            return names
        seen = set()
        for index, (name, message_id) in enumerate(zip(names, message_ids, strict=True)):
            if name in seen or not is_random(message_id):
                names[index] = message_id + self.ids[index].row
            seen.add(names[index])
        return names

    def finish(self) -> None:
        """Links the orphans and names the commands. The row above stands in for a lost parent."""
        if self.absent and not self.absent.isdisjoint(self.steps):
            raise ForgottenRowError
        if self._orphans:
            self._bridge_holes()
        for index in self._orphans:
            request, parent = self.requests[index], self.steps[self.ids[index].row][0]
            previous, events, request.inputs, start = self._walk(parent)
            request.events |= events
            request.start = min(request.start, seconds(start) or request.start)
            request.previous = None
            if previous is not None and previous >= 0:
                before = self.requests[previous]
                if before is not request and before.thread == request.thread:
                    request.previous = previous
        self._orphans.clear()
        for request in self.requests:
            if (events := request.events) > _SHARED_BITS:
                request.commands = tuple(
                    f"/{name}" for name, b in COMMAND_BITS.items() if events & b
                )
                request.events &= _SHARED_BITS

    def _bridge_holes(self) -> None:
        before = None
        for uuid, (parent, mark, at) in self.steps.items():
            if parent is not None and parent not in self.steps:
                if self.is_trimmed:
                    raise ForgottenRowError
                self.absent.add(parent)
                if before is None and parent:
                    self.lead = self.lead or Lead(parent)
                self.steps[uuid] = (before, mark, at)
            before = uuid

    def trim(self) -> None:
        """Keeps the steps that appended rows are likely to need, without any impossible time."""
        self.is_trimmed |= len(self.steps) > STEPS_KEPT
        kept = list(islice(reversed(self.steps.items()), STEPS_KEPT))
        self.steps = {
            uuid: (parent, mark, at if at and seconds(at) else None)
            for uuid, (parent, mark, at) in reversed(kept)
        }
