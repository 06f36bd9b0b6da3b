"""Collects the HTML report's data from the index and the ledger, and anonymises it if asked.

Whole transcripts are unpacked only for the few sessions that get a chart.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from enum import Enum
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from warmline.analysis.actions import Action, ranked_actions
from warmline.analysis.audit import (
    Audit,
    Group,
    Key,
    LossTotal,
    Waste,
    audit,
    grouped,
    kinds_of_waste,
    loss_total,
    session_groups,
    weight,
)
from warmline.analysis.lookups import as_beats, read_limit_units, read_whole_beats
from warmline.analysis.realised import Periods, Realised, Unit, realised
from warmline.analysis.recommendation import recommend
from warmline.analysis.setups import Recommendation
from warmline.analysis.timeline import Timeline, timeline
from warmline.clients.claude_code.doctor.rules import RULES, findings
from warmline.clients.claude_code.doctor.week import Week
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.collapse import Cause, Collapse, LeakKind
from warmline.core.request import MAIN
from warmline.core.timing import Time
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats, Loss
from warmline.history.digest import Digest
from warmline.history.reader import History, Scope
from warmline.providers.registry import PROVIDERS, rules_of
from warmline.store.database import reading
from warmline.store.settings import Settings

# A digest lists only the gaps over `QUIET_S`, so the first edge cannot be below that.
GAP_EDGES_S = (300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600)
COSTLIEST_SESSIONS = 6
MOST_BEATEN_SESSIONS = 2

_CAUSE, _CLIENT, _PROJECT, _SESSION = map(attrgetter, ("cause", "client", "project", "session"))

_OWN_WORDS = {
    "baseline_ttl",
    "bill_parts",
    "by",
    "cause_title",
    "caveat",
    "client",
    "fix",
    "latest_ttl",
    "longest_ttl",
    "own_ttl",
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
    "projects": "project",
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


ByCause = dict[Cause | LeakKind, LossTotal]


class Period(Struct, frozen=True):
    start: Time
    causes: ByCause
    clients: dict[str, LossTotal]
    session: str  # the one that wasted most in the period


class GapBand(Struct, frozen=True):
    """The gaps of about one length, and the collapses of the requests that ended them."""

    over_s: float
    up_to_s: float | None
    gaps: int
    lost: LossTotal = field(name="toll")
    causes: ByCause


class Total(Struct, frozen=True, gc=False):
    """The figures that a session, a project and a client each have."""

    requests: int
    hit_ratio: float | None
    bill_usd: float | None
    lost: LossTotal = field(name="toll")  # of all its waste


class SessionTotal(Total, frozen=True, kw_only=True):
    session: str
    given_name: str  # by the user; empty if none
    client: str
    project: str  # in which it began
    projects: list[str]
    start: Time  # of the quarter hour that holds its first request
    days: list[date]  # on which it made a request
    cause: Cause | LeakKind | None  # of its costliest kind of waste
    cause_title: str | None


class ProjectTotal(Total, frozen=True, kw_only=True):
    project: str
    clients: list[str]
    leading: Waste | None  # its costliest kind of waste


class ClientTotal(Total, frozen=True, kw_only=True):
    client: str
    causes: ByCause
    project: str | None  # in which it wasted most
    # These two are of its latest session whose provider promises a lifetime.
    ttl_s: int | None
    model: str | None
    lifetimes_s: list[int]  # all that its providers promise
    gaps: list[GapBand]


class Report(Struct, frozen=True, kw_only=True):
    time: Time
    project: str
    is_demo: bool
    is_narrowed: bool  # by a period or a project
    hides_names: bool = False
    audit: Audit  # by project, and without its collapses, rebuilds and names
    recommendation: Recommendation | None
    lost: LossTotal = field(name="toll")  # of all the waste
    causes: ByCause
    unit: Unit
    waste: list[Period]  # those that had any
    # In these three, the one that wasted most comes first.
    agents: list[ClientTotal]
    projects: list[ProjectTotal]
    sessions: list[SessionTotal]
    timelines: list[Timeline]  # of the sessions that get a chart
    actions: list[Action]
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
    sent = read_whole_beats(now, history.warnings, since=scope.since)
    beats = as_beats(sent)
    digests = list(history.digests(scope.since, scope.until, scope.project))
    # A page with no requests shows no advice, so none is worked out.
    advice = recommend(history, settings, now, is_own=not is_demo) if digests else None
    found = audit(history, settings.prices, beats, scope, "project")
    # With the reader's settings, a step that they have already taken is left out.
    in_force = ClientSettings(None) if is_own and not is_demo else None
    losses, week = found.losses, Week(history, settings.prices, beats, scope)
    by_session = session_groups(digests, losses, settings.prices)
    sessions = _session_totals(by_session, digests, losses, history.names)
    periods = Periods(found.start or now, found.end or now)
    only, booked, rates = None if is_own else {each.session for each in sessions}, None, None
    with suppress(WarmlineError, OSError), reading() as db:  # reading the beats has warned already
        booked = realised(db, now, scope, only)
        rates = read_limit_units(db, now).percent_per_usd if is_own else None
    return Report(
        time=now,
        project=scope.project,
        is_demo=is_demo,
        is_narrowed=scope != Scope(),
        audit=replace(found, collapses=[], leaks=[], names={}),
        recommendation=advice,
        lost=loss_total(losses),
        causes=_totals_by(losses, _CAUSE),
        unit=periods.unit,
        waste=[
            Period(
                periods.starts[index],
                _totals_by(some, _CAUSE),
                _totals_by(some, _CLIENT),
                _costliest(some, _SESSION),
            )
            for index, some in sorted(periods.group(losses, attrgetter("time")).items())
        ],
        agents=[_client_total(group, digests, losses) for group in found.clients],
        projects=_project_totals(found.groups, digests, losses),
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
            for session in _sessions_to_chart([s for s in sessions if s.requests], beats)
        ],
        realised=booked,
        actions=ranked_actions(week, findings(week, None, in_force), advice, found, scope),
        percent_per_usd=rates,
    )


def _totals_by(losses: Sequence[Loss], key: Callable[[Loss], Key]) -> dict[Key, LossTotal]:
    """The costliest comes first."""
    totals = [(name, loss_total(some)) for name, some in grouped(losses, key).items()]
    return dict(sorted(totals, key=lambda pair: weight(pair[1]), reverse=True))


def _costliest(losses: Sequence[Loss], key: Callable[[Loss], Key]) -> Key:
    return next(iter(_totals_by(losses, key)))


def _figures(group: Group, losses: list[Loss]) -> tuple[int, float | None, float | None, LossTotal]:
    return group.requests, group.hit_ratio, group.bill_usd, loss_total(losses)


def _session_totals(
    groups: list[Group], digests: list[Digest], losses: list[Loss], names: dict[str, str]
) -> list[SessionTotal]:
    visits: defaultdict[str, list[tuple[float, bool, str, str]]] = defaultdict(list)
    for digest in digests:
        for tally in digest.tallies:
            visit = (tally.time, digest.is_subagent, digest.project, tally.client)
            visits[tally.session].append(visit)
    by_session, totals = grouped(losses, _SESSION), []
    for group in groups:
        own = by_session[group.name]
        # An old ledger has collapses of API requests that no log holds.
        seen = visits[group.name] or [(each.time, False, each.project, each.client) for each in own]
        start, _, project, client = min(seen)
        times, _, projects, _ = zip(*seen, strict=True)
        leading = kinds_of_waste(own)
        totals.append(
            SessionTotal(
                *_figures(group, own),
                session=group.name,
                given_name=names.get(group.name, ""),
                client=client,
                project=project,
                projects=sorted(set(projects)),
                start=start,
                days=sorted(set(map(date.fromtimestamp, times))),
                cause=leading[0].cause if leading else None,
                cause_title=leading[0].title if leading else None,
            )
        )
    return totals


def _project_totals(
    groups: list[Group], digests: list[Digest], losses: list[Loss]
) -> list[ProjectTotal]:
    work, lost = grouped(digests, _PROJECT), grouped(losses, _PROJECT)
    return [
        ProjectTotal(
            *_figures(group, lost[group.name]),
            project=group.name,
            clients=sorted(set(map(_CLIENT, work[group.name]))),
            leading=next(iter(kinds_of_waste(lost[group.name])), None),
        )
        for group in groups
    ]


def _client_total(group: Group, all_digests: list[Digest], all_losses: list[Loss]) -> ClientTotal:
    digests = [each for each in all_digests if each.client == group.name]
    losses = [each for each in all_losses if each.client == group.name]
    providers = {tally.provider for digest in digests for tally in digest.tallies}
    promises = [rules for name in providers if (rules := PROVIDERS[name].rules).is_lifetime_certain]
    latest_first = sorted(digests, key=lambda each: (each.is_subagent, -each.end))
    ends = (before for each in latest_first if promises for before, _ in each.pauses()[-1:])
    last = next((each for each in ends if each.ttl_s and rules_of(each).is_lifetime_certain), None)
    return ClientTotal(
        *_figures(group, losses),
        client=group.name,
        causes=_totals_by(losses, _CAUSE),
        project=_costliest(losses, _PROJECT) if losses else None,
        ttl_s=last.ttl_s if last else None,
        model=last.model if last else None,
        lifetimes_s=sorted({ttl_s for rules in promises for ttl_s in rules.lifetimes_s}),
        gaps=_gap_bands(digests, [each for each in losses if isinstance(each, Collapse)]),
    )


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
        GapBand(*edge, counts[band], loss_total(by_band[band]), _totals_by(by_band[band], _CAUSE))
        for band, edge in enumerate(edges)
    ]


def _sessions_to_chart(sessions: list[SessionTotal], beats: Beats) -> list[str]:
    """Picks the costliest sessions, each client's, and the most beaten, or else the latest."""
    collapsed = [each for each in sessions if each.lost.collapses]
    worst = collapsed[:COSTLIEST_SESSIONS] + [
        own[0] for own in grouped(collapsed, _CLIENT).values()
    ]
    costliest = list(map(_SESSION, worst))
    known = {each.session for each in sessions}
    lines = sorted(beats.by_thread, key=lambda line: -len(beats.by_thread[line]))
    beaten = [session for session, _ in lines if session in known][:MOST_BEATEN_SESSIONS]
    latest = [each.session for each in sorted(sessions, key=attrgetter("start"))[-1:]]
    return list(dict.fromkeys(costliest + beaten)) or latest


def anonymous(result: Report) -> Report:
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
            case None | int() | float() | date() | Enum():
                return value
            case _ if field == "clients":  # these are keyed or named by warmline's own words
                return value
            case str():
                return alias(field, value)
            case Action() if value.snippet in _OWN_SNIPPETS and not value.is_fixable:
                return replace(value, evidence="")
            case Struct():
                return replace(value, **{k: scrub(k, item) for k, item in asdict(value).items()})
            case dict():
                return {scrub(field, key): scrub(field, item) for key, item in value.items()}
            case _:
                return type(value)(scrub(field, item) for item in value)

    scrubbed: Report = scrub("", result)
    return replace(scrubbed, hides_names=True)
