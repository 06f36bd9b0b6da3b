"""The name and colour of each cause, and the advice for it."""

from warmline.analysis.audit import CauseGroup
from warmline.analysis.setups import Recommendation, Verdict
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.registry import CLIENTS
from warmline.core.collapse import Cause, Suspect
from warmline.wording.collapses import SUSPECT_WORDS

_FOR_CAUSE = {
    Cause.EXPIRED: "Keeping warm pays for some breaks only. Before a long one, /compact.",
    Cause.MODEL_CHANGED: "Each model has its own cache. Switch early, or use a subagent.",
    Cause.TOOLS_CHANGED: "Leave tool search on, and settle MCP servers and deny rules beforehand.",
    Cause.SYSTEM_CHANGED: "Keep the system prompt fixed. Put what varies into a message.",
    Cause.HISTORY_REWRITTEN: "Upgrade Claude Code, and check for a proxy that edits earlier turns.",
    Cause.SETTING_CHANGED: "Choose effort, thinking and fast mode at the start of a session.",
    Cause.UNEXPLAINED: "No cause is on record. `warmline show` charts what came before.",
}
_FOR_SUSPECT = {
    Suspect.SERVER: "Nothing on your side: the cache was still there a turn later.",
    Suspect.LOGIN: "Each account has its own cache. Switch accounts between sessions.",
    Suspect.AGENT_CHANGE: "Each agent has its own prompt and tools. Switch early, or not at all.",
    Suspect.PAUSE: "This cache has no known lifetime. Compact a long session before a break.",
    Suspect.COMMAND: "Run /model, /config, /add-dir and the like early, or just after /compact.",
    Suspect.INSTRUCTIONS: "Edit instructions and skills between sessions.",
    Suspect.MICROCOMPACTION: "Old tool results were cleared. /compact sooner, or upgrade.",
    Suspect.UPGRADE: "Start a new session after an upgrade, rather than resume a long one.",
    Suspect.RESUME: "Leave long sessions open, and resume with the same flags and MCP servers.",
    Suspect.REWIND: "Rewind soon or not far: older points of a conversation expire on their own.",
    Suspect.LOOKBACK: "One turn added over 20 blocks. Send fewer, larger ones.",
    Suspect.TTL_CHANGE: "The TTL drops to 5m on usage credits. Pin it with promptCacheTtl.",
    Suspect.TOOL_LIST: "Let MCP servers connect before the first prompt, and upgrade the client.",
    Suspect.MODE_CHANGE: "Choose the permission mode early. Current clients keep the cache.",
    Suspect.SKILL: "Load skills early, and check them for a `model:` or `effort:` of their own.",
    Suspect.MIDNIGHT: "Older clients put the date in the prefix. Upgrade Claude Code.",
    Suspect.API_ERROR: "Little on your side: a retry can reach a server without the cache.",
    Suspect.INTERRUPT: "Queue a correction rather than interrupt, or upgrade the client.",
    Suspect.THINKING: "Older models drop their thinking at each prompt. Newer ones keep it.",
}
# For the other clients. These replace the advice that names Claude Code or its settings.
_ELSEWHERE: dict[Cause | Suspect, str] = {
    Cause.EXPIRED: "Compact a long session before a break, or start a new one after it.",
    Cause.SETTING_CHANGED: "Choose the reasoning level at the start of a session.",
    Cause.UNEXPLAINED: "Nothing on record changed. A provider can also miss by itself.",
    Suspect.MIDNIGHT: "The date may be in the system prompt. Start a new session on a new day.",
    Suspect.TOOL_LIST: "Settle MCP servers and extensions before the first prompt.",
    Suspect.TTL_CHANGE: "Keep one cache lifetime for a whole session.",
    Suspect.SKILL: "Load skills early in a session.",
}
_FOR_CLIENT: dict[tuple[str, Cause | Suspect], str] = {
    ("api", Cause.EXPIRED): "`warmline backtest --client api` says if beats or a 1h TTL would pay.",
    ("api", Cause.MODEL_CHANGED): "Each model has its own cache. Keep one for a conversation.",
    ("api", Cause.TOOLS_CHANGED): "Send the same tools, in the same order, with every request.",
    ("api", Cause.HISTORY_REWRITTEN): "Only append to the messages. Trim seldom, and much at once.",
    ("api", Cause.SETTING_CHANGED): "Keep thinking, effort, tool_choice and cache_control fixed.",
    ("codex", Cause.EXPIRED): "/compact before a break. Keeping Codex warm saves about nothing.",
    ("codex", Cause.MODEL_CHANGED): "Each model has its own cache. Use /model early, or /new.",
    ("codex", Cause.SETTING_CHANGED): "Choose effort and /fast at the start of a session.",
    ("opencode", Cause.EXPIRED): "/compact before a break. For Claude, OpenCode 2 has `warming`.",
    ("opencode", Cause.SETTING_CHANGED): "Choose the model's variant at the start of a session.",
    ("opencode", Suspect.MICROCOMPACTION): "Old tool results were cleared. See `compaction.prune`.",
    ("pi", Cause.EXPIRED): "/compact before a break. For Claude, try PI_CACHE_RETENTION=long.",
    ("pi", Cause.SETTING_CHANGED): "Choose the thinking level at the start of a session.",
}
# The report gives each cause the same hue.
COLOURS = {
    Cause.EXPIRED: "blue",
    Cause.MODEL_CHANGED: "magenta",
    Cause.TOOLS_CHANGED: "yellow",
    Cause.SYSTEM_CHANGED: "cyan",
    Cause.HISTORY_REWRITTEN: "red",
    Cause.SETTING_CHANGED: "green",
    Cause.UNEXPLAINED: "default",
}
_NOT_YET_JUDGED = "`warmline backtest` says whether keeping warm would pay."
_PARTLY_FIXED = "The recommended change saves some of this. Before a long break, /compact."
_WHILE_ON = "`/warmline hold` covers a planned break. Before a long one, /compact."


def cause_name(cause: Cause, suspect: Suspect | None = None) -> str:
    name = cause.replace("_", " ")
    return f"{name}, likely {SUSPECT_WORDS[suspect]}" if suspect else name


def group_name(group: CauseGroup) -> str:
    name = "likely " * group.costliest.is_likely + cause_name(group.cause, group.suspect)
    client = CLIENTS.get(group.client, CLAUDE_CODE)
    return name if client is CLAUDE_CODE else f"{client.title}: {name}"


def advice(group: CauseGroup, recommendation: Recommendation | None) -> str:
    if group.client != CLAUDE_CODE.name:
        reason = group.suspect or group.cause
        if own := _FOR_CLIENT.get((group.client, reason)) or _ELSEWHERE.get(reason):
            return own
    if group.cause is Cause.EXPIRED:
        if recommendation is None:
            return _NOT_YET_JUDGED
        if recommendation.verdict is Verdict.CHANGE:
            return _PARTLY_FIXED
        if recommendation.present.is_on:
            return _WHILE_ON
    return _FOR_SUSPECT[group.suspect] if group.suspect else _FOR_CAUSE[group.cause]
