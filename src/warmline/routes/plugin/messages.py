"""What the plugin's mod reports, and the orders that it gets back."""

import re

from msgspec import Struct

from warmline.clients.claude_code import behaviour
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.thread import Thread, TtlChoice
from warmline.providers.anthropic.models import may_be_fast
from warmline.store.rate_limits import RateLimitReading

# A background command that never ends, by one of its first words: `npm run dev`, `node server.js`.
# A path such as /dev/null is no such word, nor is a branch's name, and `up -d` ends at once.
SERVER_COMMAND = re.compile(
    r"""(?:^|[;&|("']) \s* (?:\w+=\S*\s+)* (?!\s|(?:cd|git|echo|pytest)\s) (?:[^\s;&|]+\s+){0,4}
    (?: (?:dev|serve|start|watch|up)(?::\S+)? | (?:run|http\.|\S*-)?server | \S*server\.(?:js|py) )
    (?![^\s;&|)"']|\s+-d\b) | \s--watch\b | \btail\s+-[fF]\b""",
    re.VERBOSE,
)


class ClientUsage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    ephemeral_1h_input_tokens: int = 0
    model: str = ""

    def split(self, written_1h: int) -> Usage:
        written_5m = self.cache_creation_input_tokens - written_1h
        read = self.cache_read_input_tokens
        return Usage(self.input_tokens, read, written_5m, written_1h, self.output_tokens)


class Note(Struct, frozen=True, kw_only=True, tag_field="kind"):
    number: int


class RequestNote(Note, frozen=True, tag="request"):
    session: str
    thread: str
    start: float
    end: float
    usage: ClientUsage
    calls_tool: bool
    by_person: bool
    has_text: bool = True  # and was not interrupted
    is_opening: bool = False
    follows_tool: bool = False  # it carried tool results
    has_slept: bool = False  # the machine slept in the gap that this request ends
    fast: bool = False  # the session's setting, which only some models follow
    effort: str | int | None = None
    last_pass_tokens: int | None = None  # set if a server tool made `usage` a sum


class RenewalNote(Note, frozen=True, tag="renewed"):
    """The client's own cache clock for the main thread has moved."""

    at: float
    cost_usd: float = 0  # by which the client's own total rose meanwhile


class TurnEndNote(Note, frozen=True, tag="turn_ended"):
    pass


class HaltNote(Note, frozen=True, tag="halt"):
    thread: str
    reason: Reason


class DeclinedNote(Note, frozen=True, tag="compaction_declined"):
    pass


class AnswerNote(Note, frozen=True, tag="answer"):
    beat_id: int
    start: float
    end: float
    usage: ClientUsage | None = None
    second_usage: ClientUsage | None = None
    status: int | None = None
    unsent: bool = False


AnyNote = RequestNote | RenewalNote | TurnEndNote | HaltNote | DeclinedNote | AnswerNote


class BackgroundJob(Struct, frozen=True):
    type: str
    command: str = ""
    is_old: bool = False  # it was already running at the end of an earlier turn

    @property
    def will_wake_the_session(self) -> bool:
        if self.type not in ("shell", "monitor"):
            return True
        return not self.is_old and not SERVER_COMMAND.search(self.command)


class Resumed(Struct, frozen=True):
    """What the client says of a conversation that it has just loaded."""

    time: float
    tokens: int
    idle_s: float = 0
    write_usd: float = 0


class ClientCache(Struct, frozen=True):
    model: str = ""
    fast: bool = False
    tokens: int = 0  # 0 before the first reply, and from a compaction to the next one
    miss_causes: tuple[str, ...] = ()
    resumed: Resumed | None = None

    @property
    def is_fast(self) -> bool:
        return self.fast and may_be_fast(self.model)


class ModReport(Struct, frozen=True, kw_only=True):
    """A mod loaded before an upgrade goes on sending these, so a new field needs a default."""

    owner: str
    session: str
    project: str
    account: str = ""  # CLAUDE_CONFIG_DIR, as the session has it
    events: tuple[AnyNote, ...] = ()
    sending: tuple[int, ...] = ()  # the beats that have left, and have had no answer yet
    working: tuple[str, ...] = ()
    parked: tuple[str, ...] = ()  # subagents that wait on background work of their own
    rate_limits: tuple[RateLimitReading, ...] = ()
    jobs: tuple[BackgroundJob, ...] = ()
    has_draft: bool = False
    compacts_when_idle: bool = False
    idle_compaction_tokens: int | None = None  # the user's own threshold for that
    is_compaction_off: bool = False  # the user has told warmline not to compact this session
    is_interactive: bool = False
    is_compaction_asked: bool = False
    is_compaction_refused: bool = False  # by the client, since the last beat
    ttl_choice: TtlChoice | None = None
    is_logging_in: bool = False
    thinking: bool = True
    is_adaptive_thinking_off: bool = False
    cache: ClientCache = ClientCache()

    @property
    def own_ttl_s(self) -> int:
        return behaviour.default_ttl_s([each.percent for each in self.rate_limits])

    def is_main(self, thread: Thread) -> bool:
        """After /clear, the same mod also owns the main thread of the session before."""
        return thread.is_main and thread.session == self.session


class BeatOrder(Struct, frozen=True):
    id: int
    thread: str
    at: float
    deadline: float
    abandon_at: float
    is_uncapped: bool
    is_compaction: bool
    is_double: bool  # it also renews the prefix up to the last tool result
    stops_short: bool  # it renews only that


class ColdWarning(Struct, frozen=True):
    """What to tell a person who starts to type after `since`."""

    since: float
    text: str


class Orders(Struct, kw_only=True):
    beats: list[BeatOrder]
    review_at: float | None
    keeps_full_context: bool
    plans_compaction: bool = False
    own_ttl_s: int = 0  # what a session goes back to, when it may not keep warmline's choice
    keeps_ttl_from: float | None = None
    line: str | None = None
    is_line_a_warning: bool = False
    verdict: str = ""  # the mod asks again when its status snapshot has another
    notices: list[str] = []
    cold_warning: ColdWarning | None = None
