"""Where the money went and what to do about it, in words and on a terminal."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from warmline.analysis.actions import KEEP_WARM, Action
from warmline.analysis.setups import Recommendation
from warmline.clients.claude_code.doctor.edits import FixEffect, Trouble
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.registry import CLIENTS
from warmline.views.recommendation import sentences
from warmline.views.terminal import WidthDependent, local_time, plain, table
from warmline.wording.quantities import count, dollars, tokens

BAR_CELLS = 72
SHORT_SNIPPET = 30
TROUBLES = {
    Trouble.NO_EFFECT: "New sessions still send what it was to remove",
    Trouble.WINDOW_IGNORED: "Sessions still grow past that window, so something overrides it",
    Trouble.FREQUENT_COMPACTIONS: "Compactions come far more often than was forecast",
    Trouble.MUCH_REREADING: "Claude reads far more again after each than was forecast",
    Trouble.COSTS_MORE: "The compactions cost more than they save",
}


class Part(NamedTuple):
    label: str
    meaning: str
    lever: str  # how to make it smaller; empty if it is the work itself
    mark: str  # tells the parts of a bar apart where there is no colour
    colour: str


BILL_PARTS = {
    "fixed_prefix": Part("Fixed prefix", "tools and instructions", "can be trimmed", "▓", "cyan"),
    "conversation": Part("Conversation", "reread by each request", "can be compacted", "▒", "blue"),
    "new_content": Part("New content", "prompts and tool results", "", "░", "default"),
    "output": Part("Output", "replies and thinking", "", "=", "default"),
    "subagents": Part("Subagents", "all but their waste", "", "·", "default"),
    "waste": Part("Waste", "caches lost or never made", "can be cut", "█", "red"),
}


class Entry(NamedTuple):
    """An action in words. Commands are in backticks."""

    title: str
    agent: str
    amount: str  # empty if nothing can be promised
    extent: str
    how: str
    note: str  # may hold the user's own names, as may the snippet
    snippet: str


def describe(action: Action, advice: Recommendation | None) -> Entry:
    title, steps = action.title, [action.fix, action.caveat]
    if action.rule == KEEP_WARM and advice:
        title, *steps = sentences(advice)
    elif action.is_fixable:
        edit = f", which sets {action.snippet}" * (0 < len(action.snippet) <= SHORT_SNIPPET)
        steps[0] = f"Run `warmline doctor --fix {action.rule}`{edit}."
    amount = dollars(action.month_usd) if action.month_usd else ""
    if action.least_month_usd is not None:
        amount = f"{dollars(action.least_month_usd)} to {amount}"
    extent = amount and "a month" + " at most" * action.is_ceiling
    agent, how = CLIENTS[action.client].title, " ".join(filter(None, steps))
    return Entry(title, agent, amount, extent, how, action.evidence, action.snippet)


def render_bill(parts: dict[str, float]) -> Iterator[RenderableType]:
    if not (bill_usd := sum(parts.values())):
        return
    legend = table("", ">", ">?", "?", "")
    legend.show_header = False
    for name, usd in parts.items():
        part = BILL_PARTS[name]
        label = Text.assemble((part.mark, part.colour), f" {part.label}")
        meaning, lever = Text(part.meaning, "dim"), Text(part.lever, "green")
        if usd:
            legend.add_row(label, dollars(usd), f"{usd / bill_usd:.0%}", meaning, lever)
    yield from (WidthDependent(partial(_bar, parts)), legend)


def _bar(parts: dict[str, float], width: int) -> Text:
    bar, cells_per_usd, so_far_usd = Text(), min(width, BAR_CELLS) / sum(parts.values()), 0.0
    for name, usd in parts.items():
        so_far_usd += usd
        part = BILL_PARTS[name]
        bar.append(part.mark * (round(so_far_usd * cells_per_usd) - len(bar)), part.colour)
    return bar


def render_actions(
    actions: list[Action], advice: Recommendation | None, most: int | None = None
) -> Iterator[RenderableType]:
    """With `most`, the list is short and has no evidence. It always says whether to keep warm."""
    has_several_agents = any(each.client != CLAUDE_CODE.name for each in actions)
    if most and any(each.month_usd for each in actions):
        yield Text("What to do, best first", "dim")
    for rank, action in enumerate(actions, 1):
        if most and rank > most and action.rule != KEEP_WARM:
            continue
        entry = describe(action, advice)
        title = f"{entry.agent}: " * has_several_agents + entry.title.rstrip(".")
        is_step = entry.amount or action.rule != KEEP_WARM  # else there is nothing to do
        if is_step and rank <= (most or rank):
            title = f"{rank}. {title}"
        elif most and rank > 1:
            yield ""
        saving = (f" · {entry.amount} {entry.extent}" * bool(entry.amount), "green")
        yield Text.assemble((title, "bold red" if action.is_fatal else "bold"), saving)
        lines = [Text(entry.how)]
        if not most:
            lines = [plain(entry.note, "dim"), *lines, plain(entry.snippet, "cyan")]
        yield Padding(Group(*filter(None, lines)), (0, 0, 0 if most else 1, 3), expand=False)


def describe_effect(effect: FixEffect) -> Text:
    fix = f"Your {effect.rule} fix of {local_time(effect.time, '%b %d')}"
    sessions = count(effect.sessions, "session" if effect.compactions is None else "long session")
    if not (effect.tokens or effect.compactions or effect.trouble):
        return Text(f"It is too early to say what {fix[0].lower()}{fix[1:]} saves.", "dim")
    change = f"{tokens(effect.tokens)} fewer tokens a request"
    if effect.compactions is not None:
        change = count(effect.compactions, "compaction")
    outcome = f"{'saved' if effect.saved_usd >= 0 else 'cost'} {dollars(abs(effect.saved_usd))}"
    said = Text(f"{fix} has {outcome} by estimate, with {change} in {sessions}.")
    if effect.trouble:
        undo = f"To go back, run `warmline doctor --undo {effect.rule}`."
        said.append(f" {TROUBLES[effect.trouble]}. {undo}", "yellow")
    return said
