"""The recommendation in sentences, for every screen that shows it. Commands are in backticks."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from warmline.analysis.setups import (
    AUTO,
    ENOUGH_PAUSES,
    ENOUGH_REQUESTS,
    Comparison,
    Recommendation,
    Setup,
    Verdict,
)
from warmline.core.timing import DAY_S
from warmline.views.terminal import day_span
from warmline.wording.quantities import count, dollars

_SWITCHES = {
    (False, False): "Leave warmline off",
    (False, True): "Turn warmline on",
    (True, False): "Turn warmline off",
    (True, True): "Keep warmline on",
}


def sentences(advice: Recommendation) -> list[str]:
    """What to do, what that saves and how to do it."""
    return [each for each in (what_to_do(advice), why(advice), how(advice), caveat(advice)) if each]


def what_to_do(advice: Recommendation) -> str:
    present, advised = advice.present, advice.advised
    if advice.verdict is Verdict.TOO_EARLY:
        return "There is too little history to say whether keeping warm pays."
    if advice.verdict is Verdict.UNPRICED:
        return "Without a price for your models, warmline can't say whether keeping warm pays."
    switch = _SWITCHES[present.is_on, advised.is_on]
    is_new = advised.ttl != present.ttl
    if advised.ttl == AUTO:
        picking = "pick" if is_new else "go on picking"
        return f"{switch}, and let it {picking} each session's cache lifetime."
    return f"{switch}, and {'switch to' if is_new else 'stay on'} the {advised.ttl} cache lifetime."


def why(advice: Recommendation) -> str:
    comparison = advice.comparison
    if advice.verdict is Verdict.UNPRICED:
        return (
            "Add one under [prices] in the settings, or try "
            "`warmline backtest --price-as claude-opus-5-6`."
        )
    if comparison is None or advice.verdict is Verdict.TOO_EARLY:
        return (
            f"That takes {ENOUGH_REQUESTS} requests and {ENOUGH_PAUSES} breaks in interactive "
            "sessions. Ask again after a day or two of work."
        )
    amount = f"{dollars(abs(advice.gain_usd))}, or {abs(advice.share_of_bill):.1%}"
    is_off = advice.verdict is Verdict.KEEP and not advice.advised.is_on
    effect = f"{'saves only' if is_off else 'saves'} {amount}"
    if advice.gain_usd < 0:
        effect = f"loses {amount}"
    if abs(advice.gain_usd) < 0.005:
        effect = "makes no difference"
    elif advice.verdict is Verdict.KEEP and advice.present.ttl == AUTO:
        effect += f", against the {advice.baseline_ttl} lifetime alone"
    subject = "that" if advice.verdict is Verdict.CHANGE else "it"
    risk = possible_loss(advice.gain_usd, advice.margin_usd)
    return f"In a replay of {period(comparison)}, {subject} {effect}.{risk}"


def possible_loss(gain_usd: float, margin_usd: float) -> str:
    """A sentence to follow a gain, if its 90% range reaches below zero."""
    low_usd, high_usd = gain_usd - margin_usd, gain_usd + margin_usd
    if gain_usd < 0.005 or low_usd > -0.005:
        return ""
    return f" The likely range includes a loss: {dollars(low_usd)} to {dollars(high_usd)}."


def how(advice: Recommendation) -> str:
    present, advised = advice.present, advice.advised
    picks = advised.ttl == AUTO != present.ttl
    steps = []
    if advised.is_on and not present.is_on:
        steps.append(f"run `warmline install{' --ttl auto' * picks}`")
    elif present.is_on and not advised.is_on:
        steps.append("run `warmline uninstall`")
    elif picks:
        steps.append("run `warmline config set ttl auto`")
    elif present.ttl == AUTO != advised.ttl:
        steps.append("run `warmline config set ttl default`")
    if setting := ttl_setting(advice):
        steps.append(f"set `{setting}` in Claude Code's settings.json")
        if advice.overriding_variable:
            steps.append(f"remove {advice.overriding_variable}, which outranks that setting")
    text = ", and ".join(steps)
    return text and f"{text[0].upper()}{text[1:]}."


def caveat(advice: Recommendation) -> str:
    is_shorter = advice.advised.ttl != advice.present.ttl and advice.advised.ttl != "1h"
    if not (advice.may_be_subscription and advice.advised.is_on and is_shorter):
        return ""
    return "On a subscription, up to 12 beats an hour then count against your limits."


def ttl_setting(advice: Recommendation) -> str:
    """The line for Claude Code's settings.json, or "" if its TTL needs no change there."""
    ttl = advice.advised.ttl
    return (
        ""
        if ttl in (advice.present.ttl, advice.baseline_ttl, AUTO)
        else f'"promptCacheTtl": "{ttl}"'
    )


def period(comparison: Comparison) -> str:
    days = "day" if comparison.days == 1 else count(comparison.days, "day")
    if comparison.end - comparison.start < (2 * comparison.days + 7) * DAY_S:
        return f"your last {days} of work"
    return f"the {days} of work spread over {day_span(comparison.start, comparison.end)}"


def setup_name(setup: Setup) -> str:
    if setup.ttl == AUTO:
        return "warmline picks the lifetime"
    return f"{setup.ttl} lifetime, warmline {'on' if setup.is_on else 'off'}"


def recommendation(advice: Recommendation | None) -> Iterator[RenderableType]:
    """The same lines on every screen, and then an empty one."""
    if advice is None:
        return
    first, *rest = sentences(advice)
    yield Text(first, "bold green" if advice.verdict is Verdict.CHANGE else "bold")
    yield from (Padding(Text(each), (0, 0, 0, 3), expand=False) for each in rest)
    yield ""
