"""Follows a process's calls through the provider's cache: as it is, without warmline, and perfect.

Usage measures a prompt only where its read, its writes and the prompt itself end. Sizes between
those are estimated from bytes. Where a saving is in doubt, the smaller one is assumed.
"""

from collections import Counter, OrderedDict, deque
from hashlib import blake2b
from itertools import pairwise, takewhile
from math import inf
from operator import eq

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import Price
from warmline.core.prefix_cache import (
    LEAST_LEAK_TOKENS,
    Point,
    PrefixCache,
    PromptPath,
    Section,
    WasteFinder,
)
from warmline.core.request import Request, Usage
from warmline.providers.anthropic.outline import Outline, Params, Shape, diff
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H
from warmline.sdk.calls import Call, Received, is_from_fallback
from warmline.sdk.prompts import Prompt
from warmline.sdk.replies import Reply

MOST_PREFIXES = 100_000
LEAST_TO_PRUNE = 1000
# What a prompt would have read as it was written is taken to be this much over its estimate, and
# only this share of what repair then seems to have saved is booked.
ESTIMATE_MARGIN, BOOKED_SHARE = 1.1, 0.99
# A whole reply says nothing of when it began, which is taken to be early.
QUICKEST_START_S = 1
# A new system prompt is compared with the latest few, by this many samples of its text.
RECENT_HEADS, MOST_HEAD_BYTES = 16, 2**20
SAMPLES, SAMPLE_CHARACTERS, ALIKE_SHARE = 8, 64, 0.75
SHORT_BLOCK_CHARACTERS = 500  # one as short as a timestamp has nothing to sample


class Size(Struct, gc=False):
    tokens: int
    most: int
    is_exact: bool = False
    passed_by: Request | None = None  # a return that read past it, and so let it lapse


class Reading(Struct):
    """An answered call, and what the model makes of it."""

    call: Call
    received: Received
    reply: Reply
    request: Request
    path: PromptPath | None = None  # for the log; None if the usage is not the prompt's alone
    marked: dict[int, Point] = {}  # by position, with the keys of `path`
    known_tokens: int = 0  # what it should have read of the entries that this process knew of
    unaided_tokens: float = 0  # the most that it would have read had no beat been sent
    as_written: Usage | None = None  # what it would have been billed without warmline
    skipped: Size | None = None  # a shorter entry, which it would have renewed without beats
    lapse: tuple[Request, int] | None = None  # a return that let an entry expire, and the loss

    @property
    def is_plain(self) -> bool:
        """Whether the server neither edited the prompt nor ran it several times."""
        reply = self.reply
        is_edited = reply.is_compacted or reply.cleared_tokens or self.call.prompt.is_on_server
        return not (is_edited or reply.hides_passes or is_from_fallback(reply))

    @property
    def is_foreign(self) -> bool:
        """Whether it read what no request of this process had written."""
        return self.request.usage.cache_read > self.known_tokens + LEAST_LEAK_TOKENS

    def repair_usd(self, price: Price) -> float:
        """What repair saved on the request. Whatever beats may have kept warm is left to them."""
        if not (self.call.repair and self.as_written and price.is_known):
            return 0
        usage = self.request.usage
        beaten_tokens = max(0, min(usage.cache_read, self.known_tokens) - self.unaided_tokens)
        paid_usd = price.cost_usd(usage) + price.rewrite_usd(beaten_tokens, self.call.ttl_s)
        usd = price.cost_usd(self.as_written) - paid_usd
        return round(min(usd, usd * BOOKED_SHARE), 9)


class CacheModel:
    def __init__(self) -> None:
        self.most_prefixes, self.secret = MOST_PREFIXES, b""
        self.finder = WasteFinder(ANTHROPIC.rules)
        self._as_written = PrefixCache(ANTHROPIC.rules)
        # Without beats, at the provider's most generous: a request renews all that it starts with.
        self._unbeaten = PrefixCache(ANTHROPIC.rules)
        self._writers = Counter[int]()  # the open calls that mark each prefix
        self.sizes: OrderedDict[int, Size] = OrderedDict()
        self._heads: deque[tuple[int, str, Shape, list[str]]] = deque(maxlen=RECENT_HEADS)
        self._prune_at = LEAST_TO_PRUNE

    def begin(self, call: Call, continued_key: int | None) -> None:
        """If parallel calls return to one prefix, the first to end is credited with the saving."""
        prompt, cache = call.prompt, self._unbeaten
        marked = [prompt.blocks[position].key for position in sorted(prompt.markers)]
        own = {continued_key, *marked[-1:]}
        for position, block in enumerate(prompt.blocks):
            if (entry := cache.entries.get(block.key)) and call.start < entry.expires_at:
                cache.renew(block.key, call.start)
                call.unaided_end = position
            elif block.key in self._writers and block.key not in own:
                call.unaided_end = position
        self._writers.update(marked)

    def end(self, prompt: Prompt) -> None:
        for position in prompt.markers:
            self._writers[key := prompt.blocks[position].key] -= 1
            if not self._writers[key]:
                del self._writers[key]

    def read(self, reading: Reading) -> None:
        """Fill in a reading, and add its request to the cache."""
        call, received = reading.call, reading.received
        prompt, start = call.prompt, call.start
        self._prune(start)
        keyed = self._keyed_points(reading)
        hits = self.finder.cache.hits(list(keyed.values()), start)
        hit = max((at for at, point in keyed.items() if point in hits), default=None)
        known = max((at for at in keyed if prompt.blocks[at].key in self.sizes), default=None)
        variation = self._variation(prompt)
        sizes = self._measure(reading, list(keyed), hit)
        tokens: dict[int | None, int] = {None: 0} | {at: size.tokens for at, size in sizes.items()}
        points = {at: replace(point, tokens=tokens[at]) for at, point in keyed.items()}
        reading.marked = {at: point for at, point in points.items() if point.ttl_s}
        reading.known_tokens = tokens[hit]
        reading.unaided_tokens = 0 if call.unaided_end is None else sizes[call.unaided_end].most
        for position, point in reading.marked.items():
            self._unbeaten.write(prompt.blocks[position].key, point.ttl_s, start, start)
        if not (reading.is_plain and points):
            return
        steady_tokens = tokens[prompt.earlier_end or prompt.head_end]
        if not variation or steady_tokens < tokens[known] + LEAST_LEAK_TOKENS:
            variation, steady_tokens = "", 0
        begun_s, path = round(received.begun_at - start, 2), list(points.values())
        reading.path = PromptPath(
            path, begun_s, prompt.is_opening, variation, steady_tokens, bool(call.repair)
        )
        begun_s = begun_s if received.is_stream else min(begun_s, QUICKEST_START_S)
        self._without_warmline(reading, sizes, begun_s)

    def note_beat(self, marked: list[Point], start: float) -> None:
        for point in marked:
            self.finder.cache.write(point.key, point.ttl_s, start, start)

    def _positions(self, call: Call) -> list[int]:
        """The points that this request, or one in another process, may write or read."""
        prompt, unaided_end, order = call.prompt, call.unaided_end, _tool_order(call)
        blocks, last = prompt.blocks, len(prompt.blocks) - 1
        back = range(last, -1, -1)
        known = next((at for at in back if blocks[at].key in self.sizes), None)
        cached = [at for at in back if blocks[at].key in self._unbeaten.entries][:2]
        if call.repair:
            entries = self._as_written.entries
            cached += [at for at in back if hash((blocks[at].key, order)) in entries][:2]
        head = [at for at in range((prompt.head_end or 0) + 1) if at <= last]
        tools = [at for at in head if blocks[at].section == Section.TOOLS]
        new = range(len(head), last)[-2:] if prompt.is_opening or known is None else [last - 1]
        ends = (known, unaided_end, prompt.earlier_end, last, *tools[-1:], *head[len(tools) :][-4:])
        wanted = {*ends, *cached, *new, *prompt.markers, *prompt.written_markers}
        return sorted(at for at in wanted if at is not None and at >= 0)

    def _keyed_points(self, reading: Reading) -> dict[int, Point]:
        """With a secret in the keys, nobody who gets the log can test a guess at a prompt."""
        prompt, points = reading.call.prompt, {}
        blank = blake2b(reading.received.account.encode(), key=self.secret, digest_size=6)
        written_s = ANTHROPIC.rules.written_ttl_s(reading.request.usage, ran_server_tool=True)
        for position in self._positions(reading.call):
            block, digest = prompt.blocks[position], blank.copy()
            digest.update(block.key.to_bytes(8, signed=True))
            ttl_s = prompt.markers.get(position, 0)
            if position == prompt.last_marker:  # the endpoint may not offer an hour
                ttl_s = min(ttl_s, written_s or ttl_s)
            key = int.from_bytes(digest.digest())
            points[position] = Point(key, 0, block.step, block.section, ttl_s)
        return points

    def _measure(self, reading: Reading, positions: list[int], hit: int | None) -> dict[int, Size]:
        prompt, usage = reading.call.prompt, reading.request.usage
        blocks, sizes = prompt.blocks, dict[int, Size]()
        for position in positions:
            key, most = blocks[position].key, usage.prompt_tokens
            sizes[position] = self.sizes.setdefault(key, Size(most, most))
            self.sizes.move_to_end(key)
        if not (reading.is_plain and positions):
            return sizes
        measured = {positions[-1]: usage.prompt_tokens}
        if usage.cached_tokens and (last := prompt.last_marker) is not None:
            hours = [at for at, ttl_s in prompt.markers.items() if ttl_s == TTL_1H]
            if hours and usage.cache_write_long:
                measured[max(hours)] = usage.cache_read + usage.cache_write_long
            elif hours and last not in hours:  # so that marker was read, or is on too little
                sizes[max(hours)].most = min(sizes[max(hours)].most, usage.cache_read)
            measured[last] = usage.cached_tokens
            # Only a new conversation's read is sure to be of the start, and not another process's.
            if prompt.is_opening and usage.cache_write:
                self._measure_read(prompt, sizes, usage, hit)
        for position, tokens in measured.items():
            size = sizes[position]
            size.tokens, size.most, size.is_exact = tokens, tokens, True
        _interpolate([(blocks[at].size, size) for at, size in sizes.items()])
        return sizes

    def _measure_read(
        self, prompt: Prompt, sizes: dict[int, Size], usage: Usage, hit: int | None
    ) -> None:
        read_tokens, earlier = usage.cache_read, sorted(prompt.markers)[:-1]
        if hit is None and read_tokens and earlier:
            read_bytes = read_tokens / usage.prompt_tokens * prompt.blocks[-1].size
            hit = min(earlier, key=lambda at: abs(prompt.blocks[at].size - read_bytes))
        if hit is not None and not ((size := sizes[hit]).is_exact and size.tokens):
            size.tokens, size.most, size.is_exact = read_tokens, read_tokens, True

    def _without_warmline(self, reading: Reading, sizes: dict[int, Size], begun_s: float) -> None:
        call, usage = reading.call, reading.request.usage
        prompt, start = call.prompt, call.asked_at
        order, path = _tool_order(call), []
        for position, size in sizes.items():
            block, ttl_s = prompt.blocks[position], prompt.written_markers.get(position, 0)
            tokens = min(size.most, round(ESTIMATE_MARGIN * size.tokens))
            path.append(Point(hash((block.key, order)), tokens, block.step, 0, ttl_s))
        hit = max(self._as_written.hits(path, start), key=lambda p: p.step, default=None)
        plain = self._as_written.serve(path, start, start + begun_s, prompt.least_tokens)
        if reading.is_foreign:  # whoever wrote that would have done so without warmline too
            read_tokens = max(plain.cache_read, min(usage.cache_read, plain.cached_tokens))
            plain = replace(plain.between(read_tokens, plain.prompt_tokens), cache_read=read_tokens)
        if usage.cached_tokens or not prompt.markers:  # otherwise the endpoint caches nothing
            reading.as_written = replace(plain, output=usage.output)
        if hit:
            size = list(sizes.values())[path.index(hit)]
            if size.passed_by and max(reading.known_tokens, usage.cache_read) < size.tokens:
                lost_tokens = min(size.tokens, usage.cached_tokens) - usage.cache_read
                reading.lapse = size.passed_by, lost_tokens
            if not hit.ttl_s and hit.tokens < usage.cache_read:
                reading.skipped = size
        for position in prompt.markers:
            sizes[position].passed_by = None

    def _variation(self, prompt: Prompt) -> str:
        """How new tools and system blocks differ from recent ones that they nearly match."""
        head = None if prompt.head_end is None else prompt.blocks[prompt.head_end]
        if head is None or head.key in self.sizes or head.size > MOST_HEAD_BYTES:
            return ""
        found = (
            _near_miss(shape, texts, prompt)
            for tenant, program, shape, texts in reversed(self._heads)
            if (tenant, program) == (prompt.tenant, prompt.program)
        )
        variation = next(filter(None, found), "")
        self._heads.append((prompt.tenant, prompt.program, prompt.shape, prompt.system_texts))
        return variation

    def _prune(self, now: float) -> None:
        while len(self.sizes) > self.most_prefixes:
            self.sizes.popitem(last=False)
        finder = self.finder
        if len(finder.senders) > self.most_prefixes:
            finder.senders = dict(list(finder.senders.items())[self.most_prefixes // 2 :])
        if len(self._unbeaten.entries) < self._prune_at:
            return
        # An entry that has expired explains a later miss, for as long as there is room for it.
        before = now - (TTL_1H if self._prune_at < self.most_prefixes / 2 else 0)
        for cache in (self._unbeaten, self._as_written, finder.cache):
            cache.entries = {
                k: each for k, each in cache.entries.items() if each.expires_at > before
            }
        self._prune_at = max(LEAST_TO_PRUNE, 2 * len(self._unbeaten.entries))


def _tool_order(call: Call) -> tuple[int, ...]:
    """As it was written, a request has other prefixes for each order of its tools."""
    edit = call.repair.edit if call.repair else None
    return edit.tool_order if edit and edit.tool_order else ()


def _interpolate(sizes: list[tuple[int, Size]]) -> None:
    """Estimate the tokens between measured points from their bytes. The last point is measured."""
    exact = [index for index, (_, size) in enumerate(sizes) if size.is_exact]
    for low, high in pairwise([-1, *exact]):
        low_bytes, low_tokens = (sizes[low][0], sizes[low][1].tokens) if low >= 0 else (0, 0)
        high_bytes, high_tokens = sizes[high][0], sizes[high][1].tokens
        for size_bytes, size in sizes[low + 1 : high]:
            share = (size_bytes - low_bytes) / (high_bytes - low_bytes or inf)
            size.most = min(size.most, high_tokens)
            size.tokens = min(size.most, round(low_tokens + share * (high_tokens - low_tokens)))


def _near_miss(shape: Shape, texts: list[str], prompt: Prompt) -> str:
    if len(texts) != len(prompt.system_texts):
        return ""
    pairs = enumerate(zip(texts, prompt.system_texts, strict=True), 1)
    differing = [(number, old, new) for number, (old, new) in pairs if old != new]
    if not all(_is_alike(old, new) for _, old, new in differing):
        return ""
    no_params = Params("", {}, ())
    before, after = (Outline(no_params, Shape(s.tools, ()), None) for s in (shape, prompt.shape))
    if changes := diff(before, after):
        return changes[0].what
    for number, old, new in differing[:1]:
        offset = sum(takewhile(bool, map(eq, old, new)))
        return f"system block {number} changed at character {offset + 1:,}"
    return ""


def _is_alike(old: str, new: str) -> bool:
    if max(len(old), len(new)) <= SHORT_BLOCK_CHARACTERS:
        return True
    starts = (len(new) * (2 * each + 1) // (2 * SAMPLES) for each in range(SAMPLES))
    found = sum(new[start : start + SAMPLE_CHARACTERS] in old for start in starts)
    return found >= ALIKE_SHARE * SAMPLES
