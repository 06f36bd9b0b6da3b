"""A session's reads and writes as bars, with what happened between them in place."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from warmline.analysis.timeline import Point, ThreadLine, Timeline
from warmline.core.thread import MAIN
from warmline.core.usage import TTL_NAMES
from warmline.core.words import count, dollars, duration, tokens
from warmline.store.ledger import Beat, Outcome
from warmline.views.advice import cause_name
from warmline.views.terminal import local_time, plain

BAR_CELLS = 40
INDENT = 10
READ, WRITTEN, UNCACHED = "█", "▒", "·"
# Quiet requests are thinned to about this many, which still draws the context's growth.
QUIET_ROWS = 16
NOTABLE_GAP_S = 300


def render_timeline(timeline: Timeline, show_all: bool) -> RenderableType:
    toll = timeline.toll
    cost = f" cost {dollars(toll.cost_usd)} (API-equivalent)" if toll.cost_usd else ""
    parts: list[RenderableType] = [
        Text.assemble(plain(timeline.session, "bold"), "  ", plain(timeline.project)),
        f"{count(timeline.requests, 'request')} · hit ratio {timeline.hit_ratio or 0:.1%} · "
        f"{count(toll.collapses, 'collapse')}{cost}",
        Text.assemble(
            (READ, "green"), " read  ", (WRITTEN, "yellow"), f" written  {UNCACHED} uncached"
        ),
    ]
    drawn = [
        line
        for line in timeline.threads
        if show_all or line is timeline.threads[0] or line.beats or _has_collapse(line)
    ]
    for line in drawn:
        parts += ["", _title(line), *_rows(line, show_all)]
    if quiet := len(timeline.threads) - len(drawn):
        parts += [
            "",
            Text(f"{count(quiet, 'subagent')} without a collapse; --all shows all.", "dim"),
        ]
    if timeline.skipped_lines:
        parts.append(Text(f"{count(timeline.skipped_lines, 'damaged line')} skipped", "yellow"))
    return Group(*parts)


def _has_collapse(line: ThreadLine) -> bool:
    return any(point.collapse for point in line.requests)


def _title(line: ThreadLine) -> Text:
    name = line.thread if line.thread == MAIN else f"subagent {line.thread}"
    models = ", ".join(dict.fromkeys(point.model for point in line.requests))
    return Text.assemble(plain(name, "bold"), "  ", plain(models, "dim"))


def _rows(line: ThreadLine, show_all: bool) -> Iterator[RenderableType]:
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
        yield _bar(point, most_tokens, folded)
        yield from _verdict(point)
        folded = 0
    yield from _beats(beats[::-1], show_all)


def _is_notable(point: Point) -> bool:
    return bool(point.collapse or point.rebuild or (point.gap_s or 0) > NOTABLE_GAP_S)


def _gap(point: Point, beats: list[Beat], show_all: bool) -> Iterator[Text]:
    if point.gap_s and point.gap_s > NOTABLE_GAP_S:
        is_past = point.ttl_s and point.gap_s > point.ttl_s
        past = f", past the {TTL_NAMES[point.ttl_s]} TTL" if is_past and point.ttl_s else ""
        yield Text(f"{'':{INDENT}}┊ {duration(point.gap_s)} gap{past}", "dim")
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
            (f"♥ {words}, {dollars(cost)}", "cyan" if outcome is Outcome.HIT else "red"),
        )


def _bar(point: Point, most_tokens: int, folded: int) -> Text:
    usage = point.usage
    read, cached, whole = (
        round(BAR_CELLS * amount / most_tokens)
        for amount in (usage.cache_read, usage.cached_tokens, usage.prompt_tokens)
    )
    return Text.assemble(
        _clock(point.time),
        (READ * read, "green"),
        (WRITTEN * (cached - read), "red" if point.collapse else "yellow"),
        f"{UNCACHED * (whole - cached):{BAR_CELLS - cached}}",
        f" {tokens(usage.cache_read):>4} + {tokens(usage.prompt_tokens - usage.cache_read):>4}",
        (f"  +{folded:,} before" if folded else "", "dim"),
    )


def _verdict(point: Point) -> Iterator[RenderableType]:
    if collapse := point.collapse:
        lost = f"{tokens(collapse.lost_tokens)} lost, {dollars(collapse.cost_usd)}"
        yield Text(f"{'':{INDENT}}▲ {cause_name(collapse.cause)}: {lost}", "bold red")
        yield Padding(plain(collapse.evidence), (0, 0, 0, INDENT + 2), expand=False)
    if rebuild := point.rebuild:
        reason = rebuild.reason.replace("_", " ")
        yield Text(f"{'':{INDENT}}○ rebuild: {reason}, {dollars(rebuild.cost_usd)}", "blue")


def _clock(at: float) -> tuple[str, str]:
    return f"{local_time(at, '%H:%M:%S'):{INDENT}}", "dim"
