"""The state kept about a process's traffic. Only the worker's thread uses it."""

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from uuid import uuid4

from warmline.core.policy import Decision
from warmline.core.reasons import Reason
from warmline.core.request import Request, Usage
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.sdk.beats import BeatAttempt, RepeatableRequest
from warmline.sdk.prompts import MarkedPrefix


class EndCause(StrEnum):
    """Why a line's beats ended while its cache was still warm."""

    FINISHED = "the program said that the conversation was over"
    BLOCK_ENDED = "its conversation() block ended; label() names a conversation and ends nothing"
    CLIENT_CLOSED = "its client or event loop was closed; keep one client open for the process"
    EXITED = "its process exited; `warmline proxy` outlives short processes"
    PROXY_STOPPED = "the proxy was stopped"
    MOVED = "another process continued the conversation"


@dataclass(eq=False, slots=True)
class ConversationBlock:
    """A `conversation()` block."""

    name: str
    is_open: bool = True
    latest: "Turn | None" = None
    waiting: set["Turn"] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Turn:
    id: str
    line: "Line"
    keys: list[object]  # a later request that has one of these continues this turn
    end: float
    tool: str | None  # the first tool that the reply called
    scope: ConversationBlock | None
    is_spent: bool = False  # its hold has ended, or the request that answers it has failed
    held_until: float | None = None  # set by its request, and not by a `hold` block


@dataclass(eq=False, slots=True, weakref_slot=True)
class Head:
    """A marked prefix that conversations open with, such as a system prompt."""

    tokens: int = 0  # unknown until a conversation's first request reads it
    lines: set["Line"] = field(default_factory=set)  # the warm lines that start with it
    is_foreign: bool = False  # another process was keeping it warm

    @property
    def shared_tokens(self) -> int:
        return self.tokens if self.is_foreign or len(self.lines) > 1 else 0


@dataclass(eq=False, slots=True)
class Logged:
    """A request as the request log has it."""

    request: Request
    file: Path | None = None  # None until it is written
    has_paused: bool = False  # the gap after it has lasted long enough for a beat


def new_thread_name() -> str:
    return uuid4().hex[:8]


@dataclass(eq=False, slots=True)
class Line:
    """A cached prefix, which grows with its conversation. Conversations can share one at first."""

    account: str
    prefix: MarkedPrefix
    latest: Request
    session: str
    ttl_s: int
    name: str = field(default_factory=new_thread_name)
    prefix_tokens: int | None = None  # None where the usage does not show it
    had_beat: bool = False  # in this gap
    expires_at: float = 0
    turns: OrderedDict[Turn, None] = field(default_factory=OrderedDict)
    waiting: OrderedDict[Turn, None] = field(default_factory=OrderedDict)
    heads: list[Head] = field(default_factory=list)
    markers: list[int] = field(default_factory=list)  # the baseline's keys for its latest request
    lasting_tokens: int | None = None  # cached for an hour, on a line that lives five minutes
    cleared_tokens: int = 0  # what context editing removed from its latest request
    repeat: RepeatableRequest | None = None
    request_bytes: int = 0
    obstacle: Reason | None = None
    wake_at: float | None = None  # when the machine is to review it
    sending: BeatAttempt | None = None
    stop: Decision | None = None  # why this gap's beats ended or never began
    end_cause: EndCause | None = None
    inherited_tokens: int = 0  # what others keep warm, as the last process to have it knew
    is_lost: bool = False  # it expired while a turn was waiting
    logged: Logged | None = None  # its own latest request

    def update_ttl(self, prefixes: list[MarkedPrefix], usage: Usage) -> None:
        """Set the TTL to that of the last marker, unless the usage shows a shorter write."""
        self.ttl_s = min(
            prefixes[-1].ttl_s,
            ANTHROPIC.rules.written_ttl_s(usage, ran_server_tool=True) or self.ttl_s,
        )
        if prefixes[0].ttl_s <= prefixes[-1].ttl_s:
            self.lasting_tokens = None
        elif usage.cache_write_long or self.lasting_tokens is None:
            self.lasting_tokens = usage.cache_read + usage.cache_write_long

    @property
    def tool(self) -> str | None:
        """The first tool that the line's latest reply called."""
        return next(iter(self.latest.tools), None)

    @property
    def shared_tokens(self) -> int:
        """How many of the line's tokens would stay cached with no beats."""
        heads = (head.shared_tokens for head in self.heads)
        return max(self.lasting_tokens or 0, self.inherited_tokens, *heads)
