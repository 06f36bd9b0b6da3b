"""What a hold, pause or resume does to each session, and what a hold would cost."""

from collections.abc import Mapping

from rich.text import Text

from warmline.analysis.holds import HoldEffect
from warmline.core.cold_return import EarlyEnd
from warmline.core.policy import Action
from warmline.core.reasons import Reason
from warmline.store.controls import Control, Mode
from warmline.views.status import MOST_THREADS, describe_control, thread_label
from warmline.wording.decisions import KEEP_WHOLE, remedy, why
from warmline.wording.quantities import count, day_and_time, dollars, duration


def describe_order(
    control: Control, effects: list[HoldEffect], names: Mapping[str, str], now: float
) -> list[Text]:
    """Describes an order, and then its effect on each session."""
    headline = describe_control(control, names, now)
    if control.mode is Mode.PAUSE:  # it stops everything but a compaction that is owed
        effects = [each for each in effects if each.decision.reason is Reason.COMPACTION_OWED]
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
    if effect.decision.reason is Reason.COMPACTION_OWED and not effect.ends_in_compaction:
        return Text(f"it is still compacted, as {why(effect.decision)}. {remedy(effect.decision)}")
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
