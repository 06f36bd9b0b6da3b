"""An assistant row's usage, in all the forms that clients and gateways write it."""

import re

from msgspec.structs import replace

from warmline.core.logged import LoggedRequest, Pass
from warmline.core.usage import Usage
from warmline.history.rows import Counts, Message

_RANDOM_RUN = re.compile(r"(?:^|[_-])(?![A-Za-z]+(?:[_-]|$))[0-9A-Za-z]{8}")
_MAIN_PASSES = (None, "message", "fallback_message")


def is_random(name: str | None) -> bool:
    """Whether an id can tell requests apart. A gateway's word, counter or zeros cannot."""
    return bool(name and "000000" not in name and _RANDOM_RUN.search(name))


def usage_of(counts: Counts) -> Usage:
    """The total written is the authority: a copied row can be zeroed but for its split."""
    written, long = counts.cache_creation_input_tokens, 0
    if split := counts.cache_creation:
        long = split.ephemeral_1h_input_tokens or 0
        if written is None:
            written = long + (split.ephemeral_5m_input_tokens or 0)
        elif long > written:
            long = written
    return Usage(
        counts.input_tokens or 0,
        counts.cache_read_input_tokens or 0,
        (written or 0) - long,
        long,
        counts.output_tokens or 0,
    )


def states_ttl(counts: Counts) -> bool:
    split = counts.cache_creation
    return bool(
        split
        and (split.ephemeral_1h_input_tokens or split.ephemeral_5m_input_tokens)
        and counts.cache_creation_input_tokens != 0
    )


def adopt_passes(request: LoggedRequest, iterations: list[Counts]) -> None:
    """With an advisor the top level sums the passes, and after a refusal it shows only the last."""
    first = next((each for each in iterations if each.type in _MAIN_PASSES), None)
    if first is None or len(iterations) < len(request.passes):
        return
    if iterations[-1].type == "fallback_message":
        request.model = iterations[-1].model or request.model
        # A refusal before any output is reported but, in most categories, not billed.
        iterations = [each for each in iterations if each.output_tokens or each is iterations[-1]]
        first = next(each for each in iterations if each.type in _MAIN_PASSES)
    request.usage, request.states_ttl = usage_of(first), states_ttl(first)
    request.passes = tuple(
        Pass(each.model or request.model, usage_of(each), each.type not in _MAIN_PASSES)
        for each in iterations
    )


def same_prompt(one: Usage, other: Usage) -> bool:
    return (
        one.cache_read == other.cache_read
        and one.input == other.input
        and one.cache_write == other.cache_write
    )


def complete(request: LoggedRequest, counts: Counts, usage: Usage) -> None:
    """Take in a later row of the same reply. Early rows carry partial counts."""
    if counts.speed == "fast":
        request.fast = True
    if counts.iterations and len(counts.iterations) > 1:
        adopt_passes(request, counts.iterations)
    elif not request.passes:
        known = request.usage
        if not request.states_ttl and states_ttl(counts):
            request.states_ttl = True  # so far, its split was a guess
            known = replace(known, cache_write_5m=known.cache_write, cache_write_1h=0)
        request.usage = _fullest(known, usage)


def _fullest(one: Usage, other: Usage) -> Usage:
    # Some gateways first report the whole prompt as input, and only later say what was read.
    if one.cached_tokens == 0 < other.cached_tokens:
        one = Usage(output=one.output)
    long = max(one.cache_write_1h, other.cache_write_1h)
    return Usage(
        max(one.input, other.input),
        max(one.cache_read, other.cache_read),
        max(one.cache_write, other.cache_write) - long,
        long,
        max(one.output, other.output),
    )


def note_reply(request: LoggedRequest, message: Message) -> None:
    if message.diagnostics and message.diagnostics.cache_miss_reason:
        request.miss_reason = message.diagnostics.cache_miss_reason.type
    if isinstance(message.content, list):
        for block in message.content:
            if block.type == "tool_use":
                request.tools += (block.name or "",)
            else:
                request.blocks += 1
                if block.type == "thinking":
                    request.has_thinking = True
