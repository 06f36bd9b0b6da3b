"""The words for waste: the name of each kind, its fix, and the evidence in one line."""

from warmline.core.cache import MISS_TOKENS
from warmline.core.collapse import Basis, Cause, Field, LeakKind, Proof, Shortfall, Suspect
from warmline.core.prefix_cache import Section, Slip
from warmline.core.program_pauses import PauseRecord, Verdict
from warmline.wording.quantities import count, duration, first_few, printable, tokens

SHORTENED = 'ttl = "auto" had picked 5m, and Claude Code\'s own 1h would have lasted'
MOST_CHANGES_NAMED = 4
ONLY_THE_PROVIDER = "Only the provider is left."
SUSPECT_WORDS = {
    Suspect.SERVER: "the server",
    Suspect.LOGIN: "a new login",
    Suspect.AGENT_CHANGE: "a switch of agent",
    Suspect.PAUSE: "a pause",
    Suspect.COMMAND: "a settings command",
    Suspect.INSTRUCTIONS: "new instructions",
    Suspect.MICROCOMPACTION: "microcompaction",
    Suspect.UPGRADE: "a client upgrade",
    Suspect.RESUME: "a resume",
    Suspect.REWIND: "a rewind",
    Suspect.LOOKBACK: "the lookback limit",
    Suspect.TTL_CHANGE: "a change of TTL",
    Suspect.TOOL_LIST: "a new tool list",
    Suspect.MODE_CHANGE: "a mode change",
    Suspect.SKILL: "a skill",
    Suspect.MIDNIGHT: "midnight",
    Suspect.API_ERROR: "a retry after an API error",
    Suspect.INTERRUPT: "an interrupt",
    Suspect.THINKING: "dropped thinking",
    Suspect.LAG: "the provider's lag",
    Suspect.CONTEXT_EDIT: "a context edit",
    Suspect.IMAGES: "evicted images",
    Suspect.FORK: "a fork",
    Suspect.WEB_SEARCH: "a web search",
    Suspect.SHRANK: "a trimmed prompt",
    Suspect.NEW_PROMPT: "a prefix that changes between turns",
}
_LEAK_WORDS = {
    LeakKind.UNCACHED_HISTORY: "history sent uncached",
    LeakKind.UNMARKED_PREFIX: "shared prefix with no marker",
    LeakKind.VARYING_PREFIX: "shared prefix varies",
    LeakKind.PREFIX_EXPIRED: "shared prefix expired",
    LeakKind.PREFIX_MISSED: "shared prefix not found",
    LeakKind.PARALLEL_WRITES: "parallel calls wrote one prefix",
    LeakKind.UNREAD_WRITES: "writes that nothing read",
    LeakKind.NEEDLESS_HOUR: "1h writes where 5m would do",
    LeakKind.MARKERS_IGNORED: "markers ignored upstream",
    LeakKind.REPAIR_LEARNING: "repair was still learning",
}
# Each follows "N requests" and a number of tokens, in that order.
_LEAK_EVIDENCE = {
    LeakKind.UNCACHED_HISTORY: "sent {} tokens again uncached",
    LeakKind.UNMARKED_PREFIX: "wrote {} tokens again, as no marker was at or near their end",
    LeakKind.VARYING_PREFIX: "could not read {} tokens",
    LeakKind.PREFIX_EXPIRED: "wrote {} tokens again after their entry had expired",
    LeakKind.PREFIX_MISSED: "wrote {} tokens again, though their entry was warm and unchanged",
    LeakKind.PARALLEL_WRITES: "wrote {} tokens that another call was still writing",
    LeakKind.UNREAD_WRITES: "wrote {} tokens that no later request began with",
    LeakKind.NEEDLESS_HOUR: "wrote {} tokens for an hour, which no read after 5m paid for",
    LeakKind.MARKERS_IGNORED: "had markers, but {} repeated tokens were neither read nor written",
}
_LAST_MARKERS = {
    None: "there was no cache_control marker",
    Section.TOOLS: "only the tools had a marker",
    Section.SYSTEM: "the last marker was on the system prompt",
    Section.MESSAGES: "the last marker had not moved to the newest message",
}
_OR_REPAIR = ", or have warmline do it: `proxy --repair`, or `repair=True`."
_SAME_PROMPT = (
    "The prompt was the same. Check for a gateway that rotates accounts or workspaces, and send "
    "`diagnostics` to have the API name the cause."
)
_FOR_CAUSE: dict[Cause | LeakKind, str] = {
    Cause.EXPIRED: "/compact before a long break. `warmline backtest` says if beats would pay.",
    Cause.MODEL_CHANGED: "Each model has its own cache. Switch early, or use a subagent.",
    Cause.TOOLS_CHANGED: "Leave tool search on, and settle MCP servers and deny rules beforehand.",
    Cause.SYSTEM_CHANGED: "Keep the system prompt fixed. Put what varies into a message.",
    Cause.HISTORY_REWRITTEN: "Upgrade Claude Code, and check for a proxy that edits earlier turns.",
    Cause.SETTING_CHANGED: "Choose effort, thinking and fast mode at the start of a session.",
    Cause.UNEXPLAINED: "No cause is on record. `warmline show` charts what came before.",
    LeakKind.UNCACHED_HISTORY: "Check that caching is on, and that no gateway drops cache_control.",
    LeakKind.UNMARKED_PREFIX: "Put a marker on the last block that requests share" + _OR_REPAIR,
    LeakKind.VARYING_PREFIX: "Keep the tools and system prompt fixed. Put what varies last.",
    LeakKind.PREFIX_EXPIRED: 'Let beats keep it warm, or give its marker a "ttl" of "1h".',
    LeakKind.PREFIX_MISSED: _SAME_PROMPT,
    LeakKind.PARALLEL_WRITES: "Start the others once the first reply has begun" + _OR_REPAIR,
    LeakKind.UNREAD_WRITES: "Mark only what requests share, and not the end" + _OR_REPAIR,
    LeakKind.NEEDLESS_HOUR: 'Take the "ttl" out of cache_control' + _OR_REPAIR,
    LeakKind.REPAIR_LEARNING: "Nothing on your side: repair tries a marker to see if it pays.",
    LeakKind.MARKERS_IGNORED: "A gateway strips your markers, or the endpoint has no cache.",
}
_FOR_SUSPECT = {
    Suspect.SERVER: "Nothing on your side: the cache was still there, on another server.",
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
    Suspect.THINKING: "Use a newer model. Older ones drop their thinking at each prompt.",
    Suspect.LAG: "Nothing on your side: this provider caches a prompt's end some requests late.",
    Suspect.CONTEXT_EDIT: "An extension edited an earlier message. Edit seldom, and much at once.",
    Suspect.IMAGES: "Each new image pushes out an old one. /compact, or give images to a subagent.",
    Suspect.FORK: "The fork did not get its parent's cache. Fork early, or give it a short brief.",
    Suspect.WEB_SEARCH: "Little on your side: a search's results are not cached for the next step.",
    Suspect.SHRANK: "Something cut earlier messages. Look for a plugin or proxy that prunes them.",
    Suspect.NEW_PROMPT: "Look for restarts between turns, or a plugin that edits the prompt.",
}
# For the other clients. These replace the advice that names Claude Code or its settings.
_ELSEWHERE: dict[Cause | LeakKind | Suspect, str] = {
    Cause.EXPIRED: "Compact a long session before a break, or start a new one after it.",
    Cause.SETTING_CHANGED: "Choose the reasoning level at the start of a session.",
    Cause.UNEXPLAINED: "Nothing on record changed. A provider can also miss by itself.",
    Suspect.MIDNIGHT: "The date may be in the system prompt. Start a new session on a new day.",
    Suspect.TOOL_LIST: "Settle MCP servers and extensions before the first prompt.",
    Suspect.TTL_CHANGE: "Keep one cache lifetime for a whole session.",
    Suspect.SKILL: "Load skills early in a session.",
}
_FOR_CLIENT: dict[tuple[str, Cause | LeakKind | Suspect], str] = {
    ("api", LeakKind.UNCACHED_HISTORY): (
        'Add cache_control={"type": "ephemeral"} to each request' + _OR_REPAIR
    ),
    ("api", Cause.UNEXPLAINED): _SAME_PROMPT,
    ("api", Suspect.SERVER): _SAME_PROMPT,
    ("api", Suspect.LOOKBACK): "One turn added over 20 blocks. Mark its start too" + _OR_REPAIR,
    ("api", Cause.EXPIRED): "`warmline backtest --client api` says if beats or a 1h TTL would pay.",
    ("api", Cause.MODEL_CHANGED): "Each model has its own cache. Keep one for a conversation.",
    ("api", Cause.TOOLS_CHANGED): "Send the same tools, in the same order, with every request.",
    ("api", Cause.HISTORY_REWRITTEN): "Only append to the messages. Trim seldom, and much at once.",
    ("api", Cause.SETTING_CHANGED): "Keep thinking, effort, tool_choice and cache_control fixed.",
    ("codex", Cause.EXPIRED): "/compact before a break. Keeping Codex warm saves about nothing.",
    ("codex", Cause.MODEL_CHANGED): "Each model has its own cache. Use /model early, or /new.",
    ("codex", Suspect.THINKING): "Use GPT-5.6 or newer. Older ones drop reasoning at each prompt.",
    ("codex", Cause.SETTING_CHANGED): "Choose effort and /fast at the start of a session.",
    ("opencode", Cause.EXPIRED): "/compact before a break. For Claude, OpenCode 2 has `warming`.",
    ("opencode", Cause.SETTING_CHANGED): "Choose the model's variant at the start of a session.",
    ("opencode", Suspect.MICROCOMPACTION): "Old tool results were cleared. See `compaction.prune`.",
    ("pi", Cause.SETTING_CHANGED): "Choose the thinking level at the start of a session.",
}


def cause_name(cause: Cause | LeakKind, suspect: Suspect | None = None) -> str:
    name = _LEAK_WORDS[cause] if isinstance(cause, LeakKind) else cause.replace("_", " ")
    return f"{name}, likely {SUSPECT_WORDS[suspect]}" if suspect else name


def fix_for(cause: Cause | LeakKind, suspect: Suspect | None, client: str) -> str:
    reason = suspect or cause
    elsewhere = _FOR_CLIENT.get((client, reason)) or _ELSEWHERE.get(reason)
    if elsewhere and client != "claude":
        return elsewhere
    return _FOR_SUSPECT[suspect] if suspect else _FOR_CAUSE[cause]


def providers_misses(provider: str, share: float, usual_share: float) -> str:
    return (
        f"{ONLY_THE_PROVIDER} {provider} misses {share:.1%} of quick requests here, and "
        f"{usual_share:.1%} in public sessions."
    )


def cached_part(cached_tokens: int) -> str:
    part = f"only the first {tokens(cached_tokens)}" if cached_tokens else "nothing"
    return f"{part} had been cached"


def slip_evidence(requests: int, slip: Slip) -> str:
    what = _LEAK_EVIDENCE[slip.cause].format(tokens(slip.billed.prompt_tokens))
    is_unmarked = slip.cause is LeakKind.UNCACHED_HISTORY
    why = slip.variation or (_LAST_MARKERS[slip.marked_section] if is_unmarked else "")
    return f"{count(requests, 'request')} {what}" + f": {why}" * bool(why)


def why_losing(record: PauseRecord) -> str:
    what = f"calls to {printable(record.tool)}" if record.tool else "open conversations"
    if record.stopped is Verdict.BROKEN:
        return f"the requests that follow {what} cannot read the cache; see `warmline audit`"
    return f"too few {what} have come back from a long pause; use a hold for one that will"


def evidence(
    shortfall: Shortfall,
    proofs: list[Proof],
    suspects: tuple[Suspect, ...],
    beaten_at: float | None,
) -> str:
    """Describes a collapse's evidence. `beaten_at` is the time of the gap's last hit, if any."""
    request, shrunk = shortfall.request, -shortfall.growth_tokens
    notes = [_proof(each, shortfall, beaten_at) for each in proofs]
    notes = notes or [_where_the_read_stopped(shortfall)]
    if shortfall.has_shrunk and (shrunk >= MISS_TOKENS or not proofs):
        notes.append(f"the prompt shrank by {tokens(shrunk)}")
    if suspects:
        notes.append("likely " + " or ".join(SUSPECT_WORDS[each] for each in suspects))
    if request.commands and not (proofs and proofs[0].cause is Cause.EXPIRED):
        notes.append("after " + " and ".join(request.commands))
    if proofs:
        return "; ".join(notes)
    if Suspect.THINKING in suspects:
        notes.append("a new prompt followed a turn with thinking")
    if shortfall.old_line_returned:
        notes.append("a later request read the lost prefix again")
    if shortfall.is_old_line:
        notes.append("it read a prefix that an earlier request had lost")
    if Suspect.NEW_PROMPT in suspects and (seen := shortfall.prompt_misses):
        notes.append(
            f"{seen.missed_prompts} of {seen.prompts} new prompts missed, "
            f"and {seen.missed_steps} of {seen.steps} tool steps"
        )
    if shortfall.changes == []:
        notes.append("the recorded requests share their prefix")
    if shortfall.request.miss_reason:
        notes.append(f"the server says {shortfall.request.miss_reason}")
    return "; ".join([*notes, _age(shortfall, beaten_at)])


def _proof(proof: Proof, shortfall: Shortfall, beaten_at: float | None) -> str:
    before, after = shortfall.previous, shortfall.request
    match proof.field or proof.basis:
        case Basis.SERVER:
            return f"the server says {after.miss_reason}"
        case Basis.CLOCK if proof.is_likely:
            age = _age(shortfall, beaten_at)
            return f"likely expired: {age}, and the provider promises no lifetime"
        case Basis.CLOCK if not before.ttl_s:
            return f"{_age(shortfall, beaten_at)}, longer than any TTL that the provider offers"
        case Basis.CLOCK:
            return _age(shortfall, beaten_at)
        case Field.MODEL:
            return f"model {before.model} → {after.first_model}"
        case Field.SPEED if before.model != after.first_model:
            return f"speed {before.model} → {after.first_model}"
        case Field.SPEED:
            return "speed standard → fast" if after.fast else "speed fast → standard"
        case Field.EFFORT:
            return f"effort {before.effort} → {after.effort}"
        case Field.TTL:
            return f"TTL {duration(before.ttl_s or 0)} → {duration(after.ttl_s or 0)}"
    return first_few([change.what for change in proof.changes], MOST_CHANGES_NAMED)


def _age(shortfall: Shortfall, beaten_at: float | None) -> str:
    previous = shortfall.previous
    age = duration(shortfall.request.start - (beaten_at or previous.start))
    ttl = f", on a {duration(previous.ttl_s)} TTL" if previous.ttl_s else ""
    return f"{age} since the last {'beat' if beaten_at else 'request'}{ttl}"


def _where_the_read_stopped(shortfall: Shortfall) -> str:
    read = shortfall.request.usage.cache_read
    if not read:
        what, where = "nothing read", "tools or system"
    elif read <= shortfall.head_tokens:
        what, where = f"only the first {tokens(read)} read", "tools, system or the first messages"
    else:
        what, where = f"read stopped at {tokens(read)}", "inside the conversation"
    # A cache with no set lifetime can also lose any part by itself, so the place proves nothing.
    return f"{what}: {where}" if shortfall.previous.ttl_s else what
