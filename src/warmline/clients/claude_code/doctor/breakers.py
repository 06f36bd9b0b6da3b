"""Rules that find a set-up that breaks caches while they are warm."""

from warmline.clients.claude_code.doctor.week import (
    SMALL_WASTE,
    Detection,
    RuleInput,
    Run,
    WarmCollapse,
    commonest,
    server_of,
    total_usd,
)
from warmline.core.collapse import Basis, Cause, Suspect
from warmline.core.request import MAIN, Preceding, Trigger
from warmline.wording.quantities import count, short_id

LEAST_IN_A_ROW = 3
LEAST_FOR_WASTE = 2
TOOL_HOOKS = ("PreToolUse", "PostToolUse")
SWITCHES = (Cause.MODEL_CHANGED, Cause.SETTING_CHANGED)


def mcp_churn(case: RuleInput) -> Detection | None:
    breaks = [each for each in case.breaks if _changed_servers(each)]
    servers = commonest(server for each in breaks for server in _changed_servers(each))
    return _blame(breaks, f"followed a change in MCP tools, from {servers}")


def _changed_servers(each: WarmCollapse) -> set[str]:
    # A change to a tool reads "tool NAME added".
    changes = (c for c in each.shortfall.changes or () if c.cause is Cause.TOOLS_CHANGED)
    return {server for change in changes if (server := server_of(change.what.split()[1]))}


def tool_list_moves(case: RuleInput) -> Detection | None:
    """This rule is for client versions that record no requests, and so name no server."""
    breaks = [
        each
        for each in case.breaks
        if each.collapse.cause is Cause.TOOLS_CHANGED or Suspect.TOOL_LIST in each.collapse.suspects
    ]
    uses_mcp = any(map(server_of, case.week.calls))
    return _blame(breaks, "followed a change in the tool list") if uses_mcp else None


def snapshot_off(case: RuleInput) -> Detection | None:
    if not (runs := case.still_affected(_lacks_snapshot)):
        return None
    sessions = {run.last.session for run in runs}
    breaks = [b for b in case.caused_by(Cause.SYSTEM_CHANGED) if b.collapse.session in sessions]
    evidence = f"{count(len(runs), 'session')} recorded no system prompt"
    if breaks:
        evidence += f", and its changes caused {count(len(breaks), 'collapse')}"
    return Detection(evidence, _cost_usd(breaks), blamed=breaks)


def _lacks_snapshot(run: Run) -> bool:
    """A conversation of one prompt has no later turn to lose."""
    kinds = run.facts.attachments
    prompts = sum(request.trigger is Trigger.PROMPT for request in run.whole)
    return "session_context" in kinds and "prompt_snapshot" not in kinds and prompts > 1


def headless_drift(case: RuleInput) -> Detection | None:
    changed = case.caused_by(*SWITCHES, Cause.TOOLS_CHANGED, Cause.SYSTEM_CHANGED)
    breaks = [b for b in changed if b.shortfall.request.is_headless and _opens_a_turn(b)]
    return _blame(breaks, f"began a headless turn: {_changes(breaks)}")


def tool_hooks_rewrite(case: RuleInput) -> Detection | None:
    breaks = [
        each
        for each in case.breaks
        if Cause.HISTORY_REWRITTEN in (each.collapse.cause, each.collapse.likely_cause)
        and _opens_a_turn(each)
        and _follows_a_tool_hook(each)
    ]
    return _blame(breaks, "came at the prompt after a tool hook had added context")


def _follows_a_tool_hook(each: WarmCollapse) -> bool:
    """Whether a tool hook added text during the turn that had just ended."""
    opening, whole = each.shortfall.previous, each.run.whole
    for _ in whole:  # damaged ids can make a loop
        if opening.trigger is Trigger.PROMPT or opening.previous is None:
            break
        opening = whole[opening.previous]
    return any(
        text.event in TOOL_HOOKS and opening.start <= text.time <= each.shortfall.request.start
        for text in each.run.facts.hook_texts
    )


def history_rewritten(case: RuleInput) -> Detection | None:
    """Rewinds and the clearing of old tool results are intended, so they are left out."""
    breaks = [
        each
        for each in case.caused_by(Cause.HISTORY_REWRITTEN)
        if not each.shortfall.is_branch
        and not each.shortfall.request.events & Preceding.MICROCOMPACTION
    ]
    return _blame(breaks, f"had an earlier message changed: {_changes(breaks)}")


def late_switches(case: RuleInput) -> Detection | None:
    breaks = case.caused_by(*SWITCHES)
    return _blame(breaks, f"followed a switch: {_changes(breaks)}")


def collapse_runs(case: RuleInput) -> Detection | None:
    """Finds requests that collapsed one after another, whatever the cause."""
    runs: dict[int, list[WarmCollapse]] = {}  # by their latest request
    for each in case.breaks:
        runs[id(each.shortfall.request)] = [*runs.pop(id(each.shortfall.previous), ()), each]
    long_runs = [run for run in runs.values() if len(run) >= LEAST_IN_A_ROW]
    if not long_runs:
        return None
    longest = max(long_runs, key=len)
    first = longest[0].collapse
    return _blame(
        [each for run in long_runs for each in run],
        f"came in runs, with {len(longest):,} in a row in session {short_id(first.session)}: "
        f"{first.evidence}",
    )


def other_waste(case: RuleInput) -> Detection | None:
    """Reports the collapses that no earlier rule explains, if their cost is not small."""
    share = case.week.share_lost([each.collapse for each in case.breaks])
    if share <= SMALL_WASTE or len(case.breaks) < LEAST_FOR_WASTE:
        return None
    return _blame(case.breaks, f"of a warm cache wasted {share:.0%} of the week's usage")


def _opens_a_turn(each: WarmCollapse) -> bool:
    return each.collapse.thread == MAIN and each.shortfall.request.trigger is Trigger.PROMPT


def _changes(breaks: list[WarmCollapse]) -> str:
    def first_change(each: WarmCollapse) -> str:
        collapse = each.collapse
        if collapse.basis is Basis.SERVER:  # the server's label says no more than the cause does
            return collapse.cause.replace("_", " ")
        return collapse.evidence.split("; ")[0].split(", ")[0]

    return commonest(map(first_change, breaks))


def _cost_usd(breaks: list[WarmCollapse]) -> float | None:
    return total_usd(each.collapse.cost_usd for each in breaks)


def _blame(breaks: list[WarmCollapse], how: str) -> Detection | None:
    if not breaks:
        return None
    return Detection(f"{count(len(breaks), 'collapse')} {how}", _cost_usd(breaks), blamed=breaks)
