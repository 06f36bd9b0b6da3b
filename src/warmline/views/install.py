"""The text of `warmline install` and `/warmline setup`: the terms, the questions, the outcome."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.setups import AUTO, Recommendation, Setup, Verdict
from warmline.core.limits import Limits
from warmline.views.recommendation import caveat, how, what_to_do, why
from warmline.wording.decisions import NEEDS_THE_MACHINE
from warmline.wording.quantities import dollars

_KEEPS = "While you are away, warmline keeps a session's prompt cache warm with beats. A beat is"
INTRODUCTION = {
    "plugin": f"{_KEEPS} a one-token request that adds nothing to the conversation.",
    "wake": f"{_KEEPS} a small turn that a hook starts, and you see it in the conversation.",
    "terminal": f"{_KEEPS} a word typed into its tmux pane, and you see it in the conversation.",
}
_OPEN_SESSIONS = "In a session that is already open, type /reload-plugins."
_INSTALLED = f"Installed. New sessions are kept warm. {_OPEN_SESSIONS}"
INSTALLED = {
    "plugin": _INSTALLED,
    "wake": _INSTALLED,
    "terminal": "Installed. New sessions in tmux are kept warm while `warmline watch` runs. "
    "`warmline service install` starts it at login.",
}
REPLACES_SETUP = "This replaces the plugin that /plugin installed. Your settings and savings stay."


class Question(Struct, frozen=True, kw_only=True):
    key: str
    lines: list[str]  # shown before it
    text: str
    default: bool
    unasked_lines: list[str]  # shown in its place when nothing is asked


def full_context_question(advice: Recommendation) -> Question:
    gain_usd, effect = advice.full_context_usd, "Your history has no such break to price it by."
    if gain_usd is not None:
        verb = "saves" if gain_usd >= 0 else "costs"
        effect = f"In the same replay, that {verb} {dollars(abs(gain_usd))} more."
    fact = "Claude Code compacts a session of 200k+ tokens once you have been away for 54 minutes."
    return Question(
        key="keep_full_context",
        lines=[f"{fact} warmline can keep it whole for as long as beats pay. {effect}"],
        text="Keep large sessions whole?",
        default=False,
        unasked_lines=[f"{fact} `warmline install --keep-full-context` keeps it whole. {effect}"],
    )


def terms(limits: Limits) -> list[tuple[str, str]]:
    budget = limits.daily_budget_usd
    allowance = "You have set no daily budget."
    if budget is not None:
        allowance = f"All sessions together spend at most {dollars(budget)} a day."
    ceiling = limits.rate_limit_percent
    guard = "" if ceiling is None else f" They stop when a limit is over {ceiling:g}% used."
    cost = (
        "A beat costs about $0.03 for a 150k-token session on Opus 5.6. Coming back to a cold "
        "cache costs an extra $0.72 (5m cache lifetime) or $1.17 (1h). Unless you ask for a hold "
        f"or let warmline pick the lifetime, the beats of one break never cost more. {allowance}"
    )
    return [
        ("Cost", cost),
        ("Limits", f"Beats count against a subscription's usage limits.{guard}"),
        ("Needs", NEEDS_THE_MACHINE),
        ("Terms", "Subscription terms restrict automated use, and don't say if beats count."),
        ("To stop", "`warmline pause` for now, `warmline uninstall` for good."),
    ]


def install_question(advice: Recommendation) -> Question:
    """Gives the recommendation, less the steps that the install's own questions cover."""
    present, advised = advice.present, advice.advised
    covered = Setup(present.is_on or advised.is_on, AUTO if advised.ttl == AUTO else present.ttl)
    other_steps = how(replace(advice, present=covered))
    lines = [" ".join(filter(None, [what_to_do(advice), why(advice), other_steps, caveat(advice)]))]
    if advice.verdict is Verdict.TOO_EARLY:
        lines.append(
            "You can turn it on now. warmline is cautious until it has learned your habits: it "
            "sends only beats that would pay for a typical user, and stops if they lose money."
        )
    return Question(
        key="install",
        lines=lines,
        text="Turn warmline on?",
        default=advised.is_on or advice.verdict is Verdict.TOO_EARLY,
        unasked_lines=lines,
    )


def ttl_question(advice: Recommendation) -> Question:
    is_advised = advice.advised.ttl == AUTO
    may_be_subscription = advice.may_be_subscription or not advice.comparison
    offer = "warmline can pick each new session's cache lifetime: 5m with beats, or 1h."
    warning = (
        " On a subscription, 5m means that beats make up Claude Code's hour in each break, while "
        "this computer is awake and the session open. That is up to 12 beats an hour, and how much "
        "each counts against your limits is not published."
    )
    return Question(
        key="ttl",
        lines=[f"{offer} {_gain_from_picking(advice)}{warning * may_be_subscription}"],
        text="Let warmline pick?",
        default=is_advised and not may_be_subscription,
        unasked_lines=["`warmline install --ttl auto` lets it pick the lifetime."] * is_advised,
    )


def _gain_from_picking(advice: Recommendation) -> str:
    if not advice.comparison or not advice.is_judged:
        return "There is too little history to estimate the gain."
    ttl, bill_usd = advice.present.ttl, advice.comparison.bill_usd
    gain_usd = bill_usd(Setup(True, ttl)) - bill_usd(Setup(True, AUTO))
    amount = dollars(abs(gain_usd))
    if advice.advised.ttl == AUTO and gain_usd <= advice.gain_usd:
        return f"That is {amount} of the saving above."
    effect = "saves" if gain_usd >= 0 else "costs"
    return f"In the same replay, that {effect} {amount} more than beats on {ttl} alone."


def set_up(command: str) -> list[str]:
    return [
        "Set up. This session and new ones are kept warm. "
        "In one that was open before /plugin install, type /reload-plugins.",
        f"/warmline help lists what you can do here. In a shell, the command is `{command}`.",
    ]


def passing_place_warning(folder: str, place: str) -> str:
    return (
        f"warmline runs from {place} ({folder}). If that is moved or deleted, beats stop until you "
        "run `warmline install` again. `uv tool install` gives it a lasting place."
    )
