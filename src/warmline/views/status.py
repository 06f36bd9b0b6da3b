"""Open sessions and API programs, and what holds and pauses do to them, for the terminal."""

from collections.abc import Mapping
from math import inf
from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.holds import HoldEffect
from warmline.analysis.status import ApiProcess, Status, ThreadStatus
from warmline.core.cold_return import EarlyEnd
from warmline.core.limits import LimitUnits
from warmline.core.policy import Action
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.request import MAIN
from warmline.store.api_log import SDK_ROUTE
from warmline.store.controls import Control, Mode, TargetKind
from warmline.store.ledger import Totals
from warmline.views.terminal import plain
from warmline.wording.decisions import (
    KEEP_WHOLE,
    NEEDS_THE_MACHINE,
    describe_level,
    remedy,
    share_of_limit,
    verdict,
    why,
    why_this_ttl,
)
from warmline.wording.quantities import (
    count,
    day_and_time,
    dollars,
    duration,
    sentence,
    short_id,
    tokens,
)

# One API program can have thousands of conversations.
MOST_THREADS = 20
ON_A_SHORT_PICK = (
    "warmline had picked the 5m cache lifetime, so a break of 5 minutes now loses the cache once. "
    "Claude Code's own hour then comes back."
)
NO_REPLY_YET = "This session has had no reply yet. It is kept warm from its next one."
# How beats are delivered, if not by the plugin.
DELIVERIES = {
    "terminal": "by tmux",
    "wake": "by a hook",
    "channel": "by a channel",
    "resume": "headless",
    "workers": "workers",
}


def render_status(status: Status, is_in_session: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for thread in status.threads:
        if thread.route != SDK_ROUTE:
            parts += _describe_thread(thread, status.time)
    of_programs = [thread for thread in status.threads if thread.route == SDK_ROUTE]
    of_programs.sort(key=lambda thread: thread.decision.beat_at or inf)
    for process in status.api_processes:
        parts.append(_describe_process(process))
        for thread in of_programs[:MOST_THREADS]:
            if thread.pid == process.pid:
                parts += (Text("  ") + line for line in _describe_thread(thread, status.time))
    if more := len(of_programs[MOST_THREADS:]):
        parts.append(Text(f"And {count(more, 'more conversation')}; --json lists them all.", "dim"))
    if not parts:
        parts.append(NO_REPLY_YET if is_in_session else describe_no_threads(status))
    budget = status.daily_budget_usd
    allowance = "" if budget is None else f" The daily budget is {dollars(budget)}."
    return Group(
        *parts,
        "",
        *describe_controls(status),
        *describe_limits(status.limits, status.time),
        Text.assemble("Today: ", describe_totals(status.today, status.limits), allowance),
    )


def describe_no_threads(status: Status) -> str:
    if status.is_installed:
        return "No open sessions. A session appears here after its first reply."
    if status.has_sdk_plugin:
        return "No open sessions. An Agent SDK session appears here after its first reply."
    if status.is_api_only:
        return "Nothing is cached now. An API program appears here once it caches a prompt."
    return "No open sessions. Run `warmline install` to keep sessions warm."


def thread_label(project: str, session: str, thread: str = MAIN, name: str | None = None) -> Text:
    """`name` is the one that the user gave the session, if any."""
    subagent = "" if thread == MAIN else f" › {short_id(thread)}"
    folder = plain(PurePath(project).name, "bold")
    called = f'"{name}"' if name else short_id(session)
    return Text(" ").join(filter(None, [folder, plain(called + subagent)]))


def describe_totals(totals: Totals, units: LimitUnits | None = None) -> Text:
    if not (totals.beats or totals.compactions or totals.net_usd):
        return Text("no beats.")
    unpriced = f" ({totals.unpriced_beats:,} unpriced)" if totals.unpriced_beats else ""
    # On a shortened TTL, beats only win back what the choice gave up, so the two go together.
    saved = f"saved {dollars(totals.saved_usd)}"
    if totals.ttl_usd:
        usd = totals.saved_usd + totals.ttl_usd
        verb = "saved" if usd >= 0 else "lost"
        saved = f"with the choice of cache lifetime {verb} {dollars(abs(usd))}"
    if usd := totals.repair_usd:
        saved += f", and repair {'saved' if usd > 0 else 'cost'} {dollars(abs(usd))}"
    compactions = f" and {count(totals.compactions, 'compaction')}" if totals.compactions else ""
    share = units and share_of_limit(totals.net_usd, units)
    return Text.assemble(
        f"{count(totals.beats, 'beat')}{unpriced}{compactions} cost {dollars(totals.spent_usd)} "
        f"and {saved}: net ",
        (dollars(totals.net_usd), "bold green" if totals.net_usd >= 0 else "bold red"),
        f" at API prices{f', {share}' if share else ''}.",
    )


def describe_limits(units: LimitUnits, now: float) -> list[Text]:
    """A line for each window. Accounts are told apart by their folders, if there are several."""
    has_several = len({level.account for level in units.windows}) > 1
    return [
        plain(sentence(describe_level(level, now) + f" (in {level.account})" * has_several))
        for level in units.windows
    ]


def describe_decision(thread: ThreadStatus) -> str:
    return f"{sentence(verdict(thread.decision))} {remedy(thread.decision)}".rstrip()


def describe_controls(status: Status) -> list[Text]:
    """Describes the orders, oldest first. A resume is shown only if it overrides one of them."""
    projects = {thread.session: thread.project for thread in status.threads}
    shown: list[Control] = []
    for newer, order in reversed(list(enumerate(status.controls))):
        name = order.target.name
        project = name if order.target.scope is TargetKind.PROJECT else projects.get(name)
        lasting = (each.target for each in status.controls[:newer] if not each.until)
        if project and any(target.covers(name, project) for target in lasting):
            continue  # a newer pause or resume has ended it
        is_exception = project and any(each.target.covers(name, project) for each in shown)
        if order.mode is not Mode.RESUME or is_exception:
            shown.append(order)
    return [describe_control(order, status.names, status.time) for order in shown]


def describe_control(control: Control, names: Mapping[str, str], now: float) -> Text:
    target = control.target
    subject = {
        TargetKind.ALL: "every session",
        TargetKind.PROJECT: f"sessions in {target.name}",
        TargetKind.SESSION: f"session {names.get(target.name) or short_id(target.name)}",
    }[target.scope]
    if control.until:
        return plain(f"Holding {subject} until {day_and_time(control.until, now)}.")
    if control.mode is Mode.PAUSE:
        return plain(f"Paused {subject} until `warmline resume`.")
    return plain(f"Resumed {subject}: beats are sent when they are likely to pay.")


def _describe_process(process: ApiProcess) -> Text:
    name = "warmline proxy" if process.is_proxy else f"API program in {process.project}"
    held = f"{count(process.conversations, 'conversation')}, {process.warm:,} warm"
    return Text.assemble(plain(name, "bold"), f"  process {process.pid} · {held}")


def _describe_thread(thread: ThreadStatus, now: float) -> list[Text]:
    style = "dim" if thread.decision.action is Action.STOP else "green"
    lines = [_headline(thread, now), plain(f"  {describe_decision(thread)}", style)]
    if thread.cold_return_usd:
        lines.append(Text(f"  A cold return costs {dollars(thread.cold_return_usd)} extra.", "dim"))
    if thread.ttl_choice:
        lines.append(Text(f"  {sentence(why_this_ttl(thread.ttl_choice))}", "dim"))
    return lines


def _headline(thread: ThreadStatus, now: float) -> Text:
    facts = [f"{tokens(thread.tokens)} tokens"]
    lifetime = f" of {duration(thread.ttl_s)}" if thread.ttl_s else ""
    facts.append(f"{_roughly(thread.left_s)}{lifetime} left" if thread.left_s else "cold")
    if thread.decision.reason is Reason.COMPACTED:
        facts = [f"compacted from {tokens(thread.tokens)} tokens"]
    if thread.waits_on:
        facts.append(f"waits on {thread.waits_on}")
    if thread.beats:
        facts.append(f"{count(thread.beats, 'beat')} this break")
    if beat_at := thread.decision.beat_at:
        step = "compacting" if thread.decision.reason in COMPACTING else "next beat"
        facts.append(f"{step} in {_roughly(beat_at - now)}")
    label = thread_label(thread.project, thread.session, thread.called, thread.name)
    delivery = f" · {DELIVERIES[thread.route]}" if thread.route in DELIVERIES else ""
    return Text.assemble(label, "  ", " · ".join(facts), (delivery, "dim"))


def _roughly(seconds: float) -> str:
    return duration(seconds // 60 * 60 or seconds)


def describe_order(
    control: Control, effects: list[HoldEffect], names: Mapping[str, str], now: float
) -> list[Text]:
    """Describes an order, and then its effect on each session."""
    headline = describe_control(control, names, now)
    if control.mode is Mode.PAUSE:
        return [headline, *[Text(ON_A_SHORT_PICK, "yellow")] * any(e.is_shortened for e in effects)]
    is_futile = all(e.decision.action is Action.STOP and not e.lasts for e in effects)
    if control.until and effects and is_futile:
        until = day_and_time(control.until, now)
        headline = Text(f"No beat can be sent now. The hold stands until {until}.", "yellow")
    lines = [headline + " `warmline resume` ends the hold." if control.until else headline]
    for effect in effects[:MOST_THREADS]:
        label = thread_label(effect.project, effect.session, name=names.get(effect.session))
        lines.append(Text.assemble("  ", label, ": ", _describe_effect(effect)))
    if rest := effects[MOST_THREADS:]:
        beaten = [each for each in rest if each.decision.action is not Action.STOP]
        beats, cost_usd = sum(each.beats for each in beaten), sum(e.cost_usd or 0 for e in beaten)
        cost = f": up to {count(beats, 'beat')} for {dollars(cost_usd)}" if beats else ""
        lines.append(Text(f"  and {len(rest):,} more{cost}"))
    if end := _earliest_end(effects):
        lines.append(Text(f"But {_describe_end(end, now)}. `warmline config` shows it.", "yellow"))
    if control.until and not (effects and is_futile):
        lines.append(Text(NEEDS_THE_MACHINE, "dim"))
    if any(effect.ends_in_compaction for effect in effects):
        lines.append(Text(KEEP_WHOLE))
    return lines


def describe_offers(offers: Mapping[float, list[HoldEffect]], now: float) -> list[Text]:
    """Lists holds of several lengths to choose from, with their prices where those are known."""
    lines, cold_usd = [Text("Say how long to keep the cache warm, such as:")], 0.0
    for hold_s, effects in offers.items():
        priced = [each for each in effects if each.cost_usd is not None]
        cost_usd = sum(each.cost_usd or 0 for each in priced)
        cold_usd = sum(each.cold_return_usd or 0 for each in priced)
        cost = f"up to {dollars(cost_usd)} in beats" if cost_usd else "needs no beat"
        if end := _earliest_end(effects):
            cost = _describe_end(end, now)
        command = f"  `warmline hold {duration(hold_s)}`"
        lines.append(Text(f"{command:23}{cost}" if priced else command))
    lines.append(Text("  `warmline hold until 14:00`"))
    if cold_usd:
        lines.append(Text(f"A cold return costs {dollars(cold_usd)} extra."))
    return lines


def _earliest_end(effects: list[HoldEffect]) -> EarlyEnd | None:
    return min((each.early_end for each in effects if each.early_end), default=None)


def _describe_end(end: EarlyEnd, now: float) -> str:
    limit = "the daily budget" if end.is_budget else "your administrator's limit"
    return f"{limit} ends it by {day_and_time(end.at, now)}"


def _describe_effect(effect: HoldEffect) -> Text:
    said = _describe_beats(effect)
    if effect.ends_in_compaction:
        said.append("" if said.plain.endswith(".") else ".")
        said.append(" Unless you are back, it is compacted after the hold, as Claude Code would.")
    return said


def _describe_beats(effect: HoldEffect) -> Text:
    if effect.lasts:
        return Text("its cache lasts that long with no beat")
    if effect.decision.action is Action.STOP or not effect.beats:
        return Text(why(effect.decision))
    said = f"{why(effect.decision)}; " if effect.decision.window else ""
    said += f"up to {count(effect.beats, 'beat')}"
    if effect.cost_usd is None or effect.cold_return_usd is None:
        return Text(f"{said}, at an unknown price")
    said, cold = f"{said} for {dollars(effect.cost_usd)}", dollars(effect.cold_return_usd)
    if effect.cost_usd <= effect.cold_return_usd:
        return Text(f"{said}. A cold return costs {cold} extra.")
    return Text(f"{said}. That is past break-even: a cold return costs {cold} extra.", "yellow")
