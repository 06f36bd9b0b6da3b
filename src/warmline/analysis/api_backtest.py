"""Prepares API traffic for a backtest, and says what repair would save on it.

The log has the live model's verdict on each pause, so the machine plays those as they were judged.
A busy program has far more requests than pauses. Only the two sides of each pause become rows, and
the rest of the bill is summed by day.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Raw, Struct, msgpack
from msgspec.structs import astuple, replace

from warmline.core.cache import TIER_TOPS
from warmline.core.collapse import REPAIRABLE_LEAKS
from warmline.core.request import MAIN, UNNAMED_TOOL, Expectation, Pass, Request, SharedPause, Usage
from warmline.core.simulation.gaps import Summed, TraceRow
from warmline.core.timing import DAY_S
from warmline.history.collapses import leak_of
from warmline.history.digest import Digest, GapSides, Tally
from warmline.history.reader import History, Scope
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H, TTL_5M
from warmline.providers.registry import PriceBook, collapse_of
from warmline.store.api_log import API_CLIENT

LOOKBACK = ANTHROPIC.rules.lookback_blocks or 0
REORDERED = "tools reordered"
_PriceKey = tuple[float, str, str, int, bool, bool]  # day, provider, model, tier, fast and US


class ApiForecast(Struct, frozen=True):
    rows: list[TraceRow]
    conversations: int
    end: float  # of the last request
    repair_usd: float  # the waste that repair removes, which is the most that it can save


def api_forecast(history: History, scope: Scope, prices: PriceBook) -> ApiForecast | None:
    found = history.digests(scope.since, scope.until, scope.project)
    if not (digests := [each for each in found if each.client == API_CLIENT]):
        return None
    repair_usd = 0.0
    for digest in digests:
        for run in digest.resendings:
            is_repairable = run.slip.cause in REPAIRABLE_LEAKS or run.slip.variation == REORDERED
            if is_repairable and not run.slip.is_repaired:
                repair_usd += leak_of(run, prices).cost_usd or 0
        for shortfall in digest.shortfalls:
            changes = {change.what for change in shortfall.changes or () if change.is_certain}
            known = shortfall.request.expectation or Expectation()
            is_out_of_reach = known.is_broken and shortfall.request.inputs >= LOOKBACK - 2
            if changes == {REORDERED} or (is_out_of_reach and not changes):
                repair_usd += collapse_of(shortfall, prices).cost_usd or 0
    openings = (msgpack.decode(digest.packed_rebuilds, type=list[Raw]) for digest in digests)
    rows, end = _rows(digests, scope.until), max(each.end for each in digests)
    return ApiForecast(rows, sum(map(len, openings)), end, round(repair_usd, 6))


def _rows(digests: Sequence[Digest], until: float) -> list[TraceRow]:
    rows = []
    for number, (opener, back) in enumerate(_pauses(digests)):
        known = opener.expectation or Expectation()
        if back or known.is_awaited:
            rows += _pause_rows(f"{opener.session}/{number}", opener, back, until)
        if known.shared:
            sides = _shared_sides(opener, known.shared)
            rows += _pause_rows(f"shared-prefix/{number}", *sides, until)
    tallies = (tally for digest in digests for tally in digest.tallies)
    start = min((digest.start for digest in digests), default=0)
    return [*rows, *_rest_of_bill(tallies, rows, start)]


def _pauses(digests: Sequence[Digest]) -> Iterable[GapSides]:
    """A pause that is open in one file may end in the next."""
    found: dict[tuple[float, float], GapSides] = {}
    for digest in digests:
        for opener, back in digest.pauses():
            known, key = opener.expectation or Expectation(), (opener.start, opener.end)
            has_ended = key in found and found[key][1] is not None
            if opener.ttl_s and (back or known.is_awaited or known.shared) and not has_ended:
                found[key] = opener, back
    return found.values()


def _shared_sides(opener: Request, shared: SharedPause) -> GapSides:
    """The pause of a shared prefix, as if two requests had held nothing else."""
    known = Expectation(0, True, renewed_at=shared.renewed_at, most_beats=shared.most_beats)
    read, written = Usage(cache_read=shared.tokens), Usage(cache_write_short=shared.tokens)
    first = replace(opener, usage=read, passes=(), context_tokens=None, tools=UNNAMED_TOOL)
    first.ttl_s, first.expectation = shared.ttl_s, known
    if not (at := shared.returned_at):
        return first, None
    return first, replace(first, start=at, end=at, usage=read if shared.is_hit else written)


def _pause_rows(name: str, opener: Request, back: Request | None, until: float) -> list[TraceRow]:
    """The rows count as no requests, since the sums count them all."""
    known = opener.expectation or Expectation()
    sides = [replace(opener, tools=UNNAMED_TOOL) if known.is_proven else opener]
    if back:
        is_broken = bool(back.expectation and back.expectation.is_broken)
        sides.append(replace(back, expectation=Expectation(is_broken=is_broken)))
    return [
        TraceRow(
            replace(each, session=name, thread=MAIN, passes=(), context_tokens=each.prefix_tokens),
            is_cut=each is not sides[0],
            summed=Summed(0, Pass(each.model, each.usage, is_aside=False)),
        )
        for each in sides
        if each.start < until
    ]


def _rest_of_bill(
    tallies: Iterable[Tally], rows: list[TraceRow], start: float
) -> Iterator[TraceRow]:
    """Rows whose usage is that of the tallies, less what the pauses' own rows hold."""
    sums: defaultdict[_PriceKey, list[int]] = defaultdict(lambda: [0] * 5)
    counts = Counter[object]()

    def add(each: Tally | Request, at: float, size: int, sign: int) -> _PriceKey:
        key = at // DAY_S, each.provider, each.model, size, each.fast, each.us_only
        sums[key] = [
            sum_ + sign * n for sum_, n in zip(sums[key], astuple(each.usage), strict=True)
        ]
        return key

    for tally in tallies:
        counts[add(tally, tally.time, tally.prompt_tokens, 1)] += tally.requests
    for request in (row.request for row in rows):
        size = TIER_TOPS[bisect_left(TIER_TOPS, request.usage.prompt_tokens)]
        add(request, request.start, size, -1)
    for number, (key, amounts) in enumerate(sums.items()):
        day, provider, model, size, fast, us_only = key
        at, usage = max(start, day * DAY_S), Usage(*amounts)
        request = Request(f"rest/{number}", MAIN, at, at, model, usage, provider, API_CLIENT)
        request.fast, request.us_only, request.expectation = fast, us_only, Expectation()
        request.ttl_s = TTL_1H if usage.cache_write_long > usage.cache_write_short else TTL_5M
        last = Pass(model, Usage(input=size), is_aside=False)
        yield TraceRow(request, is_cut=True, is_last_of_run=True, summed=Summed(counts[key], last))
