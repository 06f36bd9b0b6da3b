"""Which conversation a request continues, and which cached prefix keeps that conversation warm.

Only the worker's thread uses this state. It holds digests, and a request only for its beats.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol
from uuid import uuid4

from warmline.core.collapse import Collapse
from warmline.core.policy import Decision
from warmline.core.prefix_cache import Point
from warmline.core.program_pauses import Pause, Verdict
from warmline.core.reasons import Reason
from warmline.core.request import Request, Usage
from warmline.core.timing import DAY_S
from warmline.engine.transaction import Transaction
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.sdk.beats import BeatAttempt, BeatSource
from warmline.sdk.prompts import MarkedPrefix, Prompt
from warmline.sdk.request_log import Logged

MOST_WARM_LINES = 50_000
# A line that has ended holds only digests, which explain the collapse if it comes back.
MOST_ENDED_LINES = 10_000
ENDED_LINES_LAST_S = DAY_S
MOST_TURNS_ON_A_LINE = 20_000
# While the ledger cannot be written, a line's entries beyond this many are dropped.
MOST_ENTRIES_ON_A_LINE = 1000


class LedgerEntry(Protocol):
    def record(self, work: Transaction) -> Collapse | None: ...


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
    replies: int  # how many its request held
    is_spent: bool = False  # its hold has ended, or the request that answers it has failed
    held_until: float | None = None  # set by its request, and not by a `hold` block


@dataclass(eq=False, slots=True)
class SharedPrefix:
    """A marked prefix that conversations open with, such as a system prompt."""

    first_at: float
    opened_at: float = 0  # when a conversation last opened with it
    tokens: int = 0  # unknown until a conversation's first request reads it
    lines: set["Line"] = field(default_factory=set)  # the warm lines that start with it
    is_foreign: bool = False  # another process was keeping it warm
    is_variant: bool = False  # it nearly matched another, as one with a timestamp does
    # The pause since its last use, and the line that its own beats would have.
    pause: Pause | None = None
    standby: "Line | None" = None
    renewed_at: float = 0  # by a request, or by any beat
    check_at: float | None = None

    @property
    def is_reused(self) -> bool:
        return self.opened_at > self.first_at

    @property
    def kept_tokens(self) -> int:
        """What stays cached of it, whether or not one of its lines gets beats."""
        return self.tokens if self.is_foreign or len(self.lines) > 1 else 0


def new_thread_name() -> str:
    return uuid4().hex[:8]


@dataclass(eq=False, slots=True)
class Line:
    """A prefix that beats can keep, which the ledger knows as a thread.

    It grows with its conversation, and conversations with the same marked prefix share it.
    """

    account: str
    prefix: MarkedPrefix
    latest: Request
    session: str
    ttl_s: int
    name: str = field(default_factory=new_thread_name)
    # The cache
    prefix_tokens: int | None = None  # None where the usage does not show it
    expires_at: float = 0
    marked: list[Point] = field(default_factory=list)  # the entries that its beats renew
    heads: list[SharedPrefix] = field(default_factory=list)
    own_head: SharedPrefix | None = None  # set if it is no more than such a prefix
    lasting_tokens: int | None = None  # cached for an hour, on a line that lives five minutes
    inherited_tokens: int = 0  # what others keep warm, as the last process to have it knew
    cleared_tokens: int = 0  # what context editing removed from its latest request
    credential: int = 0  # a hash, which only tells a change of key
    # The pause
    turns: OrderedDict[Turn, None] = field(default_factory=OrderedDict)
    waiting: OrderedDict[Turn, None] = field(default_factory=OrderedDict)
    pause: Pause | None = None
    verdict: Verdict | None = None  # on its next beat, once that is near
    ask_at: float | None = None  # when the next verdict is due
    is_relayed: bool = False  # some of its turns go through another machine
    is_lost: bool = False  # it expired while a turn was waiting
    # Its beats
    source: BeatSource | None = None
    is_trimmed: bool = False  # they leave out what follows its last marker
    obstacle: Reason | None = None
    wake_at: float | None = None  # when the machine is to review it
    is_booked: bool = False
    sending: BeatAttempt | None = None
    had_beat: bool = False  # in this gap
    stop: Decision | None = None  # why this gap's beats ended or never began
    end_cause: EndCause | None = None
    # Its records
    entries: list[LedgerEntry] = field(default_factory=list)  # not yet in the ledger
    logged: Logged | None = None  # its own latest request

    def update_ttl(self, ttls_s: list[int], usage: Usage) -> None:
        """Set the TTL to that of the last marker, unless the usage shows a shorter write."""
        written_s = ANTHROPIC.rules.written_ttl_s(usage, ran_server_tool=True)
        self.ttl_s = min(ttls_s[-1], written_s or self.ttl_s)
        if ttls_s[0] <= ttls_s[-1]:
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
        heads = (head.kept_tokens for head in self.heads)
        return max(self.lasting_tokens or 0, self.inherited_tokens, 0, *heads)

    @property
    def resent_tokens(self) -> int:
        """What a beat pays for as plain input."""
        return 0 if self.is_trimmed else self.latest.usage.input


class Registry:
    """Finds lines and turns, and bounds how many are remembered."""

    def __init__(self) -> None:
        self._lines: dict[int, dict[str, Line]] = {}  # by prefix, then account
        self.turns: dict[object, Turn] = {}
        self.warm: set[Line] = set()
        self.ended: OrderedDict[Line, None] = OrderedDict()
        self.changed: dict[Line, None] = {}  # since the last write to the ledger
        self.by_sender: defaultdict[Hashable, set[Line]] = defaultdict(set)
        self.most_warm, self.most_ended = MOST_WARM_LINES, MOST_ENDED_LINES
        self.turned_away = 0  # conversations for which there was no room

    def continued(self, prompt: Prompt, start: float, held: Container[str]) -> Turn | None:
        for key in prompt.server_ids():
            if turn := self.turns.get(key):
                return turn
        # A request does not continue a turn that it overlapped in time, or one that is held.
        for key in prompt.extended_keys():
            if (turn := self.turns.get(key)) and turn.end <= start and turn.id not in held:
                return turn
        return next(filter(None, map(self.turns.get, prompt.quoted_keys)), None)

    def held_turn_extended_by(self, prompt: Prompt, held: Container[str]) -> Turn | None:
        """The held turn whose request this one extends."""
        turns = filter(None, map(self.turns.get, prompt.extended_keys()))
        return next((turn for turn in turns if turn.id in held), None)

    def open_turn(self, turn: Turn) -> None:
        line = turn.line
        line.turns[turn] = line.waiting[turn] = None
        self.turns.update(dict.fromkeys(turn.keys, turn))
        if turn.scope:
            if turn.scope.latest:
                self.changed[turn.scope.latest.line] = None
            turn.scope.latest = turn
            turn.scope.waiting.add(turn)
        if len(line.turns) > MOST_TURNS_ON_A_LINE:
            self._forget_turn(next(iter(line.turns)))
        self.changed[line] = None

    def close_turn(self, turn: Turn) -> None:
        """Stop waiting for a turn. A later request can still be matched to it."""
        turn.line.waiting.pop(turn, None)
        if turn.scope:
            turn.scope.waiting.discard(turn)

    def mark_changed(self, key: int) -> None:
        """Queue a review of the lines with this prefix, in every account."""
        self.changed.update(dict.fromkeys(self._lines.get(key, {}).values()))

    def line(self, account: str, key: int) -> Line | None:
        return self._lines.get(key, {}).get(account)

    def index(self, line: Line) -> None:
        self._lines.setdefault(line.prefix.key, {})[line.account] = line
        self.warm.add(line)
        self.ended.pop(line, None)

    def unindex(self, line: Line) -> None:
        """Remove a line and its turns from the index. Call this before changing its prefix."""
        accounts = self._lines[line.prefix.key]
        del accounts[line.account]
        if not accounts:
            del self._lines[line.prefix.key]
        for turn in list(line.turns):
            self._forget_turn(turn)

    def end(self, line: Line) -> None:
        if line not in self.warm:
            return
        self.warm.remove(line)
        self.set_source(line, None)
        self.changed[line] = line.wake_at = None
        line.is_booked = False
        if self.line(line.account, line.prefix.key) is line:  # a shared prefix's is not indexed
            self.ended[line] = None
        for turn in list(line.waiting):
            self.close_turn(turn)
        for head in line.heads:
            head.lines.discard(line)

    def forget_old(self, now: float) -> None:
        while self.ended:
            line = next(iter(self.ended))
            if len(self.ended) <= self.most_ended and now < line.expires_at + ENDED_LINES_LAST_S:
                return
            del self.ended[line]
            self.unindex(line)
            self.changed[line] = None
            if len(self.changed) > 2 * MOST_WARM_LINES:  # the ledger has been unwritable for long
                del self.changed[line]

    def enter(self, line: Line, entry: LedgerEntry) -> None:
        """Queue an entry. The ledger gets a line's entries in order, and before its next review."""
        line.entries.append(entry)
        self.changed[line] = None
        if len(line.entries) > MOST_ENTRIES_ON_A_LINE:
            del line.entries[MOST_ENTRIES_ON_A_LINE // 2]

    def set_source(self, line: Line, source: BeatSource | None) -> None:
        if line.source:
            lines = self.by_sender[sender := line.source.repeat.sender]
            lines.discard(line)
            if not lines:
                del self.by_sender[sender]
        if source:
            self.by_sender[source.repeat.sender].add(line)
        line.source = source

    def _forget_turn(self, turn: Turn) -> None:
        self.close_turn(turn)
        del turn.line.turns[turn]
        for key in turn.keys:
            if self.turns.get(key) is turn:
                del self.turns[key]
