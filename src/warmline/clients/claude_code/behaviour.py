"""Claude Code's behaviour that affects beats, as observed on 2.1.358."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from warmline.core.cache import Price
from warmline.core.collapse import Cause, Change, Field
from warmline.core.request import Request, Usage
from warmline.core.thread import BeatShape, IdleCompaction
from warmline.providers.anthropic.models import canonical_model
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M

CLIENT = "claude"
IDLE_COMPACTION = IdleCompaction(
    least_tokens=200_000, ttl_s=TTL_1H, after_s=54 * 60, over_s=56 * 60, client=CLIENT
)

SUGGESTION_WITHIN_S = 30  # after a reply ends; long enough for the user's Stop hooks to run

# The API refuses a one-token cap below the thinking budget, and changing the budget would miss the
# cache. So this beat keeps the conversation's own output cap. Its reply is usually just "ok".
UNCAPPED_BEAT = BeatShape(output_tokens=200, most_output_tokens=64_000)
# A beat that is a turn also pays for its notice and its reply.
TURN_BEAT = BeatShape(input_tokens=600, most_output_tokens=2000)
SUMMARY_TOKENS = 5000  # assumed for what a compaction writes
COMPACTION = BeatShape(input_tokens=2000, output_tokens=SUMMARY_TOKENS, most_output_tokens=32_000)
_ALWAYS_ON_A_BUDGET = re.compile(r"claude-(3-7-sonnet|(haiku|sonnet|opus)-4(-[15])?)")
_ADAPTIVE_BY_CHOICE = re.compile(r"claude-(sonnet|opus)-4-6")

# The client's own labels for cache misses. Its expiry label is left out, as it cannot see beats.
CLIENT_CHANGES = {
    "model_changed": Change(Cause.MODEL_CHANGED, "model changed", field=Field.MODEL),
    "tools_changed": Change(Cause.TOOLS_CHANGED, "tools changed"),
    "defer_loading_changed": Change(Cause.TOOLS_CHANGED, "tool search changed"),
    "system_prompt_changed": Change(Cause.SYSTEM_CHANGED, "system prompt changed"),
    "fast_mode_changed": Change(Cause.SETTING_CHANGED, "fast mode changed", field=Field.SPEED),
    "effort_changed": Change(Cause.SETTING_CHANGED, "effort changed", field=Field.EFFORT),
    "thinking_mode_changed": Change(Cause.SETTING_CHANGED, "thinking changed"),
    "messages_rewritten": Change(Cause.HISTORY_REWRITTEN, "earlier messages changed"),
    "cache_scope_or_ttl_changed": Change(Cause.SETTING_CHANGED, "TTL changed", False, Field.TTL),
    "thinking_display_changed": Change(Cause.SETTING_CHANGED, "thinking display changed", False),
    "auto_mode_changed": Change(Cause.SETTING_CHANGED, "auto mode changed", False),
    "overage_changed": Change(Cause.SETTING_CHANGED, "usage credits began or ended", False),
    "betas_changed": Change(Cause.SETTING_CHANGED, "beta headers changed", False),
    "extra_body_changed": Change(Cause.SETTING_CHANGED, "extra body changed", False),
}


def idle_compaction(least_tokens: int | None) -> IdleCompaction:
    """The rule under CLAUDE_CODE_IDLE_COMPACT_MIN_TOKENS, whose floor is 100k."""
    least_tokens = max(100_000, least_tokens or IDLE_COMPACTION.least_tokens)
    return replace(IDLE_COMPACTION, least_tokens=least_tokens)


def thinks_on_a_budget(model: str, is_adaptive_off: bool) -> bool:
    """Whether the client gives this model a token budget while thinking is on."""
    name = canonical_model(model)
    is_by_choice = is_adaptive_off and _ADAPTIVE_BY_CHOICE.fullmatch(name)
    return bool(is_by_choice or _ALWAYS_ON_A_BUDGET.fullmatch(name))


def suggestion_usd(request: Request, price: Price) -> float:
    """Estimates the highest cost of the prompt suggestion that follows this request.

    The client skips the suggestion after a large cache write. So beats that prevent such a write
    also cause a suggestion.
    """
    reply_tokens = request.usage.output
    return price.cost_usd(Usage(500, request.prefix_tokens, reply_tokens, 0, 30))


def default_ttl_s(window_percents: Sequence[float]) -> int:
    """The TTL that the client picks by itself: 1h on a subscription within its limits, else 5m.

    Only a subscription's replies say how full its windows are.
    """
    return TTL_1H if window_percents and max(window_percents) < 100 else TTL_5M


def account_of(config: str | Path) -> str:
    """Identifies an account by its config folder's real path. An empty path means ~/.claude."""
    return os.path.realpath(os.path.expanduser(config or "~/.claude"))
