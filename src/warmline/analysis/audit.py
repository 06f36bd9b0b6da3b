"""Finds every collapse in a history, and adds up what the collapses cost."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from math import fsum
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from warmline.analysis.lookups import limit_units
from warmline.analysis.setups import Recommendation, Verdict
from warmline.core.cache import Price
from warmline.core.collapse import Cause, Suspect
from warmline.core.limits import LimitUnits
from warmline.core.request import Usage
from warmline.errors import WarmlineError
from warmline.history.client import Damage
from warmline.history.collapses import Beats, Collapse, Rebuild, collapse_of, rebuild_of
from warmline.history.digest import Digest, Tally, total
from warmline.history.reader import History, Scope
from warmline.history.regression import version_order
from warmline.providers.registry import PROVIDERS, PriceBook

Item = TypeVar("Item")
Key = TypeVar("Key")
_Namer = Callable[[str, Tally | Collapse], str]  # (project, item) -> the name of its group
_PRICE_KEY = attrgetter("time", "provider", "model", "prompt_tokens", "fast", "us_only")
_WITHOUT_FIX = (None, Suspect.SERVER, Suspect.API_ERROR, Suspect.PAUSE)


class Tokens(Struct, frozen=True):
    input: int
    cache_read: int
    cache_write: int
    output: int


class LossTotal(Struct, frozen=True):
    """The total of some collapses. `cost_usd` covers the priced ones; None if all are unpriced."""

    collapses: int
    lost_tokens: int
    cost_usd: float | None
    unpriced_collapses: int


class CauseGroup(Struct, frozen=True):
    cause: Cause
    suspect: Suspect | None  # unexplained collapses are grouped by their likeliest suspect
    toll: LossTotal
    costliest: Collapse
    client: str  # each client has its own advice
    fix_usd: float  # what following that advice is expected to save


class Group(Struct, frozen=True):
    name: str
    requests: int
    hit_ratio: float | None
    bill_usd: float | None
    toll: LossTotal


class LongGaps(Struct, frozen=True):
    """Gaps longer than the TTL, after which the thread came back."""

    count: int
    lost: int
    with_beats: int
    kept_warm: int


class Audit(Struct, frozen=True, kw_only=True):
    requests: int
    sessions: int
    start: float | None
    end: float | None
    tokens: Tokens
    hit_ratio: float | None
    bill_usd: float | None  # of the priced models
    unpriced_models: list[str]
    toll: LossTotal
    long_gaps: LongGaps
    beats: int
    transcripts: int
    deleted_transcripts: int
    skipped_lines: int
    repaired_lines: int
    damaged_transcripts: list[str]
    places: list[str]
    warnings: list[str]
    by: str
    groups: list[Group]  # empty if grouped by cause
    causes: list[CauseGroup]  # the one whose fix would save most comes first
    recommendation: Recommendation | None
    names: dict[str, str]  # by session, for those in `groups` and `causes` that the user named
    collapses: list[Collapse]
    rebuilds: list[Rebuild]  # only if asked for, since every session has one


class _Bill(Struct, gc=False):
    requests: int = 0
    usages: list[Usage] = []
    costs_usd: list[float] = []


def read_limits(now: float) -> LimitUnits | None:
    """None if the ledger cannot be read, of which `read_beats` warns."""
    try:
        return limit_units(now)
    except (WarmlineError, OSError):
        return None


def audit(
    history: History,
    prices: PriceBook,
    beats: Beats,
    scope: Scope,
    by: str = "cause",
    recommendation: Recommendation | None = None,
    lists_rebuilds: bool = False,
) -> Audit:
    digests = list(history.digests(scope.since, scope.until, scope.project))
    collapses = [collapse_of(one, beats, prices) for each in digests for one in each.shortfalls]
    collapses += [c for c in history.ledger_collapses if scope.covers(c.project, c.time)]
    collapses.sort(key=attrgetter("time", "session", "thread"))
    listed = digests if lists_rebuilds else ()
    rebuilds = [rebuild_of(one, prices) for each in listed for one in each.rebuilds()]
    rebuilds.sort(key=attrgetter("time", "session", "thread"))
    name_of = _namer(by, digests)
    bills, unpriced_models = _bills(digests, prices, name_of)
    groups = [] if by == "cause" else _groups(bills, collapses, name_of)
    if by == "version":
        groups.sort(key=lambda group: version_order(group.name))
    elif by != "day":
        groups.sort(key=lambda group: weight(group.toll), reverse=True)
    usage = total(usage for bill in bills.values() for usage in bill.usages)
    damage = {path: each.damage for path, each in history.entries.items() if path in history.files}
    bill_usd = _sum_usd([cost for bill in bills.values() for cost in bill.costs_usd])
    causes = _causes(collapses, recommendation, bill_usd or 0)
    shown = {group.name for group in groups} | {group.costliest.session for group in causes}
    return Audit(
        requests=sum(bill.requests for bill in bills.values()),
        sessions=len({session for each in digests for session in each.sessions}),
        start=min((each.start for each in digests), default=None),
        end=max((each.end for each in digests), default=None),
        tokens=Tokens(usage.input, usage.cache_read, usage.cache_write, usage.output),
        hit_ratio=hit_ratio(usage),
        bill_usd=bill_usd,
        unpriced_models=sorted(unpriced_models),
        toll=loss_total(collapses),
        long_gaps=_long_gaps(digests, beats),
        beats=_count_beats(history, beats, scope) + sum(each.visible_beats for each in digests),
        transcripts=len(history.entries),
        deleted_transcripts=len(history.entries) - len(damage),
        skipped_lines=sum(each.skipped_lines for each in damage.values()),
        repaired_lines=sum(each.repaired_lines for each in damage.values()),
        damaged_transcripts=sorted(printable(p) for p, each in damage.items() if each != Damage()),
        places=list(map(printable, history.places)),
        warnings=list(map(printable, dict.fromkeys(history.warnings))),
        by=by,
        groups=groups,
        causes=causes,
        recommendation=recommendation,
        names={session: name for session, name in history.names.items() if session in shown},
        collapses=collapses,
        rebuilds=rebuilds,
    )


def session_groups(
    digests: list[Digest], collapses: list[Collapse], prices: PriceBook
) -> list[Group]:
    """The groups of an audit by session, from the collapses that another audit has found."""
    name_of = _namer("session", digests)
    groups = _groups(_bills(digests, prices, name_of)[0], collapses, name_of)
    return sorted(groups, key=lambda group: weight(group.toll), reverse=True)


def hit_ratio(usage: Usage) -> float | None:
    return round(usage.cache_read / usage.prompt_tokens, 6) if usage.prompt_tokens else None


def loss_total(collapses: list[Collapse]) -> LossTotal:
    costs = [each.cost_usd for each in collapses if each.cost_usd is not None]
    return LossTotal(
        len(collapses),
        sum(each.lost_tokens for each in collapses),
        _sum_usd(costs) if collapses else 0,
        len(collapses) - len(costs),
    )


def printable(path: str) -> str:
    """Replaces a path's undecodable bytes, because JSON must be valid Unicode."""
    return path.encode(errors="replace").decode()


def _sum_usd(costs: list[float]) -> float | None:
    return round(fsum(costs), 6) if costs else None


def weight(lost: LossTotal | Collapse) -> tuple[float, int]:
    """The sort key for collapses or their totals: cost first, then lost tokens."""
    return lost.cost_usd or 0, lost.lost_tokens


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> defaultdict[Key, list[Item]]:
    groups = defaultdict(list)
    for each in items:
        groups[key(each)].append(each)
    return groups


def _namer(by: str, digests: list[Digest]) -> _Namer:
    if by == "model":
        used = {(tally.provider, tally.model) for each in digests for tally in each.tallies}
        names = {model: PROVIDERS[seller].cache_name(model) for seller, model in used}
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
    return lambda project, each: project if by == "project" else ""


def _bills(
    digests: list[Digest], prices: PriceBook, name_of: _Namer
) -> tuple[dict[str, _Bill], set[str]]:
    bills: defaultdict[str, _Bill] = defaultdict(_Bill)
    unpriced_models = set()

    @cache
    def price_at(
        time: int, provider: str, model: str, tokens: int, fast: bool, us_only: bool
    ) -> Price | None:
        price = prices.price(
            model, provider=provider, prompt_tokens=tokens, at=time, fast=fast, us_only=us_only
        )
        if price is None:
            unpriced_models.add(model + " (fast)" * fast)
        return price

    for digest in digests:
        for tally in digest.tallies:
            bill = bills[name_of(digest.project, tally)]
            bill.requests += tally.requests
            bill.usages.append(tally.usage)
            if price := price_at(*_PRICE_KEY(tally)):
                bill.costs_usd.append(price.cost_usd(tally.usage))
    return bills, unpriced_models


def _groups(bills: dict[str, _Bill], collapses: list[Collapse], name_of: _Namer) -> list[Group]:
    members = grouped(collapses, lambda each: name_of(each.project, each))
    bills = {name: _Bill() for name in members} | bills
    return [
        Group(
            name,
            bill.requests,
            hit_ratio(total(bill.usages)),
            _sum_usd(bill.costs_usd),
            loss_total(members[name]),
        )
        for name, bill in sorted(bills.items())
    ]


def _causes(
    collapses: Iterable[Collapse], advice: Recommendation | None, bill_usd: float
) -> list[CauseGroup]:
    members = grouped(
        collapses,
        lambda each: (each.cause, next(iter(each.suspects), None), each.client, each.is_likely),
    )
    groups = []
    for (cause, suspect, client, _), group in members.items():
        toll = loss_total(group)
        has_no_fix = cause is Cause.UNEXPLAINED and suspect in _WITHOUT_FIX
        fix_usd = 0.0 if has_no_fix else toll.cost_usd or 0
        if cause is Cause.EXPIRED:  # most breaks are too long to bridge at a profit
            helps = advice and advice.client == client and advice.verdict is Verdict.CHANGE
            fix_usd = min(fix_usd, advice.share_of_bill * bill_usd if advice and helps else 0)
        groups.append(CauseGroup(cause, suspect, toll, max(group, key=weight), client, fix_usd))
    return sorted(groups, key=lambda group: (group.fix_usd, weight(group.toll)), reverse=True)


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
