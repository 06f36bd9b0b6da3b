"""What beats saved: the one formula, and the record of what the cache would hold without them.

A saving is booked when a thread comes back. It is the price of writing what the return read beyond
its baseline, less the price of reading it. Every doubt is settled against the saving.
"""

from collections.abc import Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import CacheRules, Price, is_miss
from warmline.core.reasons import Reason
from warmline.core.request import Request, Usage
from warmline.core.thread import Baseline, Return, Thread

# The mean head on the public traces. It is assumed where no request has shown the real one.
USUAL_HEAD_TOKENS = 16_000


class Neighbour(Struct, frozen=True, gc=False):
    """Another warm thread on the same model, which may share a thread's head."""

    head_tokens: int | None
    outside_tokens: int
    is_warm_unaided: bool  # if not, only its own beats keep it warm


class SharedHead(Struct, frozen=True, kw_only=True, gc=False):
    """What other threads could have kept warm of a request: its tools and system prompt."""

    neighbours: Sequence[Neighbour] = ()
    usual_head_tokens: float = USUAL_HEAD_TOKENS  # as learned from this person's cold returns
    unaided_tokens: float = 0  # what the request would have read, if its route can tell
    default_head_tokens: float = 0  # what other threads would have kept warm on the client's TTL


def saving_usd(read_tokens: float, unaided_tokens: float, price: Price, ttl_s: int) -> float:
    """What a request saved by reading this much, where it would have read `unaided_tokens`."""
    return price.rewrite_usd(read_tokens - unaided_tokens, ttl_s)


def judge_return(
    thread: Thread, request: Request, price: Price, shared: SharedHead, write_ttl_s: int
) -> tuple[Return, float | None]:
    """How a return fared, and what it saved before the cost of the beats. None if unpriced.

    `write_ttl_s` is the lifetime for which the return would have written the prefix again.
    """
    if thread.compacted_at is not None:
        return Return.COMPACTED, _compaction_saving_usd(thread, request, price, shared)
    if request.start >= max(thread.expires_at, thread.kept_until):
        return Return.LATE, 0
    read_tokens = min(request.usage.cache_read, request.context_tokens or request.usage.cache_read)
    expected_tokens = min(thread.prefix_tokens, request.usage.prompt_tokens)
    if thread.halt is Reason.COMPACTED or is_miss(read_tokens, expected_tokens):
        return Return.MISSED, 0
    if request.start < thread.baseline.expires_at:
        return Return.EARLY, 0
    if thread.is_ttl_known and write_ttl_s > thread.ttl_s:
        return Return.HIT, 0  # a request for a longer lifetime cannot use what the beats kept
    if not price.is_known:
        return Return.HIT, None
    # A return can read more than the beats kept, if a killed client never reported a request. And
    # a beat that is a turn adds tokens of its own, which would not be there without it.
    own_tokens = thread.request.prefix_tokens + thread.request.usage.output
    kept_tokens = min(read_tokens, thread.kept_tokens, own_tokens)
    unaided_tokens = min(kept_tokens, _unaided_tokens(thread, request.start, shared))
    if not thread.is_ttl_known:  # writes cost nothing extra here, so a cold prompt is plain input
        price = replace(price, cache_write_short=price.input, cache_write_long=price.input)
    return Return.HIT, saving_usd(kept_tokens, unaided_tokens, price, write_ttl_s)


def _compaction_saving_usd(
    thread: Thread, request: Request, price: Price, shared: SharedHead
) -> float | None:
    """What the return would have paid for the whole context, less what it paid for the summary."""
    if thread.baseline.is_unknown:  # such as when the client would have compacted it too
        return 0
    if not price.is_known:
        return None
    tokens = read_tokens = thread.request.prefix_tokens
    if request.start >= thread.baseline.expires_at:
        unaided_tokens = _unaided_tokens(thread, request.start, shared)
        read_tokens = int(min(tokens, max(unaided_tokens, request.usage.cache_read)))
    whole = Usage(0, read_tokens, *price.rules.split_writes(tokens - read_tokens, thread.ttl_s))
    return price.cost_usd(whole) - price.cost_usd(replace(request.usage, output=0))


def ttl_gain_usd(
    before: Thread | None,
    request: Request,
    price: Price,
    shared: SharedHead,
    ttls_s: tuple[int, int],
    saved_by_beats_usd: float,
) -> tuple[float, bool]:
    """What a request gains by the first of these TTLs, where the client would use the second.

    Both sides are without beats, whose saving is booked apart. The flag says that the request
    would have been a rewrite on the client's TTL.
    """
    ttl_s, default_s = ttls_s
    usage = request.usage
    # A beat turns a write into a read. A compaction does away with the tokens.
    saving = price.write_usd if before and before.compacted_at else price.rewrite_usd
    written = usage.cache_write + saved_by_beats_usd / saving(1, ttl_s)
    age_s, by_default, lived_s = inf, written, before.ttl_s if before else ttl_s
    if before and before.request.model == request.model:
        age_s = request.start - (before.baseline.expires_at - before.ttl_s)
        rule = before.facts.idle_compaction
        if rule and rule.ttl_s == default_s and before.prefix_tokens >= rule.least_tokens:
            age_s = min(age_s, default_s - 1)  # the client would have spared it the rewrite
    is_spared = default_s <= age_s < lived_s
    is_lost = age_s >= lived_s or ttl_s > lived_s  # a longer lifetime cannot use a shorter entry
    if (
        before
        and (before.compacted_at or before.halt is Reason.COMPACTED)
        and not saved_by_beats_usd
    ):
        # Both TTLs write the summary, but the compaction has renewed the head for the longer one.
        head_tokens = before.baseline.head_tokens or shared.usual_head_tokens
        since_s = request.start - (before.compacted_at or before.renewed_at)
        if since_s >= lived_s:
            head_tokens = head_tokens if since_s < default_s else shared.default_head_tokens
            by_default -= max(0, head_tokens - usage.cache_read)
    elif before and is_lost and age_s < default_s:
        by_default = min(written, request.prefix_tokens - before.request.prefix_tokens)
    elif before and is_spared:
        read_tokens = min(usage.cache_read, before.request.prefix_tokens)
        by_default += max(0, read_tokens - _unaided_tokens(before, request.start, shared))
    elif lived_s < default_s <= age_s:
        by_default -= max(0, shared.default_head_tokens - usage.cache_read)
    gain_usd = price.rewrite_usd(max(0, by_default), default_s) - price.rewrite_usd(written, ttl_s)
    return gain_usd, is_spared


def _unaided_tokens(thread: Thread, at: float, shared: SharedHead) -> float:
    """What a request would read at this time, once the thread's whole prefix had expired."""
    baseline, known_tokens = thread.baseline, thread.facts.head_tokens
    if baseline.is_unknown:
        return inf
    if known_tokens is not None:
        return max(known_tokens, shared.unaided_tokens)
    heads = [baseline.head_tokens]
    heads += [each.head_tokens for each in shared.neighbours if each.is_warm_unaided]
    # Of two threads that share a head, the one that became warm later has read it from the other.
    is_shared = len(heads) > 1 or baseline.head_tokens is None
    # The usual size is a mean over cold returns, many of which had no warm thread to read from.
    unseen_tokens = max(shared.usual_head_tokens, USUAL_HEAD_TOKENS * (len(heads) > 1))
    sizes = [unseen_tokens if each is None else each for each in heads if is_shared]
    lasting_tokens = baseline.lasting_tokens if at < baseline.lasting_until else 0
    return max(baseline.outside_tokens, lasting_tokens, *sizes)


def shows_head(before: Thread | None, request: Request, is_opening: bool) -> bool:
    """Whether all that a request read was the head, because nothing of its own was cached."""
    read_tokens = request.usage.cache_read
    if before is None:
        return is_opening or not read_tokens
    is_cold = request.start >= max(before.expires_at, before.kept_until)
    is_cold |= request.model != before.request.model
    return is_cold and is_miss(read_tokens, min(before.prefix_tokens, request.usage.prompt_tokens))


def baseline_after(
    before: Thread | None,
    request: Request,
    ttl_s: int,
    rules: CacheRules,
    shared: SharedHead,
    is_opening: bool,
) -> Baseline:
    """A real request is made with or without beats, so it caches its prefix in the baseline too."""
    usage, old = request.usage, before.baseline if before else Baseline(expires_at=0)
    head_tokens, outside_tokens = old.head_tokens, old.outside_tokens
    if shows_head(before, request, is_opening):
        head_tokens = usage.cache_read
        outside = (each.outside_tokens for each in shared.neighbours)
        outside_tokens = min(head_tokens, max(outside, default=head_tokens))

    lasting_tokens, is_renewed = min(old.lasting_tokens, usage.cache_read), old.is_lasting_renewed
    lasting_until = request.start + rules.longest_s if is_renewed else old.lasting_until
    if usage.cache_write_long:
        is_renewed = bool(usage.cache_write_short) and ttl_s < rules.longest_s
        lasting_tokens = usage.cache_read + usage.cache_write_long if is_renewed else 0
        lasting_until = request.start + rules.longest_s if is_renewed else 0
    elif before and before.ttl_s > ttl_s:  # the lifetime has dropped, and the old entry lives on
        lasting_tokens, lasting_until = usage.cache_read, request.start + before.ttl_s
    return Baseline(
        expires_at=request.start + ttl_s,
        head_tokens=head_tokens,
        outside_tokens=outside_tokens,
        lasting_tokens=lasting_tokens,
        lasting_until=lasting_until,
        is_lasting_renewed=is_renewed,
    )
