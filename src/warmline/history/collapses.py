"""Applies the collapse detector along a transcript, and explains and prices what it finds."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import MISS_TOKENS, is_miss
from warmline.core.collapse import (
    REPAIRABLE_LEAKS,
    SHORT_PAUSE_S,
    Cause,
    Collapse,
    LeakKind,
    PromptMisses,
    Shortfall,
    find_shortfall,
)
from warmline.core.prefix_cache import Slip
from warmline.core.request import MAIN, Preceding, Request, Usage
from warmline.core.thread import Beat, BeatMark, BeatOutcome
from warmline.core.timing import Time
from warmline.history.client import KEY_BYTES, Transcript, keys_of
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M
from warmline.providers.automatic import OTHER
from warmline.providers.registry import PROVIDERS, PriceBook, collapse_of, maker_of, rules_of
from warmline.store.paths import without_worktree
from warmline.wording.collapses import SHORTENED, cached_part, slip_evidence

# With more lost prefixes to compare, or more leeway, a read would match one of them by chance.
LINES_REMEMBERED, ROUNDING_TOKENS = 3, 640
# Misses at prompts point to the client if there are this many, at this many times the steps' rate.
LEAST_MISSED_PROMPTS, LEAST_RATE_FACTOR = 3, 5
UNMARKED_TOKENS = range(1, 4)  # this many follow a prompt's last marker


def settle_projects(requests: Sequence[Request], project_of: Callable[[str], str]) -> None:
    """Replaces each request's folder with its project."""
    for folder in {request.project for request in requests}:
        if (project := project_of(folder)) != folder:
            for request in requests:
                if request.project == folder:
                    request.project = project


class Series:
    """A transcript's own requests (number 0) or its relayed ones (1), with their lifetimes set."""

    def __init__(self, transcript: Transcript, number: int = 0) -> None:
        self.requests = transcript.relayed if number else transcript.requests
        self.changes = {} if number else transcript.changes
        self.slips = {} if number else transcript.slips
        self.facts = b"" if number else transcript.facts
        own = len(transcript.requests) * KEY_BYTES
        self.keys = (transcript.keys[own:] if number else transcript.keys[:own]) or keys_of(
            each.message_id or f"{each.session} {each.thread} {each.start}"
            for each in self.requests
        )
        self.hides_writes: dict[str, bool] = {}  # by model; other transcripts may settle it
        settle_ttls(self.requests)
        settle_projects(self.requests, without_worktree)

    def shortfalls(self, indexes: Iterable[int]) -> Iterator[tuple[int, Shortfall]]:
        """The shortfalls among the requests at these positions, each with its position.

        All requests are searched, so that a collapse has the same evidence in any period.
        """
        requests, found = self.requests, {}
        for index, request in enumerate(requests):
            if request.previous is None:
                continue
            previous = requests[request.previous]
            # This quick test clears nearly every request, and saves calling the detector.
            unread = previous.usage.prompt_tokens - request.usage.cache_read
            if unread < MISS_TOKENS and not previous.passes:
                continue
            if _is_counted_twice(previous.usage, request.usage):
                continue
            if shortfall := find_shortfall(previous, request, self._left_tokens(previous)):
                found[index] = shortfall
        if found:
            threads = defaultdict(list)
            for index, request in enumerate(requests):
                threads[request.thread].append(index)
            for thread in {each.request.thread for each in found.values()}:
                self._add_context(threads[thread], found)
            yield from ((index, found[index]) for index in indexes if index in found)

    def _add_context(self, thread: list[int], found: dict[int, Shortfall]) -> None:
        """Gives each shortfall in one thread what the thread's other requests show about it."""
        requests, misses = self.requests, _prompt_misses(self.requests, thread, found)
        head_tokens, images = requests[thread[0]].usage.prompt_tokens, list[int]()
        recent = deque[int](maxlen=LINES_REMEMBERED)  # the positions of the latest shortfalls
        for place in [place for place, index in enumerate(thread) if index in found]:
            request = requests[index := thread[place]]
            is_prompt = request.events & Preceding.PROMPT
            turn = _turn_before(requests, thread, place) if is_prompt else []
            if not images and (_brings_image(request) or _brings_image(found[index].previous)):
                images = [each for each in thread if _brings_image(requests[each])]
            found[index] = replace(
                found[index],
                head_tokens=head_tokens,
                changes=self.changes.get(index),
                is_branch=place > 0 and request.previous != thread[place - 1],
                thinking_tokens=sum(each.usage.output for each in turn if each.has_thinking),
                turn_start_tokens=turn[-1].usage.prompt_tokens if turn else 0,
                images=bisect_left(images, index),
                prompt_misses=misses,
            )
            for earlier in recent:
                if self._has_returned(found[earlier], request, earlier):
                    found[earlier] = replace(found[earlier], old_line_returned=True)
                    found[index] = replace(found[index], is_old_line=True)
            for after in thread[place + 1 : place + 2]:
                if self._has_returned(found[index], requests[after], index):
                    found[index] = replace(found[index], old_line_returned=True)
            recent.append(index)

    def _has_returned(self, lost: Shortfall, later: Request, index: int) -> bool:
        """Whether a later request read what this one lost, and not what this one had cached.

        Then the prefix was whole all along, on another of the provider's servers.
        """
        read, left = later.usage.cache_read, self._left_tokens(lost.previous)
        is_next, own = later.previous == index, self._left_tokens(lost.request)
        # At a prompt, the client may itself have cut the prefix there.
        is_exact = not self.hides_writes.get(later.model) or later.events & Preceding.PROMPT
        if is_exact or not is_miss(lost.request.usage.cache_read, read):
            return is_next and read == left != own
        # An automatic cache may hold the reply too, or lag behind, and it rounds what it reads.
        before = lost.previous.usage
        is_old = any(abs(read - end) <= ROUNDING_TOKENS for end in (left, left + before.output))
        if is_next:
            is_old |= read <= before.cache_read and not is_miss(read, before.cache_read)
        return is_old and (is_miss(read, own) or not is_next)

    def resendings(self, indexes: Iterable[int]) -> Iterator["Resending"]:
        """The requests that paid again for history that the request before had left uncached.

        API traffic's log shows far more than usage does, so its client has found its slips.
        """
        requests, resent = self.requests, dict[int, int]()
        for index in indexes:
            request = requests[index]
            if index in self.slips:
                yield from (Resending(request, 1, slip) for slip in self.slips[index])
            if request.previous is None or requests[request.previous].usage.input < MISS_TOKENS:
                continue
            previous, usage = requests[request.previous], request.usage
            repeated = min(previous.last_usage.prompt_tokens, usage.prompt_tokens)
            cached = max(self._left_tokens(previous), usage.cache_read)
            if not is_miss(cached, repeated) or request.after_compact or request.is_api:
                continue
            if cached or maker_of(request.model) is not OTHER:  # else it may have no cache
                resent[index] = repeated - cached
                new_tokens = max(0, resent[index] - resent.get(request.previous, 0))
                billed, why = usage.between(cached, repeated), cached_part(cached)
                slip = Slip(LeakKind.UNCACHED_HISTORY, billed, new_tokens, variation=why)
                yield Resending(request, 1, slip)

    def _left_tokens(self, request: Request) -> int:
        """The size of the prefix that the next request should find.

        That is the whole prompt if the endpoint caches but reports no writes, as some gateways do.
        """
        if request.is_api:  # the library has judged it by the same figure
            return request.prefix_tokens
        model, usage = request.model, request.last_usage
        if model not in self.hides_writes:
            self.hides_writes[model] = not rules_of(request).reports_writes or (
                not any(each.usage.cache_write for each in self.requests if each.model == model)
                and any(each.usage.cache_read for each in self.requests if each.model == model)
            )
        return usage.prompt_tokens if self.hides_writes[model] else usage.cached_tokens


def _is_counted_twice(before: Usage, after: Usage) -> bool:
    """Whether a gateway doubled a request's new tokens, as GitHub Copilot's does at times.

    It reports writes as input. The next read then grows by just half of that input.
    """
    added = after.cache_read - before.cache_read
    return added > 0 and not before.cache_write and before.input - 2 * added in UNMARKED_TOKENS


def _brings_image(request: Request) -> bool:
    return bool((request.events | request.reply_events) & Preceding.IMAGE)


def _turn_before(requests: list[Request], thread: list[int], place: int) -> list[Request]:
    """The thread's requests before this place, back to the latest prompt."""
    turn = []
    for earlier in range(place - 1, -1, -1):
        turn.append(request := requests[thread[earlier]])
        if request.events & Preceding.PROMPT:
            break
    return turn


def _prompt_misses(
    requests: list[Request], thread: list[int], found: dict[int, Shortfall]
) -> PromptMisses | None:
    """The counts, if they are telling. A prompt counts if nothing else would explain its miss."""
    steps = [index for index in thread if not requests[index].events & Preceding.PROMPT]
    if len(found) < LEAST_MISSED_PROMPTS or not steps:
        return None
    prompts = [
        index
        for index in set(thread).difference(steps)
        if (before := (request := requests[index]).previous) is not None
        and request.start - (previous := requests[before]).start <= SHORT_PAUSE_S
        and (request.model, request.effort) == (previous.model, previous.effort)
    ]
    missed_prompts, missed_steps = (len(found.keys() & some) for some in (prompts, steps))
    is_higher = missed_prompts * len(steps) >= LEAST_RATE_FACTOR * (missed_steps + 1) * len(prompts)
    if missed_prompts < LEAST_MISSED_PROMPTS or not is_higher:
        return None
    return PromptMisses(missed_prompts, len(prompts), missed_steps, len(steps))


def settle_ttls(requests: Sequence[Request]) -> None:
    """Give each request the lifetime of the latest write on its chain that stated one."""
    for index, request in enumerate(requests):
        rules, usage, previous = PROVIDERS[request.provider].rules, request.usage, request.previous
        if request.is_api:  # the library saw its markers
            continue
        if not rules.is_lifetime_certain:
            request.ttl_s = None
            continue
        if request.states_ttl:
            request.ttl_s = rules.written_ttl_s(usage, bool(request.passes))
            continue
        request.ttl_s = rules.shortest_s if len(rules.lifetimes_s) == 1 else None
        if previous is not None and previous < index:
            before = requests[previous]
            # Another model that reports no writes may be behind a gateway, with its own lifetime.
            if before.provider == request.provider and (
                usage.cache_write or before.model == request.model
            ):
                request.ttl_s = before.ttl_s
        if written := usage.cache_write:
            request.ttl_s = request.ttl_s or rules.shortest_s
            writes = rules.split_writes(written, request.ttl_s)
            request.usage = Usage(usage.input, usage.cache_read, *writes, usage.output)


class Leak(Struct, frozen=True, gc=False):
    """A stretch of waste that is no collapse. No token counts in both a leak and a collapse."""

    session: str
    thread: str
    time: Time
    cause: LeakKind
    lost_tokens: int
    cost_usd: float | None
    evidence: str
    project: str
    model: str
    client: str
    version: str | None = None
    requests: int = 1


Loss = Collapse | Leak


class Resending(Struct, frozen=True, array_like=True, gc=False):
    """A leak before it is priced: a run of requests, at one price, with one kind of slip."""

    last: Request
    requests: int
    slip: Slip  # their sum


class Rebuild(Struct, frozen=True, gc=False):
    session: str
    thread: str
    time: Time
    reason: str  # "first_request" or "compaction"
    written_tokens: int
    cost_usd: float | None


class Beats:
    """Beats from the ledger, by session and thread. They must be given in order of time."""

    def __init__(
        self, beats: Iterable[Beat | BeatMark] = (), shortened: Container[str] = ()
    ) -> None:
        self._shortened = shortened  # the sessions whose TTL warmline cut below the client's own
        self.by_thread: dict[tuple[str, str], list[Beat | BeatMark]] = {}
        for beat in beats:
            self.by_thread.setdefault((beat.session, beat.thread), []).append(beat)

    def between(self, session: str, thread: str, start: float, end: float) -> list[Beat | BeatMark]:
        beats = self.by_thread.get((session, thread))
        if not beats:
            return []
        first, last = (bisect_left(beats, at, key=lambda beat: beat.time) for at in (start, end))
        return beats[first:last]

    def last_hit_at(self, shortfall: Shortfall) -> float | None:
        request, previous = shortfall.request, shortfall.previous
        if not self.by_thread:
            return None
        hits = (
            beat.time
            for line in {(previous.session, previous.thread), (request.session, request.thread)}
            for beat in self.between(*line, previous.start, request.start)
            if beat.outcome is BeatOutcome.HIT
        )
        return max(hits, default=None)

    def collapse_of(self, shortfall: Shortfall, prices: PriceBook) -> Collapse:
        """The collapse, allowing for the beats that came before it."""
        found = collapse_of(shortfall, prices, self.last_hit_at(shortfall))
        would_last = found.ttl_s == TTL_5M and found.gap_s < TTL_1H and found.thread == MAIN
        if found.cause is Cause.EXPIRED and would_last and found.session in self._shortened:
            return replace(found, evidence=f"{found.evidence}; {SHORTENED}")
        return found


def leak_of(run: Resending, prices: PriceBook) -> Leak:
    last, slip, price = run.last, run.slip, prices.price_of(run.last)
    is_learning = slip.is_repaired and slip.cause in REPAIRABLE_LEAKS
    return Leak(
        last.session,
        last.thread,
        last.start,
        LeakKind.REPAIR_LEARNING if is_learning else slip.cause,
        slip.billed.prompt_tokens,
        round(slip.cost_usd(price, last.ttl_s or 0), 6) if price else None,
        slip_evidence(run.requests, slip),
        last.project,
        last.first_model,
        last.client,
        last.version,
        run.requests,
    )


def rebuild_of(request: Request, prices: PriceBook) -> Rebuild:
    written = request.usage.cache_write
    reason = "compaction" if request.after_compact else "first_request"
    cost_usd = prices.overpaid_usd(written, request)
    return Rebuild(request.session, request.thread, request.start, reason, written, cost_usd)
