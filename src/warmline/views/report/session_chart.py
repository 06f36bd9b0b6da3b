"""Charts a session's context, with a bar for each request and for each break's beats.

Collapses and beats are bars and not markers, so nothing covers anything else at any width.
"""

from bisect import bisect
from collections.abc import Iterator
from heapq import nlargest
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from warmline.analysis.audit import grouped, weight
from warmline.analysis.timeline import Point, ThreadLine, Timeline
from warmline.core.collapse import Cause, Collapse
from warmline.core.request import MAIN
from warmline.core.thread import Beat, BeatOutcome
from warmline.core.timing import DAY_S
from warmline.views.report.figures import Bar, Chart, Series, Spot, View, agent_name
from warmline.views.terminal import local_time
from warmline.wording.collapses import cause_name
from warmline.wording.quantities import count, dollars, duration, short_id

MOST_LISTED = 5
# These bound the page's size. The costliest collapses are kept, so every listed one has its bar.
MOST_SUBAGENTS = 8
MOST_COLLAPSES = 40
MOST_BEATEN_BREAKS = 20
MOST_OTHER_REQUESTS = 80

READ = Series("read from cache", "read")
NEW = Series("new", "written")
BEAT = Series("kept warm by a beat", "warm")
LOST_BEAT = Series("a beat with no confirmed hit", "ink")
PAID_AGAIN = {cause: Series(cause_name(cause), cause) for cause in Cause}


class SessionChart(NamedTuple):
    timeline: Timeline
    chart: Chart
    listed: list[tuple[Collapse, Spot]]  # the costliest comes first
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
    series = [s for s in (READ, NEW, *PAID_AGAIN.values(), BEAT, LOST_BEAT) if s in used]
    spots = {
        step.collapse: Spot(view, bar)
        for view, some in enumerate(steps)
        for bar, step in enumerate(some)
    }
    kind = "Conversation" if timeline.client == "api" else "Subagent"
    views = [_view(line, some, series, kind) for line, some in zip(lines, steps, strict=True)]
    listed = [(each, spots[each]) for each in costliest[:MOST_LISTED]]
    worst = listed[0] if listed else None
    if worst:
        views[worst[1].view] = replace(views[worst[1].view], marked=worst[1].bar)
    return SessionChart(
        timeline,
        Chart(
            title=f"{agent_name(timeline.client)}'s context, request by request",
            unit="tokens",
            series=series,
            views=views,
            first_view=worst[1].view if worst else 0,
            peak=worst and (f"Worst collapse: {local_time(worst[0].time)}", worst[1]),
        ),
        listed,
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
    kept, points = set(costliest[:MOST_COLLAPSES]), line.requests
    sample = range(len(points) - 1, -1, -ceil(len(points) / MOST_OTHER_REQUESTS))
    return {*sample, *(n for n, point in enumerate(points) if point.collapse in kept)}


def _steps(line: ThreadLine, drawn: set[int]) -> Iterator[_Step]:
    points = line.requests
    times = [point.time for point in points]
    after: dict[int, list[Beat]] = {}  # by the position of the request that the beats followed
    for beat in line.beats:
        after.setdefault(max(0, bisect(times, beat.time) - 1), []).append(beat)
    beaten = set(nlargest(MOST_BEATEN_BREAKS, after, key=lambda number: len(after[number])))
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
        note = f"Still warm after a break of {duration(point.gap_s)}"
    return _Step(point.time, f"{local_time(point.time)}, {position}", tokens, note, collapse)


def _beat_step(beats: list[Beat]) -> _Step:
    last = beats[-1]
    series = BEAT if last.outcome is BeatOutcome.HIT else LOST_BEAT
    title = f"{count(len(beats), 'beat')} up to {local_time(last.time)}"
    costs = [beat.cost_usd for beat in beats if beat.cost_usd is not None]
    note = f"Cost {dollars(sum(costs))}" if costs else ""
    return _Step(last.time, title, {series: last.expected_tokens}, note)


def _view(line: ThreadLine, steps: list[_Step], series: list[Series], kind: str) -> View:
    subagent = short_id(line.thread).removeprefix("subagent ")  # a hidden name has the word already
    clock = "%H:%M" if steps[-1].time - steps[0].time < DAY_S else "%b %d %H:%M"
    return View(
        "Main conversation" if line.thread == MAIN else f"{kind} {subagent}",
        [
            Bar(
                local_time(at, clock),
                title,
                [tokens.get(each, 0) for each in series],
                note,
                is_target=not tokens.keys() <= {READ, NEW},
            )
            for at, title, tokens, note, _ in steps
        ],
    )
