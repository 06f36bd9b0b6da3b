"""Charts a session's context, with a bar for each request and for each pause's beats.

Collapses and beats are bars and not markers, so nothing covers anything else at any width.
"""

from collections.abc import Iterator
from heapq import nlargest
from math import ceil, inf
from typing import NamedTuple

from warmline.analysis.audit import grouped, weight
from warmline.analysis.timeline import Point, ThreadLine, Timeline
from warmline.core.collapse import Cause
from warmline.core.request import MAIN
from warmline.core.thread import Beat, BeatOutcome
from warmline.history.collapses import Beats, Collapse
from warmline.views.advice import cause_name
from warmline.views.report.chart import Bar, Chart, Series, Spot, View
from warmline.views.terminal import local_time
from warmline.wording.quantities import count, dollars, duration, short_id

MOST_LISTED = 5
# These bound the page's size. The costliest collapses are kept, so every listed one has its bar.
MOST_SUBAGENTS = 8
MOST_COLLAPSES = 40
MOST_BEATEN_PAUSES = 20
MOST_OTHER_REQUESTS = 80

READ = Series("read from cache", "read")
NEW = Series("new", "written")
BEAT = Series("kept warm by a beat", "warm")
LOST_BEAT = Series("a beat that did not find the cache", "loss")
PAID_AGAIN = {cause: Series(f"paid again: {cause_name(cause)}", cause) for cause in Cause}


class SessionChart(NamedTuple):
    timeline: Timeline
    chart: Chart
    listed: list[tuple[Collapse, Spot]]
    beats: int
    is_thinned: bool  # some requests have no bar


class _Step(NamedTuple):
    time: float
    title: str
    tokens: dict[Series, int]
    note: str = ""
    collapse: Collapse | None = None


def session_chart(timeline: Timeline) -> SessionChart:
    costliest = sorted(timeline.collapses, key=weight, reverse=True)
    lines = _lines(timeline, costliest)
    by_thread = grouped(costliest, lambda each: each.thread)
    drawn = [_drawn(line, by_thread[line.thread]) for line in lines]
    steps = [list(_steps(line, numbers)) for line, numbers in zip(lines, drawn, strict=True)]
    used = {series for some in steps for step in some for series in step.tokens}
    series = [s for s in (READ, *PAID_AGAIN.values(), NEW, BEAT, LOST_BEAT) if s in used]
    spots = {
        id(step.collapse): Spot(view, bar)
        for view, some in enumerate(steps)
        for bar, step in enumerate(some)
    }
    views = [
        View(_name(line), [_bar(step, series) for step in some])
        for line, some in zip(lines, steps, strict=True)
    ]
    listed = [(each, spots[id(each)]) for each in costliest[:MOST_LISTED]]
    return SessionChart(
        timeline,
        Chart(
            title="Context size, request by request",
            unit="tokens",
            series=series,
            views=views,
            first_view=listed[0][1].view if listed else 0,
        ),
        sorted(listed, key=lambda pair: pair[0].time),
        sum(len(line.beats) for line in timeline.threads),
        sum(map(len, drawn)) < timeline.requests,
    )


def _lines(timeline: Timeline, costliest: list[Collapse]) -> list[ThreadLine]:
    """The first conversation, and the subagents that had a collapse or a beat."""
    first, *others = timeline.threads
    names = [each.thread for each in costliest] + [line.thread for line in others if line.beats]
    wanted = [name for name in dict.fromkeys(names) if name != first.thread][:MOST_SUBAGENTS]
    return [first, *(line for line in others if line.thread in wanted)]


def _drawn(line: ThreadLine, costliest: list[Collapse]) -> set[int]:
    """The positions of the costliest collapses, and of an even sample of the other requests."""
    kept, points = set(map(id, costliest[:MOST_COLLAPSES])), line.requests
    sample = range(len(points) - 1, -1, -ceil(len(points) / MOST_OTHER_REQUESTS))
    return {*sample, *(n for n, point in enumerate(points) if id(point.collapse) in kept)}


def _steps(line: ThreadLine, drawn: set[int]) -> Iterator[_Step]:
    points, beats = line.requests, Beats(line.beats)
    ends = [*(point.time for point in points[1:]), inf]
    after = {
        number: some
        for session, thread in beats.by_thread
        for number, (point, end) in enumerate(zip(points, ends, strict=True))
        if (some := beats.between(session, thread, point.time, end))
    }
    beaten = set(nlargest(MOST_BEATEN_PAUSES, after, key=lambda number: len(after[number])))
    for number in sorted(drawn | beaten):
        yield _request_step(points[number], f"request {number + 1:,} of {len(points):,}")
        if number in beaten:
            yield _beat_step(after[number])


def _request_step(point: Point, position: str) -> _Step:
    usage, collapse = point.usage, point.collapse
    unread = usage.prompt_tokens - usage.cache_read
    tokens, note = {READ: usage.cache_read, NEW: unread}, ""
    if collapse:
        lost = min(unread, collapse.lost_tokens)
        tokens |= {PAID_AGAIN[collapse.cause]: lost, NEW: unread - lost}
        note = ": ".join(filter(None, [f"Cost {dollars(collapse.cost_usd)}", collapse.evidence]))
    elif point.rebuild and point.rebuild.reason == "compaction":
        note = "After a compaction"
    elif point.gap_s and point.ttl_s and point.gap_s > point.ttl_s:
        note = f"Still warm after a pause of {duration(point.gap_s)}"
    return _Step(point.time, f"{local_time(point.time)}, {position}", tokens, note, collapse)


def _beat_step(beats: list[Beat]) -> _Step:
    last = beats[-1]
    series = BEAT if last.outcome is BeatOutcome.HIT else LOST_BEAT
    title = f"{count(len(beats), 'beat')} up to {local_time(last.time)}"
    costs = [beat.cost_usd for beat in beats if beat.cost_usd is not None]
    note = f"Cost {dollars(sum(costs))}" if costs else ""
    return _Step(last.time, title, {series: last.expected_tokens}, note)


def _bar(step: _Step, series: list[Series]) -> Bar:
    values: list[float] = [step.tokens.get(each, 0) for each in series]
    return Bar(local_time(step.time, "%H:%M"), step.title, values, step.note)


def _name(line: ThreadLine) -> str:
    if line.thread == MAIN:
        return "Main conversation"
    return f"Subagent {short_id(line.thread).removeprefix('subagent ')}"
