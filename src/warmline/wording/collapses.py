"""The evidence for a collapse, as one line of text."""

from warmline.core.collapse import Basis, Explanation, Field, Proof, Shortfall, Suspect
from warmline.wording.quantities import duration, first_few, tokens

MOST_CHANGES_NAMED = 4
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
}


def evidence(shortfall: Shortfall, explanation: Explanation, beaten_at: float | None = None) -> str:
    """Describes a collapse's evidence. `beaten_at` is the time of the gap's last hit, if any."""
    if explanation.proofs:
        return "; ".join([_proof(each, shortfall, beaten_at) for each in explanation.proofs])
    notes = [_where_the_read_stopped(shortfall)]
    if explanation.suspects:
        notes.append("likely " + " or ".join(SUSPECT_WORDS[each] for each in explanation.suspects))
    if shortfall.old_line_returned:
        notes.append("the next turn read the old line again")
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
        return "nothing read: tools or system"
    if read <= shortfall.head_tokens:
        return f"only the first {tokens(read)} read: tools, system or the first messages"
    return f"read stopped at {tokens(read)}: inside the conversation"
