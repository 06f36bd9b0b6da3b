"""The text shown in a live session. The mod's process loads this, so it must not import Rich."""

import re
from math import ceil
from textwrap import shorten

from warmline.core.collapse import Cause, Collapse
from warmline.core.limits import LONGEST_HOLD_S, LimitUnits
from warmline.core.policy import Decision
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.thread import Beat, Thread
from warmline.routes.plugin.notices import ColdSend, Expiry, MissedTurn
from warmline.store.ledger import Totals
from warmline.wording.collapses import SUSPECT_WORDS
from warmline.wording.decisions import describe_level, remedy, share_of_limit, verdict, why
from warmline.wording.quantities import clock_time, count, day_and_time, dollars, duration, tokens

LINE_CELLS = 66  # what 80 columns leave after the client's margins and "warmline: "
WARNING_CELLS = LINE_CELLS - len("⚠ ")
# These need the user's attention. For every other reason, all is well.
TROUBLES = (
    Reason.BAD_SETTINGS,
    Reason.OVER_BUDGET,
    Reason.MISSED,
    Reason.KEEPS_MISSING,
    Reason.REFUSED,
    Reason.FAILED,
)


def session_line(thread: Thread, decision: Decision, totals: Totals, now: float) -> str:
    """The line under the client's prompt. It shows clock times, so it needs no timer."""
    size, state = f"{tokens(thread.request.prefix_tokens)} ", _state(thread, decision, now)
    if thread.halt and decision.reason is not Reason.WORKING:
        size = ""
    net = "" if totals.unpriced_beats else f", net {dollars(totals.net_usd)}"
    beats = f" · {count(totals.beats, 'beat')}{net}" if totals.beats else ""
    cells = WARNING_CELLS if decision.reason in TROUBLES else LINE_CELLS
    fitting = (line for line in (size + state + beats, size + state) if len(line) <= cells)
    return next(fitting, shorten(state, cells, placeholder="…"))


def _state(thread: Thread, decision: Decision, now: float) -> str:
    reason, window = decision.reason, decision.window
    if reason is Reason.WORKING:
        return "in use"
    if reason is Reason.COLD:
        return f"cold since {day_and_time(thread.expires_at, now)}"
    if decision.beat_at and reason in COMPACTING:
        return f"warm, compacting at {clock_time(decision.beat_at)} unless you are back"
    if decision.beat_at:
        state = "held" if reason is Reason.HELD else "warm"
        state += f", next beat {clock_time(decision.beat_at)}"
        return f"{state} · {describe_level(window, now)}" if window else state
    if thread.halt:
        return verdict(decision)
    if reason in (Reason.NOT_WORTH_IT, Reason.SPENT_A_REWRITE):
        note = "back later? /warmline hold"
    else:
        note = describe_level(window, now) if window else why(decision)
    return f"warm until {clock_time(thread.expires_at)} · {note}"


def compaction_notice(beat: Beat) -> str:
    size, at = tokens(beat.expected_tokens), clock_time(beat.time)
    cost = f", for {dollars(beat.cost_usd)}" if beat.budget_usd else ", as Claude Code would have"
    return f"Compacted {size} tokens at {at}, before the cache ended{cost}."


def compaction_saving_notice(saved_usd: float) -> str:
    difference = f"{dollars(abs(saved_usd))} {'less' if saved_usd > 0 else 'more'}"
    return f"After that compaction, this turn cost {difference} than with the whole session."


def collapse_notice(miss: MissedTurn, units: LimitUnits) -> str:
    collapse = miss.collapse
    notice = (
        f"That turn missed the cache ({_cause(miss)}): "
        f"{tokens(collapse.lost_tokens)} tokens cost {_extra(collapse.cost_usd, units)}."
    )
    if miss.starts_a_run:
        return f"{notice} That is twice in a row. If it goes on, run `warmline doctor`."
    if miss.expiry is None:
        return f"{notice} No beat could have prevented that."
    notice += f" {_why_it_expired(miss.expiry, collapse)}"
    if miss.expiry.ttls_s:
        ours, clients = map(duration, miss.expiry.ttls_s)
        notice += f' warmline chose the {ours} lifetime (ttl = "auto");'
        notice += f" Claude Code's {clients} would have lasted."
    return notice


def _why_it_expired(expiry: Expiry, collapse: Collapse) -> str:
    back_at, stop = collapse.time, expiry.stop
    if expiry.has_slept:
        return "This computer was asleep or Claude Code suspended, so no beat could be sent."
    if expiry.was_closed:
        return "The session was closed, and only an open one can be kept warm."
    if stop is None:
        return "A beat was due, but was not sent in time, as when the computer is busy or asleep."
    ended = f"It ended at {day_and_time(expiry.at, back_at)}"
    if stop.reason is Reason.PAUSED and not expiry.is_paused:
        return f"{ended}, while warmline was paused."
    cause = f"{ended}, because {why(stop)}."
    if expiry.hold_usd is None:
        fix = re.sub("`(?=warmline (hold|resume))", "`/", remedy(stop))
        return f"{cause} {fix}".rstrip()
    if expiry.held_until and expiry.held_until >= back_at:
        return f"{ended}, before your hold began."
    if expiry.held_until:
        cause = f"Your hold ended at {day_and_time(expiry.held_until, back_at)}."
    step_s = 600 if expiry.away_s < 3600 else 3600
    hold_s, cost = ceil(expiry.away_s / step_s) * step_s, dollars(expiry.hold_usd)
    if expiry.hold_usd >= (collapse.cost_usd or 0) or hold_s > LONGEST_HOLD_S:
        return f"{cause} Letting it go was cheaper: beats until now would have cost {cost}."
    hold = f"/warmline hold {duration(hold_s)}"
    return f"{cause} `{hold}` would have kept it warm, for {cost} in beats."


def collapse_summary(miss: MissedTurn) -> dict[str, object]:
    """The collapse as the status line shows it."""
    collapse = miss.collapse
    figures = {"lost_tokens": collapse.lost_tokens, "cost_usd": collapse.cost_usd}
    return {"time": collapse.time, "cause": _cause(miss), **figures}


def _cause(miss: MissedTurn) -> str:
    cause, suspects = miss.collapse.cause, miss.collapse.suspects
    if cause is Cause.UNEXPLAINED:
        return f"likely {SUSPECT_WORDS[suspects[0]]}" if suspects else "cause unknown"
    return miss.change or cause.replace("_", " ")


def cold_send_notice(send: ColdSend, units: LimitUnits) -> str:
    return (
        f"The cache is cold, so sending these {tokens(send.tokens)} tokens costs "
        f"{_extra(send.send_usd, units)}. Or /compact first, for {dollars(send.compact_usd)} "
        f"extra and cheaper turns after it. Or /clear, for {dollars(send.clear_usd)} extra."
    )


def _extra(usd: float | None, units: LimitUnits) -> str:
    share = share_of_limit(usd, units)
    return f"{dollars(usd)} extra{f', {share}' if share else ''}" if usd is not None else "extra"
