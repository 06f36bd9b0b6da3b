"""Live threads, and the holds and pauses on them, for the terminal."""

from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.holds import Effect
from warmline.analysis.status import Status, ThreadStatus
from warmline.core.policy import Action
from warmline.core.thread import MAIN
from warmline.core.usage import TTL_NAMES
from warmline.core.words import count, dollars, duration, tokens
from warmline.store.controls import Control, Mode, Scope
from warmline.store.ledger import Totals
from warmline.views.sentences import verdict
from warmline.views.terminal import local_time, plain


def render_status(status: Status) -> RenderableType:
    parts: list[RenderableType] = []
    for thread in status.threads:
        style = "dim" if thread.decision.action is Action.STOP else "green"
        parts += [_headline(thread, status.time), Text(f"  {verdict(thread.decision)}", style)]
    if not status.threads:
        parts.append(
            "No live threads. A session appears here after its first reply."
            if status.is_installed
            else "No live threads. Run `warmline install` to keep sessions warm."
        )
    parts.append("")
    parts += [describe_control(order) for order in status.controls if order.mode != Mode.RESUME]
    budget = status.daily_budget_usd
    allowance = "" if budget is None else f" The daily budget is {dollars(budget)}."
    parts.append(Text.assemble("Today: ", describe_totals(status.today), allowance))
    return Group(*parts)


def thread_label(project: str, session: str, thread: str = MAIN) -> Text:
    subagent = "" if thread == MAIN else f" › {thread[:8]}"
    return Text.assemble(plain(PurePath(project).name, "bold"), " ", plain(session[:8] + subagent))


def describe_totals(totals: Totals) -> Text:
    if not totals.beats and not totals.saved_usd:
        return Text("no beats.")
    unpriced = f" ({totals.unpriced_beats:,} unpriced)" if totals.unpriced_beats else ""
    return Text.assemble(
        f"{count(totals.beats, 'beat')}{unpriced} cost {dollars(totals.spent_usd)} and saved "
        f"{dollars(totals.saved_usd)}: net ",
        (dollars(totals.net_usd), "bold green" if totals.net_usd >= 0 else "bold red"),
        ", API-equivalent.",
    )


def describe_control(control: Control) -> Text:
    target = control.target
    subject = {
        Scope.ALL: "every session",
        Scope.PROJECT: f"sessions in {target.name}",
        Scope.SESSION: f"session {target.name[:8]}",
    }[target.scope]
    if control.until:
        return plain(f"Holding {subject} until {local_time(control.until, '%a %H:%M')}.")
    if control.mode is Mode.PAUSE:
        return plain(f"Paused {subject} until `warmline resume`.")
    return plain(f"The policy decides for {subject} again.")


def describe_effect(effect: Effect) -> Text:
    label = Text.assemble("  ", thread_label(effect.project, effect.session), ": ")
    if effect.decision.action is Action.STOP or not effect.beats:
        return label + verdict(effect.decision)
    label += f"up to {count(effect.beats, 'beat')}"
    if effect.cost_usd is None or effect.rewrite_usd is None:
        return label + ", at an unknown price"
    cost, rewrite = dollars(effect.cost_usd), dollars(effect.rewrite_usd)
    if effect.cost_usd <= effect.rewrite_usd:
        return label + f" for {cost}, against {rewrite} for a rewrite"
    return label + Text(
        f" for {cost}. That is past break-even: a rewrite costs {rewrite}", "yellow"
    )


def _headline(thread: ThreadStatus, now: float) -> Text:
    facts = [tokens(thread.tokens)]
    if thread.ttl_s:
        facts[0] += f" on {TTL_NAMES[thread.ttl_s]}"
    facts += [f"{duration(thread.left_s)} left" if thread.left_s else "cold"]
    facts += [count(thread.beats, "beat")]
    if beat_at := thread.decision.beat_at:
        facts.append(f"next in {duration(beat_at - now)}")
    label = thread_label(thread.project, thread.session, thread.thread)
    return Text.assemble(label, "  ", " · ".join(facts), (f" · {thread.route}", "dim"))
