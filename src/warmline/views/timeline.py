"""Draws a session's requests as bars, with its gaps, beats and collapses between them."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

from msgspec.structs import replace
from rich.console import Group, RenderableType, group
from rich.padding import Padding
from rich.text import Text

from warmline.analysis.timeline import Point, ThreadLine, Timeline
from warmline.core.request import MAIN
from warmline.core.thread import Beat, BeatOutcome
from warmline.views.terminal import WidthDependent, local_time, plain
from warmline.wording.collapses import cause_name
from warmline.wording.quantities import count, dollars, duration, short_id, tokens

INDENT = 10
LEAST_BAR_CELLS, MOST_BAR_CELLS = 8, 64
FIGURES_CELLS = len(" 111k + 2.6k")
FOLDED_CELLS = len("  after 1,000 more")
READ, WRITTEN, UNCACHED = "█", "▒", "·"
# Quiet requests are thinned to about this many, which still draws the context's growth.
QUIET_ROWS = 16
# A program's label can name thousands of conversations, and one of them can go on for as long.
MOST_THREADS, MOST_POINTS = 20, 500
# A gap is drawn if it is longer than both this time and this share of its cache's lifetime.
NOTABLE_GAP_S, NOTABLE_TTL_SHARE = 300, 0.5


def render_timeline(timeline: Timeline, show_all: bool) -> RenderableType:
    lost = timeline.lost
    cost = f" cost {dollars(lost.cost_usd)} at API prices" if lost.cost_usd else ""
    title = f"{timeline.name} ({short_id(timeline.session)})" if timeline.name else timeline.session
    parts: list[RenderableType] = [
        Text.assemble(plain(title, "bold"), "  ", plain(timeline.project)),
        "The latest "
        * bool(timeline.earlier_requests)
        + f"{count(timeline.requests, 'request')} · {timeline.hit_ratio or 0:.1%} cached · "
        f"{count(lost.collapses, 'collapse')}{cost}",
        Text.assemble(
            (READ, "green"), " read  ", (WRITTEN, "yellow"), f" written  {UNCACHED} uncached"
        ),
    ]
    kind = "conversation" if timeline.client == "api" else "subagent"
    drawn = [
        line
        for line in timeline.threads
        if show_all or line is timeline.threads[0] or line.beats or _has_collapse(line)
    ]
    quiet, unshown = len(timeline.threads) - len(drawn), timeline.earlier_requests
    if not show_all and timeline.client == "api":
        latest = [
            replace(line, requests=line.requests[-MOST_POINTS:]) for line in drawn[-MOST_THREADS:]
        ]
        unshown += sum(len(line.requests) for line in drawn) - sum(len(e.requests) for e in latest)
        drawn = latest
    for line in drawn:
        parts += ["", _title(line, kind), WidthDependent(partial(_chart, line, show_all))]
    notes = [f"{count(quiet, kind)} without a collapse"] * bool(quiet)
    notes += [f"{count(unshown, 'earlier request')} left out"] * bool(unshown)
    if notes:
        parts += ["", Text(f"{', and '.join(notes)}; --all shows all.", "dim")]
    if timeline.skipped_lines:
        parts.append(Text(f"{count(timeline.skipped_lines, 'damaged line')} skipped", "yellow"))
    return Group(*parts)


def _has_collapse(line: ThreadLine) -> bool:
    return any(point.collapse for point in line.requests)


def _title(line: ThreadLine, kind: str) -> Text:
    name = line.thread if line.thread == MAIN else f"{kind} {line.thread}"
    models = ", ".join(dict.fromkeys(point.model for point in line.requests))
    return Text.assemble(plain(name, "bold"), "  ", plain(models, "dim"))


@group()
def _chart(line: ThreadLine, show_all: bool, width: int) -> Iterator[RenderableType]:
    points, beats = line.requests, line.beats[::-1]
    most_tokens = max(point.usage.prompt_tokens for point in points) or 1
    stride = 1 if show_all else -(-len(points) // QUIET_ROWS)
    day, folded = "", 0
    for index, point in enumerate(points):
        following = points[index + 1] if index + 1 < len(points) else None
        sent = []
        while beats and beats[-1].time < point.time:
            sent.append(beats.pop())
        is_notable = sent or _is_notable(point) or not following or _is_notable(following)
        if not is_notable and folded + 1 < stride:
            folded += 1
            continue
        yield from _gap(point, sent, show_all)
        if day != (day := local_time(point.time, "%a %b %d %Y")):
            yield Text(day, "dim")
        yield _bar(point, most_tokens, folded, width)
        yield from _verdict(point)
        folded = 0
    yield from _beats(beats[::-1], show_all)


def _is_notable(point: Point) -> bool:
    return bool(point.collapse or point.rebuild or _follows_long_gap(point))


def _follows_long_gap(point: Point) -> bool:
    return (point.gap_s or 0) > max(NOTABLE_GAP_S, (point.ttl_s or 0) * NOTABLE_TTL_SHARE)


def _gap(point: Point, beats: list[Beat], show_all: bool) -> Iterator[RenderableType]:
    if point.gap_s and _follows_long_gap(point):
        is_past = point.ttl_s and point.gap_s > point.ttl_s
        past = f", past the {duration(point.ttl_s)} lifetime" if is_past and point.ttl_s else ""
        yield _remark(Text(f"┊ {duration(point.gap_s)} break{past}", "dim"))
    yield from _beats(beats, show_all)


def _beats(beats: list[Beat], show_all: bool) -> Iterator[Text]:
    for (outcome, _), run in groupby(beats, lambda beat: (beat.outcome, show_all and beat.time)):
        alike = list(run)
        last, costs = alike[-1], [beat.cost_usd for beat in alike]
        words = f"{count(len(alike), 'beat')} {outcome}"
        words += f", last at {local_time(last.time, '%H:%M:%S')}" if len(alike) > 1 else ""
        words += f", read {tokens(last.usage.cache_read)}" if last.usage else ""
        cost = None if None in costs else sum(filter(None, costs))
        yield Text.assemble(
            _clock(alike[0].time),
            (f"♥ {words}, {dollars(cost)}", "cyan" if outcome is BeatOutcome.HIT else "red"),
        )


def _bar(point: Point, most_tokens: int, folded: int, width: int) -> Text:
    usage, room = point.usage, width - INDENT - FIGURES_CELLS
    says_folded = room - FOLDED_CELLS >= 2 * LEAST_BAR_CELLS
    cells = max(LEAST_BAR_CELLS, min(MOST_BAR_CELLS, room - FOLDED_CELLS * says_folded))
    read, cached, whole = (
        round(cells * amount / most_tokens)
        for amount in (usage.cache_read, usage.cached_tokens, usage.prompt_tokens)
    )
    return Text.assemble(
        _clock(point.time),
        (READ * read, "green"),
        (WRITTEN * (cached - read), "red" if point.collapse else "yellow"),
        f"{UNCACHED * (whole - cached):{cells - cached}}",
        f" {tokens(usage.cache_read):>4} + {tokens(usage.prompt_tokens - usage.cache_read):>4}",
        (f"  after {folded:,} more" if folded and says_folded else "", "dim"),
    )


def _verdict(point: Point) -> Iterator[RenderableType]:
    if collapse := point.collapse:
        lost = f"{tokens(collapse.lost_tokens)} lost, {dollars(collapse.cost_usd)}"
        yield _remark(
            Text(
                f"▲ {'likely ' * collapse.is_likely}{cause_name(collapse.cause)}: {lost}",
                "bold red",
            )
        )
        yield _remark(plain(collapse.evidence), INDENT + 2)
    if (rebuild := point.rebuild) and rebuild.written_tokens:
        reason = rebuild.reason.replace("_", " ")
        yield _remark(
            Text(f"○ {reason}: writing the cache cost {dollars(rebuild.cost_usd)}", "blue")
        )


def _remark(text: Text, indent: int = INDENT) -> Padding:
    return Padding(text, (0, 0, 0, indent))


def _clock(at: float) -> tuple[str, str]:
    return f"{local_time(at, '%H:%M:%S'):{INDENT}}", "dim"
