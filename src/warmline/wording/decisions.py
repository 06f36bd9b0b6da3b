"""Puts decisions, and a subscription's limits, into words.

The mod's process loads this, so it must not import Rich.
"""

import time

from warmline.core.limits import FIVE_HOUR, WEEKLY, LimitLevel, LimitUnits, Window
from warmline.core.policy import Action, Decision
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.thread import TtlChoice
from warmline.wording.quantities import count, day_and_time, dollars, duration, printable

_NAMES = {FIVE_HOUR: "5-hour", WEEKLY: "weekly", "requests": "request", "spend_limit": "spend"}

_SENTENCES = {
    Reason.WORTH_IT: "a beat is likely to pay for itself",
    Reason.HELD: "you asked for a hold",
    Reason.PROMISED: "warmline shortened the cache lifetime, so it makes up Claude Code's hour",
    Reason.UNPRICED_ALLOWED: "you allowed beats at an unknown price",
    Reason.REQUESTED: "you asked for a beat",
    Reason.COMPACTION_OWED: "Claude Code would have done so after 54 idle minutes",
    Reason.COMPACTION_ASKED: "you asked for it, unless you come back first",
    Reason.COMPACTION_PAYS: "beats stop here, and a summary is cheaper to come back to",
    Reason.WORKING: "a request is under way",
    Reason.QUEUED: "today's budget has room only once other beats are answered",
    Reason.COLD: "the cache has expired",
    Reason.TOO_LATE: "a beat would not arrive in time",
    Reason.CLOCK_JUMPED: "the clock went back, so the cache's age is unknown",
    Reason.NOT_CACHED: "the last request cached nothing",
    Reason.MODEL_CHANGED: "the model changed, and each has its own cache",
    Reason.SETTING_CHANGED: "effort, thinking, fast mode or plugins changed",
    Reason.ACCOUNT_CHANGED: "the login is being changed",
    Reason.COMPACTED: "the conversation was compacted",
    Reason.COMPACTS_SOON: "Claude Code compacts it after 54 idle minutes",
    Reason.ONE_OFF_SETTINGS: "the last turn used a one-off model or effort",
    Reason.REWOUND: "the conversation was rewound",
    Reason.FINISHED: "the subagent has finished",
    Reason.CLOSED: "the session was closed or cleared",
    Reason.NOT_AWAITED: "nothing shows that the program will continue this conversation",
    Reason.MISSED: "the last beat missed the cache",
    Reason.KEEPS_MISSING: "beats keep missing, so they rest for a day",
    Reason.REFUSED: "the API refused the beat's credentials",
    Reason.THROTTLED: "the API is rate-limited or overloaded",
    Reason.FAILED: "the last beat failed or got no answer in time",
    Reason.BUDGET_THINKING: "this request can't be kept warm while thinking has a token budget",
    Reason.RAN_ON: "the last beat's turn went on past its reply",
    Reason.UNDELIVERED: "the last beat never reached the API",
    Reason.KEPT_ELSEWHERE: "something else is keeping it warm",
    Reason.NO_REQUEST_YET: "a session can't be kept warm until it has had a reply since it opened",
    Reason.UNMAPPED: "warmline has no way to reach this session",
    Reason.WORKER: "it runs in a worker's worktree",
    Reason.IN_USE: "the session is busy",
    Reason.PREFIX_CHANGED: "a beat would not match what the session cached",
    Reason.CANNOT_SEND: "a beat cannot be sent",
    Reason.CHANNELS_OFF: "notices are being dropped, so channels seem to be off",
    Reason.EXCLUDED: "you excluded this folder",
    Reason.FAST_MODE: "fast mode can't be kept warm",
    Reason.NOT_RENEWABLE: "a read does not renew this provider's cache",
    Reason.FORCED_OUTPUT: (
        "with an output format or a forced tool_choice, a beat could start a built-in or MCP tool; "
        'give cache_control a "ttl" of "1h" instead'
    ),
    Reason.SERVER_THREAD: "a conversation held by the server cannot be replayed; pass thread=False",
    Reason.UNREPEATABLE: "the last request cannot safely be repeated",
    Reason.SUBSCRIPTION_TOKEN: "no beat is sent with a subscription's token; use an API key",
    Reason.MEMORY_FULL: "the proxy has no room to keep the request; raise --max-held-mb",
    Reason.OBSERVING: "warmline was told only to observe",
    Reason.PAUSED: "warmline is paused",
    Reason.UNINSTALLED: "warmline was uninstalled",
    Reason.BAD_SETTINGS: "warmline's settings have an error",
    Reason.OVER_BUDGET: "too little is left of today's beat budget",
    Reason.OVER_SHARE: "its caller has spent its share of the budget",
    Reason.NEAR_RATE_LIMIT: "a usage limit is nearly full",
    Reason.OUTSIDE_HOURS: "it is outside the hours you set for beats",
    Reason.MOST_BEATS: "this break has had the most beats allowed",
    Reason.IDLE_TOO_LONG: "it has been idle for longer than you allow",
    Reason.TOO_SMALL: "it is below the size you set for beats",
    Reason.UNPRICED: "this model has no known price",
    Reason.FREE_WRITES: "this endpoint has not charged for caching",
    Reason.SPENT_A_REWRITE: "beats have cost as much as a cold return",
    Reason.NOT_WORTH_IT: "a beat would cost more than it is likely to save",
    Reason.LOSING_MONEY: "beats have been losing you money lately",
    Reason.OUTLIVES_TTL: "your caches outlast their lifetime anyway",
}
_HOLD = "A hold keeps it warm anyway, such as `warmline hold 2h`."
NEEDS_THE_MACHINE = "This computer must stay awake, and a closed session can't be kept warm."
KEEP_WHOLE = (
    "A longer hold keeps it whole. So does `warmline config set keep_full_context true`, "
    'for as long as beats pay. Claude Code\'s "idleCompaction": false turns this compaction off.'
)
_REMEDIES = {
    Reason.NOT_WORTH_IT: _HOLD,
    Reason.SPENT_A_REWRITE: _HOLD,
    Reason.LOSING_MONEY: "They start again once they would have paid.",
    Reason.KEEPS_MISSING: "`warmline log` shows the misses, and `warmline resume` tries again.",
    Reason.COMPACTS_SOON: "A hold past that time keeps it whole, such as `warmline hold 2h`.",
    Reason.COMPACTION_OWED: KEEP_WHOLE,
    Reason.PAUSED: "`warmline resume` ends the pause.",
    Reason.UNINSTALLED: "`warmline install` brings it back.",
    Reason.BAD_SETTINGS: "`warmline config` shows it.",
    Reason.UNPRICED: "`warmline config --help` shows how to add one.",
    Reason.EXCLUDED: "`warmline config` lists those, as exclude.",
    Reason.OVER_BUDGET: "`warmline config set daily_budget_usd DOLLARS` changes it.",
    Reason.OVER_SHARE: "`warmline config set daily_budget_usd DOLLARS` changes every share.",
}
# The setting behind each limit that applies only once the user has set it.
_SETTINGS: dict[Reason | None, str] = {
    Reason.OUTSIDE_HOURS: "active_hours",
    Reason.MOST_BEATS: "max_beats",
    Reason.IDLE_TOO_LONG: "max_idle",
    Reason.TOO_SMALL: "min_context_tokens",
}
# If a return saves less than this many beats, the size is to blame and not the odds.
SMALL_PRIZE_BEATS = 5
FEW_PAUSES = 10  # with fewer, a choice of TTL rests mostly on what is usual


def limit_name(kind: str) -> str:
    return f"{_NAMES.get(kind, kind.replace('_', ' '))} limit"


def describe_level(level: LimitLevel | Window, now: float) -> str:
    """Such as "weekly limit 82% used, resets Tue 09:00"."""
    resets = day_and_time(level.resets_at, now)
    return f"{limit_name(level.kind)} {level.percent:.0f}% used, resets {resets}"


def share_of_limit(usd: float | None, units: LimitUnits) -> str | None:
    """Such as "about 3% of your weekly limit (estimated)". The sign of `usd` is left out.

    An amount that is under 1% of the week is given as a share of five hours, if that is known.
    """
    rates = units.percent_per_usd
    if not usd or not rates:
        return None
    is_weekly = abs(usd) * rates.get(WEEKLY, 0) >= 1 or FIVE_HOUR not in rates
    kind = WEEKLY if is_weekly else FIVE_HOUR
    percent = abs(usd) * rates[kind]
    if percent < 0.1:
        share = "under 0.1% of"
    elif percent < 150:
        share = f"about {percent:.{1 if percent < 0.95 else 0}f}% of"
    else:
        share = f"about {percent / 100:.1f} times"
    return f"{share} your {limit_name(kind)} (estimated)"


def beat_price(usd: float | None) -> str:
    """Whole cents would show a quote of $0.0152 as twice a bill of $0.0149."""
    return f"${usd:.3f}" if usd and 0.01 <= usd < 0.02 else dollars(usd)


def why(decision: Decision) -> str:
    reason, appraisal = decision.reason, decision.appraisal
    detail = printable(decision.detail, "")  # it can hold a file's name
    if reason is Reason.CLOSED and detail:  # a program's conversation
        return detail
    if decision.is_team_budget:
        used_up = "too little is left of the team's beat budget for today"
        return (
            f"the team's beat budget can't be reached. {detail.rstrip('.')}" if detail else used_up
        )
    if decision.is_capped and reason in _SETTINGS:
        return f"your administrator's {_SETTINGS[reason]} rules out the next beat"
    if window := decision.window:
        used = f"your {limit_name(window.kind)} is {window.percent:.0f}% used"
        if decision.action is not Action.STOP:
            keeper = "a hold" if reason is Reason.HELD else "the hour of a shortened lifetime"
            return f"{used}, but {keeper} goes on until {decision.hold_percent:g}%"
        return f"{used} (resets {time.strftime('%a %H:%M', time.localtime(window.resets_at))})"
    if decision.is_replaced:
        return "you began a newer session in this folder"
    if appraisal and reason is Reason.WORTH_IT:
        return f"worth it, at {beat_price(appraisal.beat_usd)} a beat"
    if appraisal and reason is Reason.NOT_WORTH_IT:
        is_small = appraisal.prize_usd < SMALL_PRIZE_BEATS * appraisal.beat_usd
        if is_small:
            return "it is too small for a beat to pay"
        return "a return that late is too unlikely for a beat to pay"
    return _SENTENCES[reason] + (f": {detail}" if detail else "")


def remedy(decision: Decision) -> str:
    """A sentence on what the user can do about a stop. Empty if there is nothing."""
    if decision.is_team_budget:
        return "" if decision.detail else "Your administrator sets it, as team_daily_budget_usd."
    if decision.is_capped:
        return "`warmline config` shows your administrator's limits."
    if setting := _SETTINGS.get(decision.reason):
        return f"`warmline config unset {setting}` lifts that limit."
    if decision.reason is Reason.NEAR_RATE_LIMIT:
        if decision.window and decision.window.percent >= decision.hold_percent:
            return f"Even a hold stops at {decision.hold_percent:g}%, to leave the rest to you."
        return f"A hold goes on until {decision.hold_percent:g}%, such as `warmline hold 2h`."
    return _REMEDIES.get(decision.reason, "")


def verdict(decision: Decision) -> str:
    if decision.reason is Reason.WORKING:
        return "working"
    if decision.reason in COMPACTING:
        return f"compacting before the cache ends: {why(decision)}"
    return f"{'no beats' if decision.action is Action.STOP else 'keeping warm'}: {why(decision)}"


def why_this_ttl(choice: TtlChoice) -> str:
    if choice.ttl_s is None:
        reason = f": {_SENTENCES[choice.reason]}" if choice.reason else ""
        if setting := _SETTINGS.get(choice.reason):
            reason = f": your {setting} could stop the beats that a shorter one needs"
        return f"the cache lifetime is left to Claude Code{reason}"
    chosen = f"warmline chose the {duration(choice.ttl_s)} cache lifetime"
    if choice.margin_usd <= 0 or choice.pauses < FEW_PAUSES:
        return f"{chosen}: at this model's prices it is likely cheaper, beats included"
    pauses = count(choice.pauses, "break")
    return f"{chosen}: over your last {pauses} it was {dollars(choice.margin_usd)} cheaper"
