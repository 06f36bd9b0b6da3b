"""The text of `warmline install` and `/warmline setup`: the terms, the questions, the outcome."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.setups import AUTO, Recommendation, Setup, Verdict
from warmline.core.limits import Limits
from warmline.views import recommendation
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


FULL_CONTEXT_QUESTION = Question(
    key="keep_full_context",
    lines=[
        "Claude Code compacts a session of 200k+ tokens once you have been away for 54 minutes. "
        "warmline can keep it whole for as long as beats pay."
    ],
    text="Keep large sessions whole?",
    default=False,
    unasked_lines=[
        "Claude Code still compacts a session of 200k+ tokens after 54 idle minutes. "
        "`warmline install --keep-full-context` keeps it whole."
    ],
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
        "cache costs an extra $0.72 (5m cache lifetime) or $1.17 (1h). Unless you ask for a hold, "
        f"the beats of one break never cost more than that. {allowance}"
    )
    return [
        ("Cost", cost),
        ("Limits", f"Beats count against a subscription's usage limits.{guard}"),
        ("Terms", "Subscription terms restrict automated use, and don't say if beats count."),
        ("To stop", "`warmline pause` for now, `warmline uninstall` for good."),
    ]


def install_question(advice: Recommendation | None) -> Question:
    lines = []
    if advice:
        said = [recommendation.what_to_do(advice), recommendation.why(advice)]
        said += [_other_steps(advice), recommendation.caveat(advice)]
        lines = [" ".join(filter(None, said))]
    return Question(
        key="install",
        lines=lines,
        text="Turn warmline on?",
        default=not advice or advice.verdict is Verdict.TOO_EARLY or advice.advised.is_on,
        unasked_lines=lines,
    )


def _other_steps(advice: Recommendation) -> str:
    """The recommended steps, less those that the install's own questions cover."""
    present, advised = advice.present, advice.advised
    done = Setup(present.is_on or advised.is_on, AUTO if advised.ttl == AUTO else present.ttl)
    return recommendation.how(replace(advice, present=done))


def ttl_question(advice: Recommendation | None) -> Question:
    is_advised = bool(advice and advice.advised.ttl == AUTO)
    may_be_subscription = not advice or not advice.comparison or advice.may_be_subscription
    offer = "warmline can pick each new session's cache lifetime: 5m with beats, or 1h."
    lines = [offer, _gain_from_picking(advice)]
    if may_be_subscription and not (advice and recommendation.caveat(advice)):
        lines.append(recommendation.SUBSCRIPTION_CAVEAT)
    return Question(
        key="ttl",
        lines=[" ".join(lines)],
        text="Let warmline pick?",
        default=is_advised and not may_be_subscription,
        unasked_lines=["`warmline install --ttl auto` lets it pick the lifetime."] * is_advised,
    )


def _gain_from_picking(advice: Recommendation | None) -> str:
    if not advice or not advice.comparison or advice.verdict is Verdict.TOO_EARLY:
        return "There is too little history to estimate the gain."
    ttl, bill_usd = advice.present.ttl, advice.comparison.bill_usd
    gain_usd = bill_usd(Setup(True, ttl)) - bill_usd(Setup(True, AUTO))
    effect = f"{'saves' if gain_usd >= 0 else 'costs'} {dollars(abs(gain_usd))}"
    return f"In the same replay, that {effect} more than beats on {ttl} alone."


def set_up(command: str) -> list[str]:
    return [
        "Set up. This session and new ones are kept warm. "
        "In one that was open before /plugin install, type /reload-plugins.",
        f"/warmline shows this session. For reports and settings, run `{command}` in a shell.",
    ]


def passing_place_warning(python: str, place: str) -> str:
    return (
        f"warmline runs from {place} ({python}). If that is moved or deleted, beats stop until you "
        "run `warmline install` again. `uv tool install` or `pipx install` gives it a lasting place."
    )
