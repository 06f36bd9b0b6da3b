"""Merges the rows of one reply into its request, however a client or gateway split them."""

import re

from msgspec.structs import replace

from warmline.clients.claude_code.transcripts.rows import RowMessage
from warmline.core.request import Preceding, Request, Usage
from warmline.providers.anthropic.usage import Counts, adopt_passes, states_ttl

_RANDOM_RUN = re.compile(r"(?:^|[_-])(?![A-Za-z]+(?:[_-]|$))[0-9A-Za-z]{8}")
# What a call to one of the client's own tools does to the request that follows.
TOOL_EVENTS = {
    "ToolSearch": Preceding.TOOL_LIST,
    "EnterPlanMode": Preceding.MODE_CHANGE,
    "ExitPlanMode": Preceding.MODE_CHANGE,
    "Skill": Preceding.SKILL,
}


def is_random(name: str | None) -> bool:
    """Whether an id can tell requests apart. A gateway's word, counter or zeros cannot."""
    return bool(name and "000000" not in name and _RANDOM_RUN.search(name))


def same_prompt(one: Usage, other: Usage) -> bool:
    return (
        one.cache_read == other.cache_read
        and one.input == other.input
        and one.cache_write == other.cache_write
    )


def complete(request: Request, counts: Counts, usage: Usage, is_final: bool) -> None:
    """Takes in another row of the same reply. Early rows carry partial counts, or estimates."""
    if counts.speed == "fast":
        request.fast = True
    if counts.iterations and len(counts.iterations) > 1:
        adopt_passes(request, counts.iterations)
    elif not request.passes:
        request.states_ttl = request.states_ttl or states_ttl(counts)
        known = request.usage
        if usage.input == usage.prompt_tokens == known.prompt_tokens:  # only the total
            usage = replace(known, output=usage.output)
        if usage.output < known.output and not is_final:  # an early row, written again
            request.usage = _fullest(_unsettled(usage, known, True), known)
        else:
            is_later = is_final or usage.output > known.output
            request.usage = _fullest(_unsettled(known, usage, is_later), usage)


def _unsettled(early: Usage, late: Usage, is_later: bool) -> Usage:
    """The counts of an early row that a late row does not overrule.

    A gateway may first estimate the prompt, or report all of it as input. A late row may also
    leave out counts, and so it overrules only those that it has.
    """
    if late.cached_tokens and (is_later or not early.cached_tokens):
        keeps_input = early.cached_tokens and not late.input
        written = late.cache_write or (
            early.cache_write if early.cache_read == late.cache_read else 0
        )
        long = min(early.cache_write_long, written)
        return Usage(early.input if keeps_input else 0, 0, written - long, long, early.output)
    # A late row may repeat just the uncached input. Far more than that is the whole prompt.
    is_whole = not early.cached_tokens or late.input > early.input + early.cached_tokens / 2
    if is_later and late.input and is_whole:
        return Usage(output=early.output)
    return early


def _fullest(one: Usage, other: Usage) -> Usage:
    long = max(one.cache_write_long, other.cache_write_long)
    return Usage(
        max(one.input, other.input),
        max(one.cache_read, other.cache_read),
        max(one.cache_write, other.cache_write) - long,
        long,
        max(one.output, other.output),
    )


def note_reply(request: Request, message: RowMessage) -> None:
    if message.diagnostics and message.diagnostics.cache_miss_reason:
        request.miss_reason = message.diagnostics.cache_miss_reason.type
    if isinstance(message.content, list):
        for block in message.content:
            if block.type == "tool_use":
                request.tools += (block.name or "",)
                if block.name in TOOL_EVENTS:
                    request.reply_events |= TOOL_EVENTS[block.name]
            else:
                request.blocks += 1
                if block.type == "thinking":
                    request.has_thinking = True
