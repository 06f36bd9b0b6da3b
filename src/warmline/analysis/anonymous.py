"""Anonymises a result: every string is numbered or blanked, unless warmline itself wrote it."""

import re
from collections import defaultdict
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from warmline.clients.claude_code.doctor.rules import RULES, Finding
from warmline.core.request import MAIN

Result = TypeVar("Result", bound=Struct)

_OWN_WORDS = {
    "baseline_ttl",
    "by",
    "client",
    "fix",
    "latest_ttl",
    "longest_ttl",
    "overriding_variable",
    "percent_per_usd",
    "reason",
    "rule",
    "title",
    "ttl",
}
_OWN_SNIPPETS = {rule.snippet for rule in RULES}
# A name keeps its number throughout, so that the parts of a report still refer to each other.
_NUMBERED = {
    "project": "project",
    "name": "project",
    "session": "session",
    "thread": "subagent",
    "model": "model",
    "unpriced_models": "model",
}
# A gateway's or a cloud's name for a model can hold a team's name or an account's number.
_PUBLIC_MODEL = re.compile(
    r"claude(-\d+)*-(opus|sonnet|haiku|fable|mythos)(-\d+)*|gpt-[\d.]+(-(codex|mini|sol|terra|astra|luna))*"
)


def anonymous(result: Result) -> Result:
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def alias(field: str, text: str) -> str:
        kind = _NUMBERED.get(field)
        if field in _OWN_WORDS or (field, text) == ("thread", MAIN):
            return text
        if kind == "model" and _PUBLIC_MODEL.fullmatch(text):
            return text
        if kind is None or not text:
            return ""
        return f"{kind} {numbers[kind].setdefault(text, len(numbers[kind]) + 1)}"

    def scrub(field: str, value: Any) -> Any:
        match value:
            case None | int() | float() | Enum():
                return value
            case str():
                return alias(field, value)
            case Finding() if value.snippet in _OWN_SNIPPETS:
                return replace(value, evidence="")
            case Struct():
                return replace(value, **{k: scrub(k, item) for k, item in asdict(value).items()})
            case dict():
                return {scrub(field, key): scrub(field, item) for key, item in value.items()}
            case _:
                return type(value)(scrub(field, item) for item in value)

    scrubbed: Result = scrub("", result)
    return scrubbed
