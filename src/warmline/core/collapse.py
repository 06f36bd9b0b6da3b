"""The one collapse detector, and the one list of causes.

The audit, a live session's notice and the library all take the same steps: `find_shortfall`, then
`collapse_of` in providers/registry.py, which calls `explain`.

A cause needs proof. Best first, that is a diff of the two requests, the server's label, the
clock, or a changed field. Anything else that came between the requests is only a suspect.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from warmline.core.cache import MISS_TOKENS, CacheRules, is_miss
from warmline.core.request import Preceding, Request
from warmline.core.timing import Time

# A cache with no known lifetime is seldom lost to a pause shorter than this.
SHORT_PAUSE_S = 300
LEAST_IMAGE_TOKENS = 500  # a screenshot adds more than this to a prompt
LEAST_IMAGES = 3  # requests that brought one, before a client would have any to drop


class Cause(StrEnum):
    EXPIRED = "expired"
    MODEL_CHANGED = "model_changed"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    HISTORY_REWRITTEN = "history_rewritten"
    SETTING_CHANGED = "setting_changed"
    UNEXPLAINED = "unexplained"


class LeakKind(StrEnum):
    """The kinds of waste that are no collapse: nothing was lost, but caching could have paid."""

    UNCACHED_HISTORY = "uncached_history"
    # Only the log of API traffic shows the others.
    UNMARKED_PREFIX = "unmarked_prefix"
    VARYING_PREFIX = "varying_prefix"
    PREFIX_EXPIRED = "prefix_expired"
    PREFIX_MISSED = "prefix_missed"
    PARALLEL_WRITES = "parallel_writes"
    UNREAD_WRITES = "unread_writes"
    NEEDLESS_HOUR = "needless_hour"
    MARKERS_IGNORED = "markers_ignored"
    REPAIR_LEARNING = "repair_learning"  # any that repair mends, in a request that it had


REPAIRABLE_LEAKS = (
    LeakKind.UNCACHED_HISTORY,
    LeakKind.UNMARKED_PREFIX,
    LeakKind.PARALLEL_WRITES,
    LeakKind.UNREAD_WRITES,
    LeakKind.NEEDLESS_HOUR,
)


# The cause that each `Request.miss_reason` proves. Any other reason proves nothing.
SERVER_LABELS = {
    "model_changed": Cause.MODEL_CHANGED,
    "tools_changed": Cause.TOOLS_CHANGED,
    "system_changed": Cause.SYSTEM_CHANGED,
    "messages_changed": Cause.HISTORY_REWRITTEN,
}


class Basis(StrEnum):
    """The kind of proof that a cause rests on."""

    DIFF = "diff"
    SERVER = "server"
    CLOCK = "clock"
    FIELD = "field"
    NONE = "none"


class Suspect(StrEnum):
    """What may have caused an unexplained collapse, the most telling first."""

    LAG = "lag"
    SERVER = "server"
    LOGIN = "login"
    AGENT_CHANGE = "agent_change"
    PAUSE = "pause"
    MICROCOMPACTION = "microcompaction"
    CONTEXT_EDIT = "context_edit"
    IMAGES = "images"
    UPGRADE = "upgrade"
    FORK = "fork"
    RESUME = "resume"
    REWIND = "rewind"
    LOOKBACK = "lookback"
    TTL_CHANGE = "ttl_change"
    TOOL_LIST = "tool_list"
    COMMAND = "command"
    INSTRUCTIONS = "instructions"
    MODE_CHANGE = "mode_change"
    SKILL = "skill"
    MIDNIGHT = "midnight"
    WEB_SEARCH = "web_search"
    API_ERROR = "api_error"
    INTERRUPT = "interrupt"
    THINKING = "thinking"
    SHRANK = "shrank"
    NEW_PROMPT = "new_prompt"


# Each of these explains why a prompt shrank.
_REMOVALS = {
    Suspect.AGENT_CHANGE,
    Suspect.MICROCOMPACTION,
    Suspect.CONTEXT_EDIT,
    Suspect.IMAGES,
    Suspect.FORK,
    Suspect.RESUME,
    Suspect.REWIND,
    Suspect.TOOL_LIST,
    Suspect.WEB_SEARCH,
    Suspect.THINKING,
}


class Field(StrEnum):
    """A field of a request that the cache depends on."""

    MODEL = "model"
    SPEED = "speed"
    EFFORT = "effort"
    TTL = "ttl"


class Change(Struct, frozen=True, array_like=True, gc=False):
    """One difference between two requests, as whoever compared them describes it."""

    cause: Cause
    what: str
    is_certain: bool = True  # if not, the change breaks the cache only on some models
    field: Field | None = None  # set if the requests' own fields show the same change


class PromptMisses(Struct, frozen=True, array_like=True, gc=False):
    """How a thread's quick requests fared. No provider can tell a new prompt from a tool's step."""

    missed_prompts: int
    prompts: int
    missed_steps: int
    steps: int


class Diagnosis(Struct, frozen=True, array_like=True, gc=False):
    """What a collapse's record says of its cause."""

    cause: Cause
    evidence: str
    basis: Basis
    suspects: tuple[Suspect, ...] = ()
    likely_cause: Cause | None = None  # the best guess, if there is no proof
    is_likely: bool = False


class Shortfall(Struct, frozen=True, array_like=True, gc=False):
    """A collapse before it is explained: a request read less than the one before it had cached."""

    request: Request
    previous: Request
    expected_tokens: int
    # What the caller knows besides. It helps to explain the collapse, not to detect it.
    head_tokens: int = 0  # the size of the thread's tools, system prompt and opening message
    changes: list[Change] | None = None  # None if the two requests could not be compared
    is_branch: bool = False  # the conversation went back to an earlier point
    old_line_returned: bool = False  # a later request read the lost prefix again
    is_old_line: bool = False  # it read a prefix that an earlier request had lost
    thinking_tokens: int = 0  # the output of the replies with thinking in the turn before it
    turn_start_tokens: int = 0  # the prompt with which that turn began
    images: int = 0  # the thread's earlier requests that brought an image
    prompt_misses: PromptMisses | None = None
    diagnosis: Diagnosis | None = None  # the index keeps this, for a gap with no beat or midnight

    @property
    def lost_tokens(self) -> int:
        return self.expected_tokens - self.request.usage.cache_read

    @property
    def growth_tokens(self) -> int:
        return self.request.usage.prompt_tokens - self.previous.last_usage.prompt_tokens

    @property
    def has_shrunk(self) -> bool:
        """Whether the client took something out of the prompt. Two servers may count it apart."""
        return self.growth_tokens < 0 and not self.is_old_line


class Proof(Struct, frozen=True, gc=False):
    cause: Cause
    basis: Basis
    changes: Sequence[Change] = ()  # if the basis is a diff
    field: Field | None = None  # if the basis is a field
    is_likely: bool = False  # the basis is the clock, but the provider promises no lifetime


class Collapse(Struct, frozen=True, gc=False):
    """A shortfall that has been explained and priced. `providers.registry.collapse_of` makes it."""

    session: str
    thread: str
    time: Time
    cause: Cause
    lost_tokens: int
    cost_usd: float | None
    evidence: str
    basis: Basis
    suspects: tuple[Suspect, ...]
    likely_cause: Cause | None
    project: str
    model: str
    read_tokens: int
    gap_s: float
    ttl_s: int | None
    client: str = ""
    version: str | None = None
    is_likely: bool = False  # it looks expired, but the provider promises no lifetime


def find_shortfall(previous: Request, request: Request, left_tokens: int = 0) -> Shortfall | None:
    """None if the request read what it should have, or was rebuilt after a compaction.

    `left_tokens` is what `previous` left in the cache, for an endpoint that reports no writes.
    """
    expected_tokens = min(left_tokens or previous.prefix_tokens, request.usage.prompt_tokens)
    if request.after_compact or not is_miss(request.usage.cache_read, expected_tokens):
        return None
    return Shortfall(request, previous, expected_tokens)


def explain(
    shortfall: Shortfall,
    rules: CacheRules,
    cache_key: Callable[[str], tuple[str, str]],
    describe: Callable[[Shortfall, list[Proof], tuple[Suspect, ...], float | None], str],
    renewed_at: float | None = None,
    new_day: bool = False,
) -> Diagnosis:
    """Name the cause of a collapse.

    `cache_key` gives a model's canonical name, and the tier if its id names one. `describe` words
    the evidence. `renewed_at` is the gap's last renewal, and `new_day` says that it held midnight.
    """
    fields = list(_changed_fields(shortfall.previous, shortfall.request, cache_key))
    age_s = shortfall.request.start - (renewed_at or shortfall.previous.start)
    if proofs := list(_proofs(shortfall, fields, rules, age_s)):
        best, evidence = proofs[0], describe(shortfall, proofs, (), renewed_at)
        return Diagnosis(best.cause, evidence, best.basis, is_likely=best.is_likely)
    suspects = _suspects(shortfall, rules, age_s, new_day)
    is_early = not shortfall.request.usage.cache_read or Suspect.TOOL_LIST in suspects
    likely_cause = Cause.TOOLS_CHANGED if is_early else Cause.HISTORY_REWRITTEN
    if Suspect.PAUSE in suspects and suspects[0] is not Suspect.SHRANK:
        likely_cause = Cause.EXPIRED
    evidence = describe(shortfall, [], suspects, renewed_at)
    return Diagnosis(Cause.UNEXPLAINED, evidence, Basis.NONE, suspects, likely_cause)


def _proofs(
    shortfall: Shortfall, fields: list[Field], rules: CacheRules, age_s: float
) -> Iterator[Proof]:
    request, previous, changes = shortfall.request, shortfall.previous, shortfall.changes or ()
    certain = [change for change in changes if change.is_certain]
    is_overdue = age_s > (previous.ttl_s or rules.longest_s)
    is_expired = is_overdue and rules.is_lifetime_certain
    # A changed field ranks below the clock even if a diff shows it. Otherwise the cause of one
    # collapse would depend on whether its requests happened to be recorded.
    diff_leads = certain and not (is_expired and certain[0].field)
    if diff_leads:
        yield Proof(certain[0].cause, Basis.DIFF, certain)
    if request.miss_reason in SERVER_LABELS:
        yield Proof(SERVER_LABELS[request.miss_reason], Basis.SERVER)
    if is_expired:
        yield Proof(Cause.EXPIRED, Basis.CLOCK)
    if diff_leads:
        return
    diffed = {change.field for change in changes}
    for field in fields:
        if field not in diffed:
            cause = Cause.MODEL_CHANGED if field is Field.MODEL else Cause.SETTING_CHANGED
            yield Proof(cause, Basis.FIELD, field=field)
    if changes:
        yield Proof(changes[0].cause, Basis.DIFF, certain or changes)
    if is_overdue and not is_expired:
        yield Proof(Cause.EXPIRED, Basis.CLOCK, is_likely=True)


def _changed_fields(
    before: Request, after: Request, cache_key: Callable[[str], tuple[str, str]]
) -> Iterator[Field]:
    (old_name, old_tier), (name, tier) = cache_key(before.model), cache_key(after.first_model)
    if old_name != name:
        yield Field.MODEL
    if before.fast != after.fast or old_tier != tier:
        yield Field.SPEED
    if before.effort and after.effort and before.effort != after.effort:
        yield Field.EFFORT
    # A request that asks for a longer lifetime cannot use an entry with a shorter one.
    if before.states_ttl and before.ttl_s and (after.ttl_s or 0) > before.ttl_s:
        yield Field.TTL


def _suspects(
    shortfall: Shortfall, rules: CacheRules, age_s: float, new_day: bool
) -> tuple[Suspect, ...]:
    request, previous = shortfall.request, shortfall.previous
    events = request.events | previous.reply_events
    # A run of tool calls counts as one block, and so does the run of their results.
    new_blocks = previous.blocks + 2 * bool(previous.tools) + request.inputs
    is_lifetime_known = previous.ttl_s and rules.is_lifetime_certain
    if events & Preceding.CANCELLED:
        events &= ~(Preceding.LOGIN | Preceding.RETUNING)
    growth, has_shrunk = shortfall.growth_tokens, shortfall.has_shrunk
    read, is_fork = request.usage.cache_read, events & Preceding.FORK
    is_short_of_reply = growth < previous.usage.output
    # Older models drop earlier thinking at a new prompt. Thinking is never in the head.
    is_thinking_dropped = (previous.has_thinking and read >= shortfall.head_tokens) or (
        shortfall.thinking_tokens
        and (is_short_of_reply or not is_miss(read, shortfall.turn_start_tokens))
    )
    most_thinking = MISS_TOKENS + max(shortfall.thinking_tokens, previous.usage.output)
    seen = {
        Suspect.LAG: read and shortfall.lost_tokens <= rules.lag_tokens and not has_shrunk,
        Suspect.SERVER: (shortfall.old_line_returned or shortfall.is_old_line) and not has_shrunk,
        Suspect.LOGIN: events & Preceding.LOGIN,
        Suspect.AGENT_CHANGE: events & Preceding.AGENT_CHANGE,
        Suspect.PAUSE: not is_lifetime_known and age_s > SHORT_PAUSE_S,
        Suspect.MICROCOMPACTION: events & Preceding.MICROCOMPACTION,
        Suspect.CONTEXT_EDIT: events & Preceding.CONTEXT_EDIT,
        Suspect.IMAGES: events & Preceding.IMAGE
        and shortfall.images >= LEAST_IMAGES
        and growth < previous.usage.output + LEAST_IMAGE_TOKENS,
        Suspect.UPGRADE: previous.version and request.version not in (None, previous.version),
        Suspect.FORK: is_fork,
        Suspect.RESUME: events & Preceding.RESUME
        or (previous.session != request.session and not request.is_api and not is_fork),
        Suspect.REWIND: shortfall.is_branch or events & Preceding.REWIND,
        Suspect.LOOKBACK: rules.lookback_blocks and new_blocks >= rules.lookback_blocks,
        Suspect.TTL_CHANGE: previous.ttl_s and request.ttl_s not in (None, previous.ttl_s),
        Suspect.TOOL_LIST: events & Preceding.TOOL_LIST,
        Suspect.COMMAND: events & (Preceding.COMMAND | Preceding.RETUNING)
        and not events & Preceding.LOGIN,
        Suspect.INSTRUCTIONS: events & Preceding.INSTRUCTIONS,
        Suspect.MODE_CHANGE: events & Preceding.MODE_CHANGE,
        Suspect.SKILL: events & Preceding.SKILL,
        Suspect.MIDNIGHT: events & Preceding.NEW_DAY or new_day,
        Suspect.WEB_SEARCH: events & Preceding.WEB_SEARCH,
        Suspect.API_ERROR: events & Preceding.API_ERROR,
        Suspect.INTERRUPT: events & Preceding.INTERRUPT,
        Suspect.THINKING: events & Preceding.PROMPT
        and is_thinking_dropped
        and -growth <= most_thinking,
        Suspect.NEW_PROMPT: events & Preceding.PROMPT and shortfall.prompt_misses,
    }
    suspects = [suspect for suspect, is_seen in seen.items() if is_seen]
    if has_shrunk and _REMOVALS.isdisjoint(suspects):
        suspects.insert(0 if -growth >= MISS_TOKENS else len(suspects), Suspect.SHRANK)
    return tuple(suspects)
