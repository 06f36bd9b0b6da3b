"""A provider's prompt cache as a tree of prefixes, and the waste that requests leave in it.

A prompt is a path from the root. Each of its blocks ends a prefix, and a marker on a block asks
for that prefix to be cached. The same model runs in three ways:

as it is            corrected by real usage, to say why a request did not read what it could have
without warmline    on requests as they were written and with no beats, to cap every saving
perfect             each prefix is written once if it is ever sent again, and is never lost
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Final

from msgspec import Struct

from warmline.core.cache import MILLION, CacheRules, Price
from warmline.core.collapse import LeakKind
from warmline.core.request import Request, Usage

# Sizes between two measured points are estimates, so a smaller difference shows nothing.
LEAST_LEAK_TOKENS = 256
# At any model's prices, writing pays only if about this share of what is written is read.
BREAK_EVEN_SHARE = 0.26
# A token that a long lifetime saves from a rewrite pays for about this many tokens' surcharge.
LONG_WRITES_FOR_A_REWRITE = 1.6
LEAST_WRITES_TO_JUDGE = 3


class Section:
    """The parts of a prompt, in the order in which they are cached."""

    TOOLS: Final = 0
    SYSTEM: Final = 1
    MESSAGES: Final = 2


class Point(Struct, frozen=True, array_like=True, gc=False):
    """A prompt up to the end of one of its blocks. A path need list only the points that matter."""

    key: int
    tokens: int
    step: int  # its position, as the lookback counts
    section: int
    ttl_s: int = 0  # of its marker, if it has one


class PromptPath(Struct, frozen=True, array_like=True, gc=False):
    """What the request log keeps of a prompt."""

    points: list[Point]
    begun_s: float  # how long the reply took to begin
    is_opening: bool  # it holds no reply of the model's
    # Set if its tools or system prompt nearly match an earlier request's.
    variation: str = ""
    steady_tokens: int = 0  # what it could have read had they matched
    is_repaired: bool = False


class Entry(Struct, gc=False):
    ttl_s: int
    readable_at: float
    expires_at: float


class PrefixCache:
    def __init__(self, rules: CacheRules) -> None:
        self.entries: dict[int, Entry] = {}
        self._lookback = rules.lookback_blocks or inf
        self._rules = rules

    def hits(self, path: Sequence[Point], at: float) -> list[Point]:
        """The longest entry that each marker can read. A marker cannot read a shorter lifetime."""
        found = []
        for index, marker in enumerate(path):
            for point in path[index::-1] if marker.ttl_s else ():
                if marker.step - point.step >= self._lookback:
                    break
                entry = self.entries.get(point.key)
                is_live = entry and entry.readable_at <= at < entry.expires_at
                if entry and is_live and entry.ttl_s >= marker.ttl_s:
                    found.append(point)
                    break
        return found

    def serve(
        self, path: Sequence[Point], start: float, begun_at: float, least_tokens: int
    ) -> Usage:
        """Read, renew and write as the provider would, and return the prompt's usage."""
        hits = self.hits(path, start)
        read = cached = max((hit.tokens for hit in hits), default=0)
        for hit in hits:
            self.renew(hit.key, start)
        written = Counter[bool]()
        for point in path:
            if point.ttl_s and point.tokens >= least_tokens:
                self.write(point.key, point.ttl_s, start, begun_at)
                written[point.ttl_s > self._rules.shortest_s] += max(0, point.tokens - cached)
                cached = max(cached, point.tokens)
        return Usage(path[-1].tokens - cached, read, written[False], written[True])

    def follow(self, path: Sequence[Point], start: float, begun_at: float, usage: Usage) -> None:
        """Serve a request whose usage is known, and take the usage's word over the model's."""
        for point in path:
            is_unread = point.tokens > usage.cache_read + LEAST_LEAK_TOKENS
            if point.ttl_s and is_unread and self.is_warm(point.key, start):
                del self.entries[point.key]
        if usage.cached_tokens:
            self.serve(path, start, begun_at, least_tokens=1)

    def is_warm(self, key: int, at: float) -> bool:
        entry = self.entries.get(key)
        return entry is not None and entry.readable_at <= at < entry.expires_at

    def renew(self, key: int, at: float) -> None:
        entry = self.entries[key]
        entry.expires_at = max(entry.expires_at, at + entry.ttl_s)

    def write(self, key: int, ttl_s: int, start: float, begun_at: float) -> None:
        """A lifetime runs from a request's start, but nothing is readable until it is answered."""
        entry = self.entries.get(key)
        if entry and start < entry.expires_at and entry.ttl_s >= ttl_s:
            entry.readable_at = min(entry.readable_at, begun_at)
            self.renew(key, start)
        else:
            self.entries[key] = Entry(ttl_s, begun_at, start + ttl_s)


class Slip(Struct, frozen=True, array_like=True, gc=False):
    """Some tokens of one request that perfect caching would have paid less for."""

    cause: LeakKind
    billed: Usage
    new_tokens: int = 0  # which perfect caching would have had to write, once
    marked_section: int | None = None  # that of the request's last marker
    variation: str = ""
    is_repaired: bool = False  # repair placed the request's markers

    def cost_usd(self, price: Price, ttl_s: int) -> float:
        billed, tokens = self.billed, self.billed.prompt_tokens
        if self.cause is LeakKind.UNREAD_WRITES:
            return price.cost_usd(billed) - price.cost_usd(Usage(input=tokens))
        if self.cause is LeakKind.NEEDLESS_HOUR:
            return price.cost_usd(billed) - price.cost_usd(Usage(cache_write_short=tokens))
        surcharge_usd = self.new_tokens * (price.cache_write(ttl_s) - price.input) / MILLION
        return max(0, price.overpaid_usd(tokens, billed) - surcharge_usd)


class Sending(Struct, gc=False):
    """What one request added to the tree, and how much of that later requests sent again."""

    usage: Usage
    known_tokens: int  # where its new part begins
    program: int  # the key of its first tools or system block, or 0
    is_opening: bool
    resent_tokens: int = 0
    late_tokens: int = 0  # what it read that only the long lifetime had kept


class WasteFinder:
    """Runs the cache as it is beside a perfect one. Give it requests in the order of their ends."""

    def __init__(self, rules: CacheRules) -> None:
        self.cache, self._rules = PrefixCache(rules), rules
        self.senders: dict[int, Sending] = {}  # the first request to have each prefix

    def add(
        self, request: Request, path: PromptPath, least_tokens: int, counted_tokens: int = 0
    ) -> tuple[list[Slip], Sending]:
        """`counted_tokens` is where a collapse of this request ends, so nothing counts twice."""
        points, usage = path.points, request.usage
        known = next((point for point in reversed(points) if point.key in self.senders), None)
        known_tokens = new_tokens = 0
        if known and known.tokens >= least_tokens:
            first, known_tokens = self.senders[known.key], known.tokens
            paid_for = max(first.resent_tokens, first.known_tokens, first.usage.cached_tokens)
            new_tokens = max(0, known_tokens - paid_for)
            first.resent_tokens = max(first.resent_tokens, known_tokens)
        start = max(usage.cache_read, counted_tokens)
        slips = []
        if max(known_tokens, path.steady_tokens) - start >= LEAST_LEAK_TOKENS:
            slips = list(self._slips(request, path, start, known_tokens, new_tokens, least_tokens))
        program = points[0].key if points[0].section < Section.MESSAGES else 0
        reusable_tokens = max(known_tokens, path.steady_tokens, start)
        is_opening = path.is_opening and not path.variation
        sending = Sending(usage, reusable_tokens, program, is_opening)
        sending.late_tokens = self._late_tokens(request, points)
        for point in points:
            self.senders.setdefault(point.key, sending)
        self.cache.follow(points, request.start, request.start + path.begun_s, usage)
        return slips, sending

    def _slips(
        self,
        request: Request,
        path: PromptPath,
        start: int,
        known_tokens: int,
        new_tokens: int,
        least_tokens: int,
    ) -> Iterator[Slip]:
        """Splits what should have been read where the last marker and the known prefix end."""
        usage = request.usage
        marker = next((point for point in reversed(path.points) if point.ttl_s), None)
        marked_tokens = usage.cached_tokens
        if marker and is_ignored(marker.tokens, usage, least_tokens):
            marked_tokens, why = marker.tokens, LeakKind.MARKERS_IGNORED
        else:
            why = self._why_unread(path.points, start, request.start)
        for cause, end in (
            (why, min(known_tokens, marked_tokens)),
            (LeakKind.UNCACHED_HISTORY, known_tokens),
            (LeakKind.VARYING_PREFIX, path.steady_tokens),
        ):
            if end - start >= LEAST_LEAK_TOKENS:
                yield Slip(
                    cause,
                    usage.between(start, end),
                    min(new_tokens, end - start) if end == known_tokens else 0,
                    marker.section if marker else None,
                    path.variation if cause is LeakKind.VARYING_PREFIX else "",
                )
                start = end

    def _why_unread(self, points: Sequence[Point], read_tokens: int, at: float) -> LeakKind:
        unread = (p for p in reversed(points) if p.tokens - read_tokens >= LEAST_LEAK_TOKENS)
        point = next((each for each in unread if each.key in self.cache.entries), None)
        if point is None:
            return LeakKind.UNMARKED_PREFIX
        entry = self.cache.entries[point.key]
        if at < entry.readable_at:
            return LeakKind.PARALLEL_WRITES
        if at >= entry.expires_at:
            return LeakKind.PREFIX_EXPIRED
        is_in_reach = point in self.cache.hits(points, at)
        return LeakKind.PREFIX_MISSED if is_in_reach else LeakKind.UNMARKED_PREFIX

    def _late_tokens(self, request: Request, points: Sequence[Point]) -> int:
        """What the request read beyond the entries that the short lifetime would have kept."""
        read_tokens, is_late = request.usage.cache_read, False
        for point in reversed(points) if read_tokens else ():
            if (entry := self.cache.entries.get(point.key)) and request.start < entry.expires_at:
                if request.start < entry.expires_at - entry.ttl_s + self._rules.shortest_s:
                    return max(0, read_tokens - point.tokens) if is_late else 0
                is_late = True
        return read_tokens if is_late else 0


def is_ignored(marked_tokens: int, usage: Usage, least_tokens: int) -> bool:
    """Whether a marker that is well past the model's minimum had no effect."""
    return not usage.cached_tokens and marked_tokens >= 2 * least_tokens


def slips_in_hindsight(sendings: dict[int, Sending]) -> Iterator[tuple[int, Slip]]:
    """The writes that did not pay, by the same numbers as `sendings`.

    No program knows which of its calls is the last, so its writes are judged together.
    """
    uses = Counter(each.program for each in sendings.values())
    programs: defaultdict[int, dict[int, Sending]] = defaultdict(dict)
    for number, each in sendings.items():
        programs[each.program if uses[each.program] > 1 else 0][number] = each
    for group in programs.values():
        yield from _unpaid_writes(group)


def _unpaid_writes(group: dict[int, Sending]) -> Iterator[tuple[int, Slip]]:
    def written(each: Sending, start: int) -> Usage:
        return each.usage.between(start, max(start, each.usage.cached_tokens))

    openings = {n: each for n, each in group.items() if each.is_opening and each.usage.cache_write}
    unread = {n: written(s, max(s.known_tokens, s.resent_tokens)) for n, s in openings.items()}
    new_tokens = sum(written(each, each.known_tokens).cache_write for each in openings.values())
    unread_tokens = sum(usage.cache_write for usage in unread.values())
    if len(unread) < LEAST_WRITES_TO_JUDGE or unread_tokens <= (1 - BREAK_EVEN_SHARE) * new_tokens:
        unread = {}
    for number, usage in unread.items():
        if usage.cache_write >= LEAST_LEAK_TOKENS:
            yield number, Slip(LeakKind.UNREAD_WRITES, usage)
    long = {
        number: written(each, each.known_tokens).cache_write_long
        - unread.get(number, Usage()).cache_write_long
        for number, each in group.items()
        if each.usage.cache_write_long
    }
    paid_tokens = LONG_WRITES_FOR_A_REWRITE * sum(each.late_tokens for each in group.values())
    if len(long) >= LEAST_WRITES_TO_JUDGE and paid_tokens < (all_tokens := sum(long.values())):
        for number, tokens in long.items():
            if needless := round(tokens * (1 - paid_tokens / all_tokens)):
                yield number, Slip(LeakKind.NEEDLESS_HOUR, Usage(cache_write_long=needless))
