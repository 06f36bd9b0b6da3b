"""Collects the HTML report's data from the index and the ledger, and anonymises it if asked.

Whole transcripts are unpacked only for the few sessions that get a chart.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from warmline.analysis.audit import (
    Audit,
    Group,
    Key,
    LossTotal,
    audit,
    grouped,
    loss_total,
    session_groups,
    weight,
)
from warmline.analysis.lookups import read_limit_units, read_whole_beats
from warmline.analysis.periods import Periods, Unit
from warmline.analysis.realised import Realised, realised
from warmline.analysis.recommendation import recommend
from warmline.analysis.setups import Recommendation
from warmline.analysis.timeline import Timeline, timeline
from warmline.clients.claude_code.doctor.rules import RULES, Finding, findings
from warmline.clients.claude_code.doctor.week import Week
from warmline.core.collapse import Cause, Collapse
from warmline.core.request import MAIN
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats
from warmline.history.digest import Digest
from warmline.history.reader import History, Scope
from warmline.providers.registry import PROVIDERS
from warmline.store import ledger
from warmline.store.database import reading
from warmline.store.settings import Settings

# A digest lists only the gaps over `QUIET_S`, so the first edge cannot be below that.
GAP_EDGES_S = (300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600)
COSTLIEST_SESSIONS = 6
MOST_BEATEN_SESSIONS = 2

Result = TypeVar("Result", bound=Struct)

_OWN_WORDS = {
    "baseline_ttl",
    "by",
    "client",
    "fix",
    "latest_ttl",
    "longest_ttl",
    "overriding_variable",
    "percent_per_usd",
    "reason",
    "rule",
    "title",
    "ttl",
}
_OWN_SNIPPETS = {rule.snippet for rule in RULES}
# A name keeps its number throughout, so that the parts of a report still refer to each other.
_NUMBERED = {
    "project": "project",
    "name": "project",
    "session": "session",
    "thread": "subagent",
    "model": "model",
    "unpriced_models": "model",
}
# A gateway's or a cloud's name for a model can hold a team's name or an account's number.
_PUBLIC_MODEL = re.compile(
    r"claude(-\d+)*-(opus|sonnet|haiku|fable|mythos)(-\d+)*|gpt-[\d.]+(-(codex|mini|sol|terra|astra|luna))*"
)


class Waste(Struct, frozen=True):
    start: float
    causes: dict[Cause, LossTotal]
    session: str  # the one that wasted most in the period


class GapBand(Struct, frozen=True):
    """The gaps of about one length, and the collapses of the requests that ended them."""

    over_s: float
    up_to_s: float | None
    gaps: int
    toll: LossTotal
    causes: dict[Cause, LossTotal]


class SessionTotal(Struct, frozen=True, gc=False):
    session: str
    given_name: str  # by the user; empty if none
    project: str
    start: float  # of the quarter hour that holds its first request
    requests: int
    hit_ratio: float | None
    bill_usd: float | None
    toll: LossTotal
    cause: Cause | None  # the costliest
    client: str


class Report(Struct, frozen=True, kw_only=True):
    time: float
    project: str
    is_demo: bool
    is_narrowed: bool  # by a period or a project
    hides_names: bool = False
    audit: Audit  # by project, and without its collapses, rebuilds and names
    recommendation: Recommendation | None
    causes: dict[Cause, LossTotal]
    unit: Unit
    waste: list[Waste]  # of the periods that had any
    gaps: list[GapBand]
    lifetimes_s: list[int]  # the cache lifetimes that the history's providers promise
    sessions: list[SessionTotal]  # all of them, the one that wasted most first
    timelines: list[Timeline]  # of the sessions that get a chart
    findings: list[Finding]
    realised: Realised | None
    percent_per_usd: dict[str, float] | None  # of each limit of the user's own subscription


def report(
    history: History,
    settings: Settings,
    scope: Scope,
    now: float,
    *,
    is_demo: bool = False,
    is_own: bool = True,
) -> Report:
    """With `is_own`, all the ledger's beats count; otherwise only those of `history`'s sessions."""
    beaten_gaps, ttl_gains, rates = [], [], None
    sent = read_whole_beats(now, history.warnings, since=scope.since)
    # That has already warned about a ledger that cannot be read.
    with suppress(WarmlineError, OSError), reading() as db:
        beaten_gaps = ledger.gaps(db, now, scope.since)
        ttl_gains = ledger.ttl_gains(db, scope.since)
        rates = read_limit_units(db, now).percent_per_usd if is_own else None
    beats = Beats(sent)
    digests = list(history.digests(scope.since, scope.until, scope.project))
    # A page with no requests shows no advice, so none is worked out.
    advice = recommend(history, settings, now, is_own=not is_demo) if digests else None
    found = audit(history, settings.prices, beats, scope, "project")
    by_session = session_groups(digests, found.losses, settings.prices)
    sessions = _session_totals(by_session, digests, found.collapses, history.names)
    periods = Periods(found.start or now, found.end or now)
    by_period = periods.group(found.collapses, attrgetter("time"))
    rules = [PROVIDERS[name].rules for name in {t.provider for d in digests for t in d.tallies}]
    only = None if is_own else {each.session for each in sessions}
    return Report(
        time=now,
        project=scope.project,
        is_demo=is_demo,
        is_narrowed=scope != Scope(),
        audit=replace(found, collapses=[], leaks=[], names={}),
        recommendation=advice,
        causes=_by_cause(found.collapses),
        unit=periods.unit,
        waste=[
            Waste(periods.starts[index], _by_cause(some), _costliest(some, attrgetter("session")))
            for index, some in by_period.items()
        ],
        gaps=_gap_bands(digests, found.collapses),
        lifetimes_s=sorted(
            {s for each in rules if each.is_lifetime_certain for s in each.lifetimes_s}
        ),
        sessions=sessions,
        timelines=[
            # Beats from before the period can explain its first request.
            timeline(
                history,
                session,
                settings.prices,
                read_whole_beats(now, [], session),
                None if scope == Scope() else scope,
            )
            for session in _sessions_to_chart(sessions, beats)
        ],
        findings=findings(Week(history, settings.prices, beats, scope), None, None),
        realised=realised(sent, beaten_gaps, ttl_gains, scope, only),
        percent_per_usd=rates,
    )


def _by_cause(collapses: Iterable[Collapse]) -> dict[Cause, LossTotal]:
    groups = grouped(collapses, attrgetter("cause"))
    return {cause: loss_total(groups[cause]) for cause in sorted(groups)}


def _costliest(collapses: list[Collapse], key: Callable[[Collapse], Key]) -> Key:
    groups = grouped(collapses, key)
    return max(groups, key=lambda name: weight(loss_total(groups[name])))


def _session_totals(
    groups: list[Group], digests: list[Digest], collapses: list[Collapse], names: dict[str, str]
) -> list[SessionTotal]:
    openings: dict[str, tuple[float, bool, str, str]] = {}
    for digest in digests:
        for tally in digest.tallies:
            opening = (tally.time, digest.is_subagent, digest.project, tally.client)
            openings[tally.session] = min(opening, openings.get(tally.session, opening))
    by_session = grouped(collapses, attrgetter("session"))
    totals = []
    for group in groups:
        start, _, project, client = openings[group.name]
        own = by_session.get(group.name)
        totals.append(
            SessionTotal(
                group.name,
                names.get(group.name, ""),
                project,
                start,
                group.requests,
                group.hit_ratio,
                group.bill_usd,
                group.toll,
                _costliest(own, attrgetter("cause")) if own else None,
                client,
            )
        )
    return totals


def _gap_bands(digests: list[Digest], collapses: list[Collapse]) -> list[GapBand]:
    """Counts gaps by length. A collapse uses its `gap_s`, which a beat sent as a turn shortens."""
    collapsed = {(each.session, each.thread, each.time) for each in collapses}
    by_band = grouped(collapses, lambda each: bisect_left(GAP_EDGES_S, each.gap_s))
    counts = [len(by_band[band]) for band in range(len(GAP_EDGES_S) + 1)]
    all_gaps = 0
    for digest in digests:
        all_gaps += sum(tally.requests for tally in digest.tallies) - digest.visible_beats
        all_gaps -= sum(request.previous is None for request in digest.rebuilds())
        for before, after in digest.pauses():
            if after and (after.session, after.thread, after.start) not in collapsed:
                counts[bisect_left(GAP_EDGES_S, after.start - before.start)] += 1
    counts[0] = max(counts[0], all_gaps - sum(counts[1:]))
    edges = zip((0, *GAP_EDGES_S), (*GAP_EDGES_S, None), strict=True)
    return [
        GapBand(over_s, up_to_s, counts[band], loss_total(by_band[band]), _by_cause(by_band[band]))
        for band, (over_s, up_to_s) in enumerate(edges)
    ]


def _sessions_to_chart(sessions: list[SessionTotal], beats: Beats) -> list[str]:
    """Picks the sessions with the costliest collapses and the most beats, or else the latest."""
    costliest = [each.session for each in sessions[:COSTLIEST_SESSIONS] if each.toll.collapses]
    known = {each.session for each in sessions}
    lines = sorted(beats.by_thread, key=lambda line: -len(beats.by_thread[line]))
    beaten = [session for session, _ in lines if session in known][:MOST_BEATEN_SESSIONS]
    latest = [each.session for each in sorted(sessions, key=attrgetter("start"))[-1:]]
    return list(dict.fromkeys(costliest + beaten)) or latest


def anonymous(result: Result) -> Result:
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def alias(field: str, text: str) -> str:
        kind = _NUMBERED.get(field)
        if field in _OWN_WORDS or (field, text) == ("thread", MAIN):
            return text
        if kind == "model" and _PUBLIC_MODEL.fullmatch(text):
            return text
        if kind is None or not text:
            return ""
        return f"{kind} {numbers[kind].setdefault(text, len(numbers[kind]) + 1)}"

    def scrub(field: str, value: Any) -> Any:
        match value:
            case None | int() | float() | Enum():
                return value
            case str():
                return alias(field, value)
            case Finding() if value.snippet in _OWN_SNIPPETS:
                return replace(value, evidence="")
            case Struct():
                return replace(value, **{k: scrub(k, item) for k, item in asdict(value).items()})
            case dict():
                return {scrub(field, key): scrub(field, item) for key, item in value.items()}
            case _:
                return type(value)(scrub(field, item) for item in value)

    scrubbed: Result = scrub("", result)
    return scrubbed
