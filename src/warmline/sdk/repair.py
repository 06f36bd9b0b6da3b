"""Takes over a program's caching: markers and their lifetimes, the tools' order, and timing.

This runs on the caller's thread, before the request leaves, and knows only earlier requests.
A marker that ends inside what is written anyway is free, so the one choice that costs money is how
far to write. That goes by how often this program has sent such a part of a prompt again.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from enum import Enum
from typing import Any

from msgspec import Struct, field

from warmline.core.prefix_cache import BREAK_EVEN_SHARE, LONG_WRITES_FOR_A_REWRITE, Section
from warmline.core.reasons import Reason
from warmline.core.timing import longest_period_s
from warmline.providers.anthropic.outline import blocks_of
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H, TTL_5M, TTL_NAMES
from warmline.providers.registry import PriceBook
from warmline.sdk.prompts import LOOKBACK, Block, Json, Prompt

MOST_MARKERS = 4
# The longest that a call waits for another's reply to begin, and the least that it waits for.
HOLD_BACK_S = 10
LEAST_HELD_BYTES = 8000
# A part that has not been sent again counts against writing more and more, until this age.
PATIENCE_S = 120
BURST_DOUBT = 0.1  # how much it counts at once, where there was little hope for it
FAINT_HOPE = 0.4  # enough for one or two writes
# A program's own choice of an hour stands until a whole one has been seen not to pay. The exception
# is a program that has had this many turns, all from tools and all quick.
TOOL_TURNS = 3
REMEMBERED_PROMPTS = 2000
# After this many refusals that a repair has caused, a program's requests go as they are written.
MOST_REFUSALS = 2
MOST_PREFIXES, MOST_PROGRAMS = 100_000, 1000
# With these, the server holds the prompt or has signed the request as it was.
UNTOUCHABLE = ("thread", "compaction", "resumption", "fallback_credit_token")


class Edit(Struct, frozen=True):
    """What a repair does to a body. It holds no text, and so can be kept for the body's beats."""

    tool_order: tuple[int, ...] | None
    markers: list[tuple[Block, int]]  # with their TTLs

    def apply(self, body: Json) -> Json:
        """The caller's own objects are left as they are."""
        edited = {name: value for name, value in body.items() if name != "cache_control"}
        if self.tool_order:
            edited["tools"] = [body["tools"][index] for index in self.tool_order]
        for name in edited.keys() & ("tools", "system"):
            edited[name] = _unmarked(edited[name])
        messages = [{**each, "content": _unmarked(each["content"])} for each in body["messages"]]
        edited["messages"] = messages
        for block, ttl_s in self.markers:
            holder = messages[block.message] if block.section == Section.MESSAGES else edited
            name = ("tools", "system", "content")[block.section]
            holder[name] = blocks = list(blocks_of(holder[name]))
            lifetime = {"ttl": TTL_NAMES[ttl_s]} if ttl_s > TTL_5M else {}
            marker = {"type": "ephemeral", **lifetime}
            blocks[block.index] = {**blocks[block.index], "cache_control": marker}
        return edited


def _unmarked(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    blocks = [dict(block) for block in content]
    for block in blocks:
        block.pop("cache_control", None)
        if isinstance(block.get("content"), list):
            block["content"] = _unmarked(block["content"])
    return blocks


class Part(Enum):
    """What a new stretch of a prompt is. Each is sent again at a rate of its own."""

    TOOLS = "tools"
    SYSTEM = "system"
    CONTEXT = "context"  # what comes before a new conversation's last block
    QUESTION = "question"  # that last block
    TURN = "turn"  # what a known conversation has added
    REPEAT = "repeat"  # it has been sent before, but is not cached


class Reuse(Struct):
    """Whether one part of a program's prompts has lately been sent again in time to be read."""

    # Reuses, less those that the writes needed to break even. Bounds keep it quick to turn.
    credit: float = 0
    young: deque[float] = field(default_factory=deque)  # the offers that are not yet counted
    young_sum: float = 0

    def offer(self, now: float) -> None:
        self.young.append(now)
        self.young_sum += now

    def pays(self, now: float, hope: float) -> bool:
        """`hope` counts as that many reuses, which decides until there is a record."""
        while self.young and self.young[0] < now - PATIENCE_S:
            self.young_sum -= self.young.popleft()
            self.credit -= BREAK_EVEN_SHARE
        waiting = len(self.young)
        self.credit = min(max(-1 - hope, self.credit), 1 - hope / 2 + BREAK_EVEN_SHARE * waiting)
        doubt = (waiting * now - self.young_sum) / PATIENCE_S + BURST_DOUBT * waiting * (hope < 1)
        return self.credit + hope > BREAK_EVEN_SHARE * (doubt + 1)


class Program(Struct):
    first_at: float
    tool_names: list[str]  # in the order in which they first came
    beat_share: float  # what a beat costs, as a share of the rewrite that it prevents
    reuses: dict[Part, Reuse] = field(default_factory=lambda: {part: Reuse() for part in Part})
    # What an hour's lifetime would pay a surcharge on, and what it would save, in bytes rewritten.
    written_bytes: float = 0
    late_bytes: float = 0
    tool_turns: int = 0
    has_other_turns: bool = False
    refusals: int = 0


class Sent(Struct, gc=False):
    """A prefix that an earlier request had."""

    at: float
    ttl_s: int = 0  # if it had a marker
    is_branch: bool = False  # different requests go on from it
    waiting: Reuse | None = None  # to be credited if it is sent again


class Repair(Struct):
    prompt: Prompt
    program: Program
    edit: Edit | None  # None if the request is best as it was written
    begun: Future[None]  # other calls wait for this one's reply to begin
    written_keys: list[int]
    leader: Future[None] | None = None  # the call that this one should wait for
    wait_s: float = 0
    known_bytes: int = 0


class Repairer:
    def __init__(self) -> None:
        self.most_prefixes = MOST_PREFIXES
        self._lock, self._prices = threading.Lock(), PriceBook()
        self._programs: OrderedDict[object, Program] = OrderedDict()
        self._sent: OrderedDict[tuple[int, int], Sent] = OrderedDict()  # by tenant and key
        self._writers: dict[int, tuple[Future[None], float]] = {}

    def plan(
        self, body: Json, read: Callable[[Json], Prompt], obstacle: Reason | None, now: float
    ) -> Repair | None:
        """`read` makes a body's prompt. `obstacle` is why its caller can send no beats, if so."""
        if any(body.get(name) is not None for name in UNTOUCHABLE):
            return None
        tools = blocks_of(body.get("tools"))
        names = [str(tool.get("name") or tool.get("type")) for tool in tools]
        with self._lock:
            program = self._program(body["model"], names, now)
        if program.refusals >= MOST_REFUSALS:
            return None
        prompt, order = self._in_steady_order(body, read, names, program)
        if not prompt.blocks or prompt.blocks[-1].size < 2 * prompt.least_tokens:
            return None
        with self._lock:
            repair = Repair(prompt, program, None, Future(), [])
            can_beat = not (obstacle or prompt.obstacle)
            markers = _Placing(self._sent, repair, can_beat, now).markers(body)
            self._take_turns(repair, markers, now)
            self._remember(prompt, markers, now)
        if order or markers != prompt.markers:
            repair.edit = Edit(order, [(prompt.blocks[at], ttl_s) for at, ttl_s in markers.items()])
            prompt.markers = markers
        return repair

    def release(self, repair: Repair) -> None:
        """The call's reply has begun, or never will."""
        with self._lock:
            for key in repair.written_keys:
                if self._writers.get(key, (None,))[0] is repair.begun:
                    del self._writers[key]
            if not repair.begun.done():
                repair.begun.set_result(None)

    def note_read(self, repair: Repair, read_share: float) -> None:
        """Credit a read of what another replica wrote, since it will read this one's in turn."""
        if read_share * repair.prompt.blocks[-1].size > 1.2 * repair.known_bytes + LEAST_HELD_BYTES:
            parts = [Part.CONTEXT] if repair.prompt.is_opening else [Part.QUESTION, Part.TURN]
            for part in parts:  # with no lock, since a finaliser can call this
                repair.program.reuses[part].credit += 1

    def _program(self, model: str, names: list[str], now: float) -> Program:
        if not (program := self._programs.get(key := (model, *sorted(names)))):
            price = self._prices.price(model) or self._prices.dearest(ANTHROPIC.name)
            beat_share = price.cache_read / (price.cache_write_short - price.cache_read)
            self._programs[key] = program = Program(now, names, beat_share)
        self._programs.move_to_end(key)
        if len(self._programs) > MOST_PROGRAMS:
            self._programs.popitem(last=False)
        return program

    def _in_steady_order(
        self, body: Json, read: Callable[[Json], Prompt], names: list[str], program: Program
    ) -> tuple[Prompt, tuple[int, ...] | None]:
        """Thinking is signed with what came before it, so its tools' order must be one it had."""
        if names == program.tool_names or len(set(names)) < len(names):
            return read(body), None
        order = tuple(map(names.index, program.tool_names))
        prompt = read({**body, "tools": [body["tools"][index] for index in order]})
        is_safe = prompt.thinking_key is None or (prompt.tenant, prompt.thinking_key) in self._sent
        return (prompt, order) if is_safe else (read(body), None)

    def _take_turns(self, repair: Repair, markers: dict[int, int], now: float) -> None:
        """Follow a call that is writing part of this prompt, and lead for the rest."""
        prompt, warm_bytes = repair.prompt, 0
        for position in sorted(markers):
            block = prompt.blocks[position]
            key, sent = hash((prompt.tenant, block.key)), self._sent.get((prompt.tenant, block.key))
            begun, since = self._writers.get(key, (None, 0))
            if begun and now < since + HOLD_BACK_S:
                if block.size - warm_bytes >= LEAST_HELD_BYTES:
                    repair.leader, repair.wait_s = begun, since + HOLD_BACK_S - now
            elif sent and now < sent.at + sent.ttl_s:
                warm_bytes = block.size
            else:
                self._writers[key] = repair.begun, now + repair.wait_s
                repair.written_keys.append(key)

    def _remember(self, prompt: Prompt, markers: dict[int, int], now: float) -> None:
        sent, has_met_known = self._sent, False
        for position in reversed(range(len(prompt.blocks))):
            if has_met_known and position not in markers:
                continue
            key = prompt.tenant, prompt.blocks[position].key
            known = sent.pop(key, None)
            has_met_known |= known is not None and known.at < now
            sent[key] = known = known or Sent(now)
            if position in markers or now > known.at + known.ttl_s:
                known.at, known.ttl_s = now, markers.get(position, 0)
        while len(sent) > self.most_prefixes:
            sent.popitem(last=False)


class _Placing:
    """Chooses one request's markers."""

    def __init__(
        self, sent: dict[tuple[int, int], Sent], repair: Repair, can_beat: bool, now: float
    ) -> None:
        self._all_sent, self._can_beat, self._now = sent, can_beat, now
        self._repair, self._prompt, self._program = repair, repair.prompt, repair.program
        found = enumerate(sent.get((self._prompt.tenant, each.key)) for each in self._prompt.blocks)
        self._sent = {position: each for position, each in found if each}
        self._known = max(self._sent, default=-1)
        self._cached = max((at for at, each in self._sent.items() if each.ttl_s), default=-1)
        earlier_end = self._prompt.earlier_end
        self._is_continued = earlier_end is not None and self._known >= earlier_end
        # Beats bridge a tool's pauses and a shared prefix's, but seldom a person's.
        self._is_bridged = can_beat and (bool(self._prompt.call_ids) or not self._is_continued)

    def markers(self, body: Json) -> dict[int, int]:
        prompt = self._prompt
        self._credit()
        end = self._write_end(is_forced=(body.get("tool_choice") or {}).get("type") == "tool")
        if end is None:
            return {}
        branches = [at for at, each in reversed(self._sent.items()) if each.is_branch]
        is_out_of_reach = prompt.blocks[end].step - prompt.blocks[self._cached].step >= LOOKBACK - 1
        wanted = [
            end,
            self._cached if is_out_of_reach else None,
            *branches[:1],
            None if self._is_continued else self._context_end(),
            prompt.head_end,
            *sorted(prompt.markers, reverse=True),
            None if self._known >= (prompt.head_end or 0) else self._tools_end(),
        ]
        places = (prompt.last_markable(at) for at in wanted if at is not None and at <= end)
        useful = (at for at in places if at is not None and self._size(at) >= prompt.least_tokens)
        chosen = list(dict.fromkeys(useful))[:MOST_MARKERS]
        hour_end = self._hour_end(end)
        return {at: TTL_1H if at <= hour_end else TTL_5M for at in sorted(chosen)}

    def _size(self, position: int) -> int:
        return self._prompt.blocks[position].size if position >= 0 else 0

    def _tools_end(self) -> int:
        return sum(block.section == Section.TOOLS for block in self._prompt.blocks) - 1

    def _context_end(self) -> int | None:
        """The program's own marker among a new conversation's blocks, or else its last but one."""
        blocks = self._prompt.blocks
        own = [at for at in self._prompt.markers if at < len(blocks) - 1]
        inner = (at for at in (*own[-1:], len(blocks) - 2) if at >= 0)
        return next((at for at in inner if blocks[at].section == Section.MESSAGES), None)

    def _credit(self) -> None:
        """Count what this request sends again."""
        for sent in self._sent.values():
            in_time_s = TTL_1H if self._is_bridged or self._wanted_hour_end() >= 0 else TTL_5M
            if sent.waiting and self._now < sent.at + in_time_s:
                sent.waiting.credit += 1
            sent.waiting = None
        known = self._sent.get(self._known)
        if not self._prompt.is_opening:
            is_slow = known is not None and self._now > known.at + TTL_5M
            self._program.tool_turns += bool(self._prompt.call_ids)
            self._program.has_other_turns |= is_slow or not self._prompt.call_ids
        self._repair.known_bytes = known_bytes = self._size(self._known)
        if known:
            known.is_branch |= not self._is_continued
            if TTL_5M < (pause_s := self._now - known.at) < TTL_1H:
                recent = (at for at, each in self._sent.items() if self._now - each.at <= TTL_5M)
                late_bytes: float = known_bytes - self._size(max(recent, default=-1))
                if self._is_bridged:
                    beats = pause_s // longest_period_s(TTL_5M) if known.ttl_s else 0
                    late_bytes = min(late_bytes, beats * self._program.beat_share * known_bytes)
                self._program.late_bytes += late_bytes

    def _write_end(self, is_forced: bool) -> int | None:
        """The last block that is worth caching. Each part is counted, written or not."""
        prompt, last = self._prompt, len(self._prompt.blocks) - 1
        own_end = max(prompt.markers, default=-1)
        parts = {self._tools_end(): Part.TOOLS}
        parts.setdefault(-1 if prompt.head_end is None else prompt.head_end, Part.SYSTEM)
        if not self._is_continued and (context_end := self._context_end()) is not None:
            parts[context_end] = Part.CONTEXT
        parts[last] = Part.QUESTION if prompt.is_opening else Part.TURN
        parts = {at: part for at, part in parts.items() if at > self._known}
        warm = (at for at, each in self._sent.items() if self._now < each.at + each.ttl_s)
        end = max(warm, default=-1)
        if self._known > end:
            parts[self._known] = Part.REPEAT
        for at, part in sorted(parts.items()):
            reuse = self._program.reuses[part]
            if reuse.pays(self._now, self._hope(part, at <= own_end, is_forced)):
                end = at
            reuse.offer(self._now)
            key = prompt.tenant, prompt.blocks[at].key
            sent = self._all_sent.setdefault(key, Sent(self._now))
            sent.waiting = reuse
        self._program.written_bytes += max(0, self._size(end) - self._size(self._cached))
        return end if end >= 0 else None

    def _hope(self, part: Part, is_marked: bool, is_forced: bool) -> float:
        """Few programs send a first question again. Those that mark it and offer tools may."""
        if part not in (Part.CONTEXT, Part.QUESTION):
            return 1
        if not is_marked or part is Part.CONTEXT:
            return is_marked
        return 0 if is_forced else 1 if len(self._program.tool_names) > 1 else FAINT_HOPE

    def _wanted_hour_end(self) -> int:
        """The last position that is worth an hour's lifetime, or -1."""
        program, prompt = self._program, self._prompt
        if LONG_WRITES_FOR_A_REWRITE * program.late_bytes > program.written_bytes:
            return len(prompt.blocks)
        is_quick_loop = program.tool_turns >= TOOL_TURNS and not program.has_other_turns
        if (self._can_beat and is_quick_loop) or self._now > program.first_at + 2 * TTL_1H:
            return -1
        return max((at for at, ttl_s in prompt.markers.items() if ttl_s == TTL_1H), default=-1)

    def _hour_end(self, end: int) -> int:
        """A warm conversation keeps five minutes, because an hour's marker would rewrite it."""
        if self._program.written_bytes > REMEMBERED_PROMPTS * self._size(end):
            self._program.written_bytes /= 2
            self._program.late_bytes /= 2
        hour_end = self._wanted_hour_end()
        own = self._sent.get(self._cached) if self._is_continued else None
        if own and own.ttl_s == TTL_5M and (self._is_bridged or self._now < own.at + TTL_5M):
            hours = (at for at, each in self._sent.items() if each.ttl_s == TTL_1H)
            return min(hour_end, max(hours, default=-1))
        return hour_end
