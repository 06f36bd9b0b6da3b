"""The one request type, and its usage. A request holds times, counts and names, never text."""

from enum import StrEnum
from typing import Final

from msgspec import Struct, field

MAIN = "main"  # the thread of a session's own conversation, as against a subagent's
MOST_OPENING_TOKENS = 60_000  # the rest of a larger first prompt is pasted, or a resumed history
# Stands in `Request.tools` where a source says that a tool was called, but not which.
UNNAMED_TOOL = ("",)


class Usage(Struct, frozen=True, gc=False):
    """The tokens that one request was billed for.

    A provider offers one or two cache lifetimes. Writes are counted apart for the shorter and the
    longer, under the names that reports and the ledger give them.
    """

    input: int = 0
    cache_read: int = 0
    cache_write_short: int = field(default=0, name="cache_write_5m")
    cache_write_long: int = field(default=0, name="cache_write_1h")
    output: int = 0

    @property
    def cache_write(self) -> int:
        return self.cache_write_short + self.cache_write_long

    @property
    def cached_tokens(self) -> int:
        """The size of the prefix that the request leaves in the cache."""
        return self.cache_read + self.cache_write_short + self.cache_write_long

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write_short + self.cache_write_long

    def between(self, start: int, end: int) -> "Usage":
        """How the prompt was billed from one token to another, both beyond what was read."""
        long = max(0, min(end, self.cache_read + self.cache_write_long) - start)
        written = max(0, min(end, self.cached_tokens) - start)
        return Usage(end - start - written, 0, written - long, long)


class Pass(Struct, frozen=True, array_like=True, gc=False):
    """One of several runs of a model that were billed as one request."""

    model: str
    usage: Usage
    is_aside: bool  # an advisor or a summariser made the pass, with a prompt of its own


class Wait(StrEnum):
    """What a thread waits on after a reply."""

    USER = "user"
    TOOL = "tool"  # also a dialog, a question or a subagent


class Trigger(StrEnum):
    """What caused a request."""

    PROMPT = "prompt"  # from a person, or from the caller of a headless run
    TOOL_RESULT = "tool_result"
    BEAT = "beat"  # from warmline, by a route whose beats are turns
    OTHER = "other"  # a notification, a teammate, a hook or a subagent's brief


class Preceding:
    """What can happen between two requests. These are plain bits, as a Flag is too slow."""

    PROMPT: Final = 1
    TOOL_RESULT: Final = 1 << 1
    OTHER_INPUT: Final = 1 << 2
    COMPACTION: Final = 1 << 3
    MICROCOMPACTION: Final = 1 << 4
    RESUME: Final = 1 << 5
    SKILL: Final = 1 << 6
    MODE_CHANGE: Final = 1 << 7
    NEW_DAY: Final = 1 << 8
    INTERRUPT: Final = 1 << 9
    API_ERROR: Final = 1 << 10
    TOOL_LIST: Final = 1 << 11
    BEAT: Final = 1 << 12  # a beat arrived as a notice
    TYPED_BEAT: Final = 1 << 13  # a hook said that the prompt was a beat
    RETUNING: Final = 1 << 14  # a command that can change the model, effort, speed or login ran
    CANCELLED: Final = 1 << 15  # the latest such command was left without a change
    LOGIN: Final = 1 << 16
    COMMAND: Final = 1 << 17  # a command that can change the system prompt or the tools ran
    AGENT_CHANGE: Final = 1 << 18  # another agent, with its own prompt and tools, took over
    INSTRUCTIONS: Final = 1 << 19  # the client recorded new instructions
    REWIND: Final = 1 << 20  # the client took back the latest turns
    FORK: Final = 1 << 21  # the thread began as a copy of another
    CONTEXT_EDIT: Final = 1 << 22  # the client recorded an edit to an earlier message
    WEB_SEARCH: Final = 1 << 23  # the provider ran a search within the reply
    IMAGE: Final = 1 << 24
    CLIENT_BITS: Final = 32  # from this bit on, a client's parser may keep notes of its own

    INPUT: Final = PROMPT | TOOL_RESULT | OTHER_INPUT


class SharedPause(Struct, frozen=True, array_like=True, gc=False):
    """A pause in the use of a prefix that a program's conversations share."""

    tokens: int
    ttl_s: int
    most_beats: int
    returned_at: float = 0
    is_hit: bool = False
    renewed_at: float = 0


class Expectation(Struct, frozen=True, array_like=True, gc=False):
    """What the library or the proxy knew of the pause after a program's request."""

    head_tokens: int = 0  # what would stay cached with no beats
    is_awaited: bool = False  # a return was expected when the first beat neared
    is_certain: bool = False
    held_until: float = 0
    renewed_at: float = 0  # the start of the last real beat
    most_beats: int | None = None  # set if the program's record stopped an awaited pause's beats
    is_trimmed: bool = False  # a beat would leave out what follows the last marker
    is_proven: bool = False  # the program's record says that such pauses end
    is_broken: bool = False  # this request could not have read what the one before it cached
    shared: SharedPause | None = None  # set if this was the last request to use such a prefix


class Request(Struct, array_like=True, gc=False):
    """One API call, whether a live route, a history or a trace reports it.

    The index and the ledger store it by position. So a new field goes last, with a default.
    """

    session: str
    thread: str
    start: float
    end: float
    model: str
    usage: Usage  # of the first pass, because that pass met the cache
    provider: str
    client: str = ""
    version: str | None = None  # of the client
    project: str = ""
    ttl_s: int | None = None  # how long its cache lives; None if no write has shown that
    fast: bool = False
    us_only: bool = False  # which costs more
    effort: str | int | None = None
    is_headless: bool = False
    events: int = 0  # the `Preceding` bits since the request before it
    inputs: int = 0  # messages since the request before it, apart from tool results
    miss_reason: str | None = None  # the server's own diagnosis
    passes: tuple[Pass, ...] = ()  # empty if there was only one
    context_tokens: int | None = None  # the prefix's size, if `usage` sums passes it does not list
    # The reply
    tools: tuple[str, ...] = ()  # the names of the tools that it called
    blocks: int = 0  # apart from tool calls
    has_thinking: bool = False
    reply_events: int = 0  # the `Preceding` bits that its tool calls imply for the next request
    # Where the request stands in a history
    previous: int | None = None  # the position in its series of the request before it
    previous_end: float | None = None  # identifies that request outside the series
    states_ttl: bool = False  # old clients and gateways do not split writes by lifetime
    message_id: str = ""
    expectation: Expectation | None = None  # set for all API traffic, and for nothing else
    commands: tuple[str, ...] = ()  # those since the request before it that can change a prefix
    caller: str = ""  # the service or key that sent it through a proxy

    @property
    def is_api(self) -> bool:
        """Whether a program sent it through the library or the proxy."""
        return self.expectation is not None

    @property
    def is_beat(self) -> bool:
        """A beat's notice that was folded into a real turn does not make a beat of that turn."""
        if self.events & Preceding.TYPED_BEAT:
            return True
        causes = Preceding.BEAT | Preceding.PROMPT | Preceding.TOOL_RESULT
        return self.events & causes == Preceding.BEAT

    @property
    def trigger(self) -> Trigger:
        if self.is_beat:
            return Trigger.BEAT
        if self.events & Preceding.PROMPT:
            return Trigger.PROMPT
        return Trigger.TOOL_RESULT if self.events & Preceding.TOOL_RESULT else Trigger.OTHER

    @property
    def by_person(self) -> bool:
        """Whether a person's prompt or answer caused it, and not a tool, a cron job or a loop."""
        return self.events & (Preceding.PROMPT | Preceding.TYPED_BEAT) == Preceding.PROMPT

    @property
    def waits_on(self) -> Wait:
        return Wait.TOOL if self.tools else Wait.USER

    @property
    def after_compact(self) -> bool:
        return bool(self.events & Preceding.COMPACTION)

    @property
    def is_rebuild(self) -> bool:
        return self.previous is None or self.after_compact

    @property
    def first_model(self) -> str:
        """This differs from `model` after a refusal, when a second model answers."""
        return self.passes[0].model if self.passes else self.model

    @property
    def billed_passes(self) -> tuple[Pass, ...]:
        return self.passes or (Pass(self.model, self.usage, is_aside=False),)

    @property
    def last_usage(self) -> Usage:
        """The usage of the pass that shows the size of the conversation."""
        for each in reversed(self.passes):
            if not each.is_aside:
                return each.usage
        return self.usage

    @property
    def prefix_tokens(self) -> int:
        """The size of the prefix that the request leaves in the cache."""
        usage = self.last_usage if self.passes else self.usage  # a replay asks very often
        return self.context_tokens or usage.cached_tokens

    def is_fast(self, model: str) -> bool:
        """Whether this model's pass was fast. An advisor, or a model that refused, never is."""
        return self.fast and model == self.model
