"""What a thread's next beat costs: usually, if it misses, and at the very worst."""

from msgspec.structs import replace

from warmline.core.cache import MILLION, Price, is_miss
from warmline.core.request import Usage
from warmline.core.thread import BeatShape, Thread

# A beat's own prompt and one-token reply cost about as much as this much plain input.
OVERHEAD_TOKENS = 100
# Room for what a client adds to a beat unseen, such as results for the tool calls that are open.
UNSEEN_TOKENS = 1000
# A beat that is given up on has had no time to write a longer reply than this.
MOST_LOST_OUTPUT_TOKENS = 2000


def read_usd(tokens: int, price: Price) -> float:
    """The cost of a plain beat that reads this many tokens, for a forecast that has no thread."""
    return price.cost_usd(Usage(OVERHEAD_TOKENS, tokens))


def usual_usages(thread: Thread) -> tuple[Usage, Usage | None]:
    """What each beat of a run that hits is billed for, with its second request if it has one."""
    shape, tokens = thread.facts.shape, thread.prefix_tokens
    plain = OVERHEAD_TOKENS + thread.resent_tokens + shape.input_tokens
    output = shape.output_tokens and (thread.output_tokens or shape.output_tokens)
    first = Usage(plain, tokens, 0, 0, output)
    if shape.requests == 1 and not shape.stops_short:
        return first, None
    # The shorter prefix ends before what the last request wrote, so that is input.
    unread = max(0, thread.request.usage.cache_write - thread.resent_tokens)
    short = Usage(plain + unread, tokens - unread, 0, 0, output)
    return (short, None) if shape.stops_short else (first, short)


def shape_before_compaction(thread: Thread, shape: BeatShape) -> BeatShape:
    """A beat that keeps the shorter prefix which a compaction reads, and spares a return a miss.

    Where the two prefixes differ by little, the shorter serves both, at half the price.
    """
    if is_miss(thread.request.usage.cache_read - UNSEEN_TOKENS, thread.prefix_tokens):
        return replace(shape, requests=2)
    return replace(shape, stops_short=True, caches_reply=False)


def billed_usd(thread: Thread, price: Price, usage: Usage, second: Usage | None) -> float:
    """The one price of a beat, whether it was sent or is only imagined."""
    usd = price.cost_usd(usage) + side_usd(thread, price)
    return usd + price.cost_usd(second) if second else usd


def usual_usd(thread: Thread, price: Price) -> float:
    return billed_usd(thread, price, *usual_usages(thread))


def side_usd(thread: Thread, price: Price) -> float:
    """The cost of the requests that a beat brings about. No usage shows it."""
    if not (shape := thread.facts.shape).side_reads:
        return 0
    usage = Usage(input=shape.input_tokens, cache_read=thread.prefix_tokens + thread.added_tokens)
    return shape.side_reads * price.cost_usd(usage)


def next_hit_usd(thread: Thread, price: Price) -> float:
    """The cost of the next beat if it hits. A gap's first writes the reply, and others read it."""
    extra_usd = thread.added_tokens * price.cache_read / MILLION
    return usual_usd(thread, price) + extra_usd + price.write_usd(_reply(thread), thread.ttl_s)


def miss_usd(thread: Thread, price: Price) -> float:
    """The cost of the next beat if it reads nothing. This is what a lost beat is booked at."""
    output_tokens = min(thread.facts.shape.most_output_tokens, MOST_LOST_OUTPUT_TOKENS)
    return _rewriting_usd(thread, price, output_tokens)


def worst_usd(thread: Thread, price: Price) -> float:
    """The most that the next beat can cost. The budget reserves this until it is answered."""
    return _rewriting_usd(thread, price.budgeted, thread.facts.shape.most_output_tokens)


def _rewriting_usd(thread: Thread, price: Price, output_tokens: int) -> float:
    tokens = thread.prefix_tokens + thread.added_tokens + thread.resent_tokens + _reply(thread)
    tokens += thread.facts.shape.input_tokens + UNSEEN_TOKENS
    lasting_tokens = min(tokens, thread.baseline.lasting_tokens)
    short, long = price.rules.split_writes(tokens - lasting_tokens, thread.ttl_s)
    each_usd = price.cost_usd(Usage(0, 0, short, long + lasting_tokens, output_tokens))
    return thread.facts.shape.requests * each_usd + side_usd(thread, price)


def _reply(thread: Thread) -> int:
    return thread.reply_tokens if thread.facts.shape.caches_reply else 0


def as_compaction(thread: Thread) -> Thread:
    """The thread with a compaction as its next beat, so that the functions above price that."""
    shape = thread.facts.compaction_shape or thread.facts.shape
    return replace(thread, facts=replace(thread.facts, shape=shape), output_tokens=0)
