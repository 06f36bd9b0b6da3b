"""Finds one session, and lists its requests by thread, with collapses, rebuilds and beats."""

import os
from math import inf
from operator import attrgetter, itemgetter
from pathlib import Path

from msgspec import Struct, field

from warmline.analysis.audit import LossTotal, grouped, hit_ratio, loss_total
from warmline.analysis.lookups import as_beats
from warmline.analysis.names import sessions_meant
from warmline.clients.claude_code.transcripts.client import SUFFIX
from warmline.core.collapse import Collapse, Shortfall
from warmline.core.request import MAIN, Request, Trigger, Usage
from warmline.core.thread import Beat
from warmline.core.timing import Time
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats, Rebuild, Series, rebuild_of
from warmline.history.digest import total
from warmline.history.reader import History, Scope
from warmline.providers.registry import PriceBook

MOST_NAMED = 5


class Point(Struct, frozen=True, gc=False):
    time: Time
    model: str
    trigger: Trigger
    usage: Usage
    gap_s: float | None
    ttl_s: int | None  # the cache's lifetime during the gap before this request
    collapse: Collapse | None
    rebuild: Rebuild | None


class ThreadLine(Struct, frozen=True):
    thread: str
    requests: list[Point]
    beats: list[Beat]


class Timeline(Struct, frozen=True):
    session: str
    project: str
    requests: int
    hit_ratio: float | None
    lost: LossTotal = field(name="toll")
    skipped_lines: int
    collapses: list[Collapse]
    threads: list[ThreadLine]
    name: str | None = None  # if the user gave it one
    client: str = ""
    earlier_requests: int = 0  # those that are left out


def paths_meant(typed: str) -> list[Path]:
    """The path that was typed in place of a session, if one was. A name may hold a slash too."""
    path = Path(os.path.expanduser(typed))
    if typed.endswith(SUFFIX) or os.path.isfile(path):
        return [path]
    if os.sep not in typed or not os.path.exists(path):
        return []
    return [Path(f"{path}{SUFFIX}") if os.path.isfile(f"{path}{SUFFIX}") else path]


def session_in(history: History, typed: str) -> str:
    """The session with this name or start of an id or, with neither, the latest eventful one."""
    digests = sorted((source.digest for source in history.sources()), key=attrgetter("end"))
    by_last_use = (session for each in reversed(digests) for session in reversed(each.sessions))
    sessions = list(dict.fromkeys(by_last_use))[::-1]  # the latest is last
    places = ", ".join(history.places)
    if not typed and not sessions:
        raise WarmlineError(
            f"There is no session in {places}. Give a transcript's path, or try --demo."
        )
    if not typed:
        eventful = [each for each in digests if each.shortfalls or each.long_gaps]
        return (eventful or digests)[-1].sessions[-1]
    names = {each: history.names[each] for each in sessions if each in history.names}
    found = sessions_meant(typed, sessions, names) or _in_files_called(typed.lower(), history)
    if len(found) > 1:
        some = ", ".join(sorted(found)[:MOST_NAMED]) + (", …" if len(found) > MOST_NAMED else "")
        raise WarmlineError(
            f"{len(found)} sessions start with {typed!r}: {some}. Give more of the id."
        )
    if not found and os.sep in typed:
        raise WarmlineError(f"{typed} does not exist, and no session has that name.")
    if not found:
        raise WarmlineError(
            f"No session's id starts with {typed!r} in {places}, and none has that name. "
            "`warmline audit --by session` lists them."
        )
    return found[0]


def _in_files_called(start: str, history: History) -> list[str]:
    """Claude Code names a file after its session, but a resumed one's rows can keep the old id."""
    paths = {path for path in history.entries if os.path.basename(path).startswith(start)}
    found = {each.digest.sessions[-1] for each in history.sources() if each.path in paths}
    if paths and not found:
        raise WarmlineError(" ".join(history.warnings) or f"{min(paths)} holds no request yet.")
    return list(found)


def timeline(
    history: History,
    session: str,
    prices: PriceBook,
    sent: list[Beat],
    scope: Scope | None = None,
    enough: float = inf,
) -> Timeline:
    """If no session is named, the whole history is treated as one session.

    With a scope, the timeline holds only the requests and beats in it. Once it has `enough`
    requests, as a program's label soon may, older transcripts are only counted.
    """
    points: dict[str, list[tuple[float, Point]]] = {}
    usages: list[Usage] = []
    latest, skipped_lines, beats = None, {}, as_beats(sent)
    sources = [s for s in history.sources() if not session or session in s.digest.sessions]
    held = earlier_requests = 0
    for source in sorted(sources, key=lambda each: -each.digest.end) if enough < inf else ():
        requests = sum(t.requests for t in source.digest.tallies if session in ("", t.session))
        if held >= enough:
            sources.remove(source)
            earlier_requests += requests
        held += requests
    for source in sources:
        series, indexes = history.select(source)
        indexes = [index for index in indexes if session in ("", series.requests[index].session)]
        if scope:
            found = series.requests
            indexes = [n for n in indexes if scope.covers(found[n].project, found[n].start)]
        order, shortfalls = _sort_times(series), dict(series.shortfalls(indexes))
        for index in indexes:
            request = series.requests[index]
            point = _point(request, series, shortfalls.get(index), prices, beats)
            points.setdefault(request.thread, []).append((order[index], point))
            usages += (each.usage for each in request.billed_passes)
        if indexes and latest is None:
            latest = series.requests[indexes[-1]]
        skipped_lines[source.path] = history.entries[source.path].damage.skipped_lines
    if latest is None:
        raise WarmlineError(
            " ".join(history.warnings)
            or f"{history.places[0]} holds no request of its own to show."
        )
    session = session or latest.session
    threads, by_thread = [], grouped(sent, attrgetter("session", "thread"))
    for thread, line in points.items():
        in_order = [point for _, point in sorted(line, key=itemgetter(0))]
        start, end = (in_order[0].time, scope.until) if scope else (0, inf)
        own = by_thread.get((session, thread), [])
        threads.append(ThreadLine(thread, in_order, [b for b in own if start <= b.time < end]))
    threads.sort(key=lambda line: (line.thread != MAIN, line.requests[0].time))
    everything = [point for line in threads for point in line.requests]
    collapses = [
        point.collapse for point in sorted(everything, key=attrgetter("time")) if point.collapse
    ]
    return Timeline(
        session,
        latest.project,
        len(everything),
        hit_ratio(total(usages)),
        loss_total(collapses),
        sum(skipped_lines.values()),
        collapses,
        threads,
        history.names.get(session),
        latest.client,
        earlier_requests,
    )


def _sort_times(series: Series) -> list[float]:
    """Sort keys that keep each request after its predecessor, even if the clock was set back."""
    times: list[float] = []
    for index, request in enumerate(series.requests):
        previous = index if request.previous is None else request.previous
        times.append(max(request.start, times[previous]) if previous < index else request.start)
    return times


def _point(
    request: Request, series: Series, shortfall: Shortfall | None, prices: PriceBook, beats: Beats
) -> Point:
    previous = None if request.previous is None else series.requests[request.previous]
    return Point(
        request.start,
        request.model,
        request.trigger,
        request.usage,
        round(request.start - previous.start, 3) if previous else None,
        previous.ttl_s if previous else None,
        beats.collapse_of(shortfall, prices) if shortfall else None,
        rebuild_of(request, prices) if request.is_rebuild else None,
    )
