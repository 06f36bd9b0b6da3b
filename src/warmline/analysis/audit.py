"""Finds the waste in a history, and adds it up by kind and by group.

Waste is the bill, less that of the same requests with perfect caching. Each piece of it is a loss:
a collapse, where something cached was lost, or a leak, where caching was never put to use.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import fsum
from operator import attrgetter, itemgetter
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from warmline.analysis.lookups import limit_units
from warmline.core.cache import MILLION, Price
from warmline.core.collapse import SHORT_PAUSE_S, Cause, Collapse, LeakKind, Suspect
from warmline.core.limits import LimitUnits
from warmline.core.request import MAIN, Usage
from warmline.core.timing import DAY_S, Time
from warmline.errors import WarmlineError
from warmline.history.client import Damage
from warmline.history.collapses import Beats, Leak, Loss, Rebuild, leak_of, rebuild_of
from warmline.history.digest import Digest, Tally, total
from warmline.history.reader import History, Scope, may_be_in
from warmline.history.regression import version_order
from warmline.providers.registry import PriceBook, cache_key, maker_of
from warmline.store.api_log import API_CLIENT, SHED_SESSION, TOTALS_SESSION, service_name
from warmline.store.database import ledger_path
from warmline.wording.collapses import cause_name, fix_for, providers_misses

Item = TypeVar("Item")
Key = TypeVar("Key")
_Namer = Callable[[str, Tally | Loss], str]  # (project, item) -> the name of its group
_PRICE_KEY = attrgetter("provider", "model", "prompt_tokens", "fast", "us_only")
_IN_ORDER = attrgetter("time", "session", "thread")
_WITHOUT_FIX = {Suspect.LAG, Suspect.SERVER, Suspect.WEB_SEARCH, Suspect.API_ERROR}
LEAST_REQUESTS_FOR_A_RATE = 100
BILL_PARTS = ("fixed_prefix", "conversation", "new_content", "output", "subagents", "waste")


class Tokens(Struct, frozen=True):
    input: int
    cache_read: int
    cache_write: int
    output: int


class LossTotal(Struct, frozen=True):
    """The total of some losses. `cost_usd` covers the priced ones; None if all are unpriced."""

    collapses: int
    lost_tokens: int
    cost_usd: float | None
    unpriced_collapses: int


class Waste(Struct, frozen=True, kw_only=True):
    """One kind of waste, of one client: what it cost, how that is known, and what to do."""

    cause: Cause | LeakKind
    suspect: Suspect | None  # unexplained collapses are grouped by their likeliest suspect
    client: str
    title: str
    lost: LossTotal = field(name="toll")
    requests: int
    evidence: str  # of the costliest loss
    fix: str
    fix_usd: float | None  # the most that the fix saves; None where a break lost the cache
    costliest: Loss


class Group(Struct, frozen=True):
    name: str
    requests: int
    hit_ratio: float | None
    bill_usd: float | None
    waste_usd: float | None
    lost: LossTotal = field(name="toll")  # of its collapses


class LongGaps(Struct, frozen=True):
    """Gaps longer than the TTL, after which the thread came back."""

    count: int
    lost: int
    with_beats: int
    kept_warm: int


class Audit(Struct, frozen=True, kw_only=True):
    requests: int
    sessions: int
    start: Time | None
    end: Time | None
    tokens: Tokens
    hit_ratio: float | None
    bill_usd: float | None  # of the priced models
    waste_usd: float | None  # of the same
    bill_parts: dict[str, float]  # dollars that add up to `bill_usd`; empty if that is None
    unpriced_models: list[str]
    lost: LossTotal = field(name="toll")  # of the collapses
    long_gaps: LongGaps
    beats: int
    transcripts: int
    deleted_transcripts: int
    shed_requests: int  # an overloaded proxy logged only their usage, so their waste is unknown
    totalled_requests: int  # the request log has dropped them, and has only their daily totals
    detail_start: Time | None  # the time of the last of those
    unexamined_usd: float  # the bill of these two kinds
    skipped_lines: int
    repaired_lines: int
    damaged_transcripts: list[str]
    places: list[str]
    warnings: list[str]
    by: str
    groups: list[Group]  # empty if grouped by cause
    clients: list[Group]  # the one that wasted most comes first
    causes: list[Waste]  # the costliest comes first
    names: dict[str, str]  # by session, for those in `groups` and `causes` that the user named
    collapses: list[Collapse]
    leaks: list[Leak]
    rebuilds: list[Rebuild]  # only if asked for, since every session has one

    @property
    def losses(self) -> list[Loss]:
        return [*self.collapses, *self.leaks]


class _Bill(Struct, gc=False):
    requests: int = 0
    usages: list[Usage] = []
    costs_usd: list[float] = []


class _Spending(Struct, gc=False):
    """Sums in millionths of a dollar. All but the first two are of main conversations."""

    unexamined: float = 0
    subagents: float = 0
    output: float = 0
    reads: float = 0
    prefix_reads: float = 0  # as if every request had read its prefix
    prefix_writes: float = 0  # beyond that, for each conversation's first request


_Bills = defaultdict[tuple[str, str], _Bill]  # by client and by the name of the group


def read_limits(now: float) -> LimitUnits | None:
    """None if the ledger cannot be read, of which `read_beats` warns."""
    try:
        return limit_units(now) if ledger_path().exists() else None
    except (WarmlineError, OSError):
        return None


def audit(
    history: History,
    prices: PriceBook,
    beats: Beats,
    scope: Scope,
    by: str = "cause",
    lists_rebuilds: bool = False,
) -> Audit:
    digests = list(history.digests(scope.since, scope.until, scope.project))
    collapses = [beats.collapse_of(one, prices) for each in digests for one in each.shortfalls]
    collapses += [c for c in history.ledger_collapses if scope.covers(c.project, c.time)]
    collapses.sort(key=_IN_ORDER)
    leaks = sorted((leak_of(r, prices) for each in digests for r in each.resendings), key=_IN_ORDER)
    losses: list[Loss] = [*collapses, *leaks]
    listed = digests if lists_rebuilds else ()
    rebuilds = [rebuild_of(one, prices) for each in listed for one in each.rebuilds()]
    name_of = _namer(by, digests)
    bills, spending, unpriced_models = _bills(digests, prices, name_of)
    groups = [] if by == "cause" else _groups(bills, losses, name_of)
    if by == "version":
        groups.sort(key=lambda group: version_order(group.name))
    elif by == "day":
        groups.sort(key=attrgetter("name"))
    usage = total(usage for bill in bills.values() for usage in bill.usages)
    on_disk = {path: each for path, each in history.entries.items() if path in history.files}
    damage = {path: each.damage for path, each in on_disk.items() if may_be_in(each, scope.project)}
    bill_usd = _sum_usd([cost for bill in bills.values() for cost in bill.costs_usd])
    causes = [_beside_others(each, digests, collapses) for each in kinds_of_waste(losses)]
    shown = {group.name for group in groups} | {waste.costliest.session for waste in causes}
    return Audit(
        requests=sum(bill.requests for bill in bills.values()),
        sessions=len({session for each in digests for session in each.sessions}),
        start=min((each.start for each in digests), default=None),
        end=max((each.end for each in digests), default=None),
        tokens=Tokens(usage.input, usage.cache_read, usage.cache_write, usage.output),
        hit_ratio=hit_ratio(usage),
        bill_usd=bill_usd,
        waste_usd=_waste_usd(losses, bill_usd),
        bill_parts={} if bill_usd is None else _bill_parts(bill_usd, spending, losses, prices),
        unpriced_models=sorted(unpriced_models),
        lost=loss_total(collapses),
        long_gaps=_long_gaps(digests, beats),
        beats=_count_beats(history, beats, scope) + sum(each.visible_beats for each in digests),
        transcripts=len(history.entries),
        deleted_transcripts=len(history.entries) - len(on_disk),
        shed_requests=_count_requests(digests, SHED_SESSION),
        totalled_requests=_count_requests(digests, TOTALS_SESSION),
        detail_start=max((e.end for e in digests if TOTALS_SESSION in e.sessions), default=None),
        unexamined_usd=round(spending.unexamined / MILLION, 6),
        skipped_lines=sum(each.skipped_lines for each in damage.values()),
        repaired_lines=sum(each.repaired_lines for each in damage.values()),
        damaged_transcripts=sorted(printable(p) for p, each in damage.items() if each != Damage()),
        places=list(map(printable, history.places)),
        warnings=list(map(printable, dict.fromkeys(history.warnings))),
        by=by,
        groups=groups,
        clients=_groups(bills, losses, _namer("client", digests), part=0),
        causes=causes,
        names={session: name for session, name in history.names.items() if session in shown},
        collapses=collapses,
        leaks=leaks,
        rebuilds=sorted(rebuilds, key=_IN_ORDER),
    )


def narrowed(whole: Audit, causes: frozenset[str], names: dict[str, str]) -> Audit:
    """The audit with only these causes in its lists. Its totals stay those of all causes."""
    some = replace(
        whole,
        causes=[each for each in whole.causes if each.cause in causes],
        collapses=[each for each in whole.collapses if each.cause in causes],
        leaks=[each for each in whole.leaks if each.cause in causes],
    )
    sessions = {each.session for each in some.losses}
    return replace(some, names={id_: name for id_, name in names.items() if id_ in sessions})


def session_groups(digests: list[Digest], losses: list[Loss], prices: PriceBook) -> list[Group]:
    """The groups of an audit by session, from the losses that another audit has found."""
    name_of = _namer("session", digests)
    return _groups(_bills(digests, prices, name_of)[0], losses, name_of)


def hit_ratio(usage: Usage) -> float | None:
    return round(usage.cache_read / usage.prompt_tokens, 6) if usage.prompt_tokens else None


def loss_total(losses: Sequence[Loss]) -> LossTotal:
    costs = [each.cost_usd for each in losses if each.cost_usd is not None]
    return LossTotal(
        sum(isinstance(each, Collapse) for each in losses),
        sum(each.lost_tokens for each in losses),
        _sum_usd(costs) if losses else 0,
        len(losses) - len(costs),
    )


def printable(path: str) -> str:
    """Replaces a path's undecodable bytes, because JSON must be valid Unicode."""
    return path.encode(errors="replace").decode()


def _sum_usd(costs: list[float]) -> float | None:
    return round(fsum(costs), 6) if costs else None


def _waste_usd(losses: Sequence[Loss], bill_usd: float | None) -> float | None:
    return loss_total(losses).cost_usd or (None if bill_usd is None else 0)


def weight(lost: LossTotal | Loss) -> tuple[float, int]:
    """The sort key for losses or their totals: cost first, then lost tokens."""
    return lost.cost_usd or 0, lost.lost_tokens


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> defaultdict[Key, list[Item]]:
    groups = defaultdict(list)
    for each in items:
        groups[key(each)].append(each)
    return groups


def _namer(by: str, digests: list[Digest]) -> _Namer:
    if by == "model":
        used = {(tally.provider, tally.model) for each in digests for tally in each.tallies}
        names = {model: cache_key(seller, model)[0] for seller, model in used}
        return lambda project, each: names.get(each.model, each.model)
    if by == "day":
        return lambda project, each: time.strftime("%Y-%m-%d", time.localtime(each.time))
    if by == "client":
        return lambda project, each: each.client
    if by == "version":
        is_mixed = len({each.client for each in digests}) > 1
        return lambda project, each: f"{each.client} " * is_mixed + (each.version or "unknown")
    if by == "session":
        return lambda project, each: each.session
    if by == "service":
        return lambda project, each: service_name(project) or "(none)"
    return lambda project, each: project if by == "project" else ""


def _bills(
    digests: list[Digest], prices: PriceBook, name_of: _Namer
) -> tuple[_Bills, _Spending, set[str]]:
    bills: _Bills = defaultdict(_Bill)
    spending, unpriced_models = _Spending(), set()

    @cache
    def price_at(
        day: int, provider: str, model: str, tokens: int, fast: bool, us_only: bool
    ) -> Price | None:
        at = day * DAY_S  # prices change only at midnight UTC
        price = prices.price(
            model, provider=provider, prompt_tokens=tokens, at=at, fast=fast, us_only=us_only
        )
        if price is None:
            unpriced_models.add(model + " (fast)" * fast)
        return price

    for digest in digests:
        unread_tokens = digest.opening_unread_tokens
        for tally in digest.tallies:
            bill, usage = bills[tally.client, name_of(digest.project, tally)], tally.usage
            bill.requests += tally.requests
            bill.usages.append(usage)
            if not (price := price_at(tally.time // DAY_S, *_PRICE_KEY(tally))):
                continue
            bill.costs_usd.append(cost_usd := price.cost_usd(usage))
            if tally.session in (SHED_SESSION, TOTALS_SESSION):
                spending.unexamined += cost_usd * MILLION
            if digest.is_subagent and tally.client != API_CLIENT:
                spending.subagents += cost_usd * MILLION
                continue
            spending.output += usage.output * price.output
            spending.reads += (usage.cache_read + unread_tokens) * price.cache_read
            spending.prefix_reads += tally.requests * digest.opening_tokens * price.cache_read
            if unread_tokens:
                spending.prefix_writes += price.overpaid_usd(unread_tokens, usage) * MILLION
                unread_tokens = 0
    return bills, spending, unpriced_models


def _count_requests(digests: list[Digest], session: str) -> int:
    tallies = (tally for each in digests if session in each.sessions for tally in each.tallies)
    return sum(tally.requests for tally in tallies if tally.session == session)


def _bill_parts(
    bill_usd: float, spending: _Spending, losses: list[Loss], prices: PriceBook
) -> dict[str, float]:
    """Every part but waste is what it would have cost with perfect caching."""
    reads, subagents = spending.reads, spending.subagents
    price_of = cache(lambda model: prices.price(model, provider=maker_of(model).name))
    for loss in losses:
        if loss.thread != MAIN and loss.client != API_CLIENT:
            subagents -= (loss.cost_usd or 0) * MILLION
        elif loss.cost_usd and (price := price_of(loss.model)):
            reads += loss.lost_tokens * price.cache_read
    prefix_reads = min(reads, spending.prefix_reads)
    parts = dict.fromkeys(BILL_PARTS, 0.0)
    # An old ledger has collapses without their requests, so each part takes at most what is left.
    for name, usd in (
        ("waste", loss_total(losses).cost_usd or 0),
        ("output", spending.output / MILLION),
        ("subagents", subagents / MILLION),
        ("fixed_prefix", (prefix_reads + spending.prefix_writes) / MILLION),
        ("conversation", (reads - prefix_reads) / MILLION),
        ("new_content", bill_usd),
    ):
        parts[name] = round(max(0, min(usd, bill_usd - fsum(parts.values()))), 6)
    return parts


def _groups(bills: _Bills, losses: list[Loss], name_of: _Namer, part: int = 1) -> list[Group]:
    """Adds up the bills by this part of their keys. The group that wasted most comes first."""
    members, groups = grouped(losses, lambda each: name_of(each.project, each)), []
    keys = grouped(bills, itemgetter(part))
    for name in sorted({*keys, *members}):
        own, lost = [bills[key] for key in keys[name]], members[name]
        bill_usd = _sum_usd([cost for bill in own for cost in bill.costs_usd])
        groups.append(
            Group(
                name,
                sum(bill.requests for bill in own),
                hit_ratio(total(usage for bill in own for usage in bill.usages)),
                bill_usd,
                _waste_usd(lost, bill_usd),
                loss_total([each for each in lost if isinstance(each, Collapse)]),
            )
        )
    return sorted(groups, key=lambda g: (g.waste_usd or 0, g.lost.lost_tokens), reverse=True)


def _kind_of(loss: Loss) -> tuple[Cause | LeakKind, Suspect | None, str, bool]:
    if isinstance(loss, Leak):
        return loss.cause, None, loss.client, False
    return loss.cause, next(iter(loss.suspects), None), loss.client, loss.is_likely


def kinds_of_waste(losses: list[Loss]) -> list[Waste]:
    kinds = []
    for (cause, suspect, client, is_likely), members in grouped(losses, _kind_of).items():
        lost, costliest = loss_total(members), max(members, key=weight)
        has_no_fix = cause is Cause.UNEXPLAINED and (not suspect or suspect in _WITHOUT_FIX)
        has_no_fix |= cause is LeakKind.REPAIR_LEARNING
        fix_usd = 0 if has_no_fix else lost.cost_usd or 0
        kinds.append(
            Waste(
                cause=cause,
                suspect=suspect,
                client=client,
                title="likely " * is_likely + cause_name(cause, suspect),
                lost=lost,
                requests=sum(each.requests if isinstance(each, Leak) else 1 for each in members),
                evidence=costliest.evidence,
                fix=fix_for(cause, suspect, client),
                fix_usd=None if cause is Cause.EXPIRED or suspect is Suspect.PAUSE else fix_usd,
                costliest=costliest,
            )
        )
    return sorted(kinds, key=lambda waste: weight(waste.lost), reverse=True)


def _beside_others(waste: Waste, digests: list[Digest], collapses: list[Collapse]) -> Waste:
    """Where nothing is on record, compares the rate of misses with the provider's usual one."""
    maker = maker_of(waste.costliest.model)
    if waste.cause is not Cause.UNEXPLAINED or waste.suspect or not maker.usual_miss_share:
        return waste

    def is_same(each: Tally | Collapse) -> bool:
        return each.client == waste.client and maker_of(each.model) is maker

    requests = sum(tally.requests for each in digests for tally in each.tallies if is_same(tally))
    if requests < LEAST_REQUESTS_FOR_A_RATE:
        return waste
    quick = (c for c in collapses if c.cause is waste.cause and c.gap_s <= SHORT_PAUSE_S)
    # The usual rate counts a miss where over a fifth is lost.
    misses = sum(is_same(each) and 4 * each.lost_tokens > each.read_tokens for each in quick)
    share = misses / requests
    return replace(waste, fix=providers_misses(maker.title, share, maker.usual_miss_share))


def _long_gaps(digests: list[Digest], beats: Beats) -> LongGaps:
    gaps = [gap for digest in digests for gap in digest.long_gaps]
    beaten = [
        gap
        for gap in gaps
        if gap.has_visible_beats or beats.between(gap.session, gap.thread, gap.start, gap.end)
    ]
    lost, kept_warm = sum(gap.is_lost for gap in gaps), sum(not gap.is_lost for gap in beaten)
    return LongGaps(len(gaps), lost, len(beaten), kept_warm)


def _count_beats(history: History, beats: Beats, scope: Scope) -> int:
    """Counts only this history's beats. The ledger also has those of other config folders."""
    if not beats.by_thread:
        return 0
    sources = history.sources(project=scope.project)
    sessions = {session for source in sources for session in source.digest.sessions}
    return sum(
        not beat.is_compaction
        for session, thread in beats.by_thread
        if session in sessions
        for beat in beats.between(session, thread, scope.since, scope.until)
    )
