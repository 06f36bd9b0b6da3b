"""The ledger as one timeline, for the terminal."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.log import Log
from warmline.core.collapse import Collapse
from warmline.core.reasons import BEATING, Reason
from warmline.core.request import MAIN
from warmline.core.thread import Beat, BeatOutcome, Return
from warmline.store.ledger import BeatenGap, LoggedDecision, TtlGain
from warmline.store.threads import LoggedTtlChoice
from warmline.views.status import describe_totals, thread_label
from warmline.views.terminal import local_time, plain, table
from warmline.wording.decisions import beat_price, verdict, why_this_ttl
from warmline.wording.quantities import count, dollars, duration, tokens

Entry = Beat | LoggedDecision | BeatenGap | Collapse | LoggedTtlChoice | TtlGain

LEAST_WRITE_SHOWN = 1000  # tokens; a beat that hits usually writes only the last reply
_NOT_SENT = "no beat could go in time, as when the computer sleeps"
_RETURNS = {
    Return.HIT: "and still warm",
    Return.EARLY: "before any beat was needed",
    Return.MISSED: "but missed the cache anyway",
    Return.LATE: "when the beats had stopped",
    Return.COMPACTED: "to a summary",
}


def events(log: Log) -> list[tuple[float, Entry]]:
    """Merges the log's beats, returns, collapses and decisions, oldest first."""
    entries: list[tuple[float, Entry]] = [
        *((choice.time, choice) for choice in log.ttl_choices),
        *((beat.time, beat) for beat in log.beats),
        *((gap.end, gap) for gap in log.gaps if gap.end),
        *((collapse.time, collapse) for collapse in log.collapses),
        *((change.time, change) for change in _with_lapses_explained(log.decisions)),
        *((gain.time, gain) for gain in log.ttl_gains),
    ]
    return sorted(entries, key=itemgetter(0))


def _with_lapses_explained(changes: list[LoggedDecision]) -> Iterator[LoggedDecision]:
    """A cache that expires while beats are planned has no earlier row to say why."""
    reasons: dict[tuple[str, str], Reason] = {}
    for change in changes:
        key, decision = (change.session, change.thread), change.decision
        if decision.reason is Reason.COLD and reasons.get(key) in BEATING:
            decision = replace(decision, detail=_NOT_SENT)
        reasons[key] = decision.reason
        yield replace(change, decision=decision)


def render_log(log: Log, most_rows: int) -> RenderableType:
    if not (entries := events(log)):
        return "warmline has done nothing in this period."
    rows = table("Time", "Session", "Event")
    rows.columns[0].no_wrap = True
    for day, that_day in groupby(entries[-most_rows:], lambda each: local_time(each[0], "%b %d")):
        rows.add_row(Text(day, "bold"))
        for at, entry in that_day:
            label = entry_label(entry, log)
            rows.add_row(Text(local_time(at, "%H:%M"), "dim"), label, describe(entry))
    parts: list[RenderableType] = [rows, ""]
    if log.events > most_rows:
        parts.append(Text(f"The last {most_rows:,} of {log.events:,}; -n shows more.", "dim"))
    if log.waiting.gaps:
        breaks, cost = count(log.waiting.gaps, "break"), dollars(log.waiting.cost_usd)
        parts.append(f"Beats in {breaks} with no return so far cost {cost}.")
    return Group(*parts, Text.assemble("In all: ", describe_totals(log.totals, log.limits)))


def entry_label(entry: Entry, log: Log) -> Text:
    thread = MAIN if isinstance(entry, TtlGain) else entry.thread
    return thread_label(entry.project, entry.session, thread, log.names.get(entry.session))


def describe(entry: Entry) -> Text:
    match entry:
        case Beat():
            return _describe_beat(entry)
        case BeatenGap():
            return _describe_return(entry)
        case LoggedDecision():
            return Text(verdict(entry.decision), "dim")
        case LoggedTtlChoice():
            return Text(why_this_ttl(entry.choice))
        case TtlGain():
            verb, style = ("saved", "green") if entry.usd > 0 else ("cost", "yellow")
            amount = dollars(abs(entry.usd))
            what = "repair" if entry.owner else "apart from beats, the choice of cache lifetime"
            return Text(f"{what} has {verb} {amount} in all", style)
        case Collapse():
            loss = f"lost {tokens(entry.lost_tokens)}, {dollars(entry.cost_usd)}"
            return plain(
                f"cache miss, {entry.cause.replace('_', ' ')}: {loss}. {entry.evidence}", "red"
            )


def _describe_beat(beat: Beat) -> Text:
    if beat.outcome is BeatOutcome.FAILED:
        return Text(f"beat failed: {f'HTTP {beat.status}' if beat.status else 'not sent'}", "red")
    if beat.usage is None:
        return Text(f"beat unconfirmed (no answer), counted at {dollars(beat.cost_usd)}", "yellow")
    read = tokens(beat.usage.cache_read)
    if beat.is_compaction:
        cost = dollars(beat.cost_usd) if beat.budget_usd else "in place of Claude Code's own"
        return Text(f"compacted: read {read} of {tokens(beat.expected_tokens)}, {cost}")
    if beat.outcome is BeatOutcome.MISSED:
        read += f" of {tokens(beat.expected_tokens)}"
    written = beat.usage.cache_write
    wrote = f" and wrote {tokens(written)}" if written >= LEAST_WRITE_SHOWN else ""
    return Text(
        f"beat {beat.outcome}: read {read} tokens{wrote}, "
        f"{beat.latency_s or 0:.1f}s, {beat_price(beat.cost_usd)}",
        "red" if beat.outcome is BeatOutcome.MISSED else "",
    )


def _describe_return(gap: BeatenGap) -> Text:
    net = None if gap.saved_usd is None or gap.cost_usd is None else gap.saved_usd - gap.cost_usd
    return Text(
        f"back after {duration((gap.end or 0) - gap.start)} {_RETURNS[gap.outcome or Return.LATE]}"
        f": {count(gap.beats, 'beat')}, net {dollars(net)}",
        "green" if net and net > 0 else "yellow",
    )
