"""Which headers pass through the proxy, and what the `x-warmline-` headers say."""

import re
from hashlib import blake2b
from math import inf
from typing import Any

from aiohttp import http_writer
from multidict import CIMultiDict, CIMultiDictProxy

from warmline.errors import WarmlineError
from warmline.sdk.calls import Intent
from warmline.wording.quantities import parse_duration

Headers = CIMultiDict[str] | CIMultiDictProxy[str]

LABEL, HOLD, FINISH = "x-warmline-label", "x-warmline-hold", "x-warmline-finish"
SERVICE = "x-warmline-service"
OWN_HEADERS = (LABEL, HOLD, FINISH, SERVICE)
LONGEST_LABEL, LONGEST_SERVICE = 200, 64
# aiohttp's own limit is 8 kB, which a company's login token can pass.
HEADER_LIMITS: dict[str, Any] = {"max_line_size": 2**16, "max_field_size": 2**16}
# These describe one connection, and not the message.
HOP_BY_HOP = (
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
READABLE_ENCODINGS = ("gzip", "deflate", "identity")
# A gateway can take its credential under a name of its own.
_SAYS_WHO = re.compile(r"auth|cookie|key$|secret|token$|workspace")
_NOT_IN_A_NAME = re.compile(r"[^\w.-]")


def keep_header_bytes() -> None:
    """Make aiohttp send a header's bytes as they came.

    Node sends Latin-1. aiohttp reads such a byte as a surrogate and then leaves it out, and has no
    option for that, so this replaces its private function with its own check and a lossless encode.
    """

    def serialize(status_line: str, headers: CIMultiDict[str]) -> bytes:
        lines = [status_line, *(f"{name}: {value}" for name, value in headers.items())]
        http_writer._safe_header("".join(lines))
        return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")

    http_writer._serialize_headers = serialize


def passed_on(headers: Headers) -> CIMultiDict[str]:
    listed = (name.strip().lower() for name in headers.get("connection", "").split(","))
    dropped = {*HOP_BY_HOP, *listed, *OWN_HEADERS}
    return CIMultiDict(pair for pair in headers.items() if pair[0].lower() not in dropped)


def ask_for_readable_reply(headers: CIMultiDict[str]) -> None:
    """Keep only the encodings in which warmline can read the reply's usage."""
    offered = [each.strip() for each in headers.get("accept-encoding", "identity").split(",")]
    readable = [each for each in offered if each.partition(";")[0].lower() in READABLE_ENCODINGS]
    if readable != offered:
        headers["accept-encoding"] = ", ".join(readable) or "identity"


def tenant_of(headers: Headers) -> str:
    """A digest of the request's credentials. It stays in memory."""
    named = ((name.lower(), value) for name, value in headers.items())
    found = [(n, v) for n, v in named if _SAYS_WHO.search(n) and "idempotency" not in n]
    return blake2b(ascii(sorted(found)).encode()).hexdigest()


def caller_of(headers: Headers) -> str:
    """Tells keys apart for the budget's shares. It is stored, so it has only three bytes."""
    key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
    return f"key:{blake2b(ascii(key).encode(), digest_size=3).hexdigest()}"


def service_of(headers: Headers) -> str:
    """A name is only a label, so an odd one is cleaned and fails no request."""
    return _NOT_IN_A_NAME.sub("-", headers.get(SERVICE, ""))[:LONGEST_SERVICE]


def intent_of(headers: Headers) -> Intent:
    for name in map(str.lower, headers):
        if name.startswith("x-warmline-") and name not in OWN_HEADERS:
            raise WarmlineError(f"The header {name} is unknown. Use {', '.join(OWN_HEADERS)}.")
    label, hold, finish = headers.get(LABEL, ""), headers.get(HOLD), headers.get(FINISH, "false")
    if not label.isprintable():  # perhaps because it is in Latin-1
        label = label.encode(errors="surrogateescape").decode("latin-1")
    if not label.isprintable() or len(label) > LONGEST_LABEL:
        raise WarmlineError(f"{LABEL} must be printable text of up to {LONGEST_LABEL} characters.")
    if finish not in ("true", "false"):
        raise WarmlineError(f"{FINISH} is {finish!r}. Give true or false.")
    hold_s = None
    if hold not in (None, "false"):
        hold_s = inf if hold == "true" else parse_duration(hold or "")
        if not hold_s:
            raise WarmlineError(f"{HOLD} is {hold!r}. Give true, or a length such as 2h.")
        if finish == "true":
            raise WarmlineError(f"{HOLD} and {FINISH} contradict each other. Send only one.")
    return Intent(label=label, hold_s=hold_s, is_last=finish == "true")
