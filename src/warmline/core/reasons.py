"""The reason behind each decision. wording/decisions.py has a sentence for each."""

from enum import StrEnum


class Reason(StrEnum):
    """Why a thread is or is not being kept warm. The ledger stores these values."""

    # Beating
    WORTH_IT = "worth_it"
    HELD = "held"
    PROMISED = "promised"
    UNPRICED_ALLOWED = "asked"
    REQUESTED = "requested"

    # Compacting, in place of a beat
    COMPACTION_OWED = "compaction_owed"
    COMPACTION_ASKED = "compaction_asked"
    COMPACTION_PAYS = "compaction_pays"

    # Waiting
    WORKING = "working"
    QUEUED = "queued"

    # The next turn could not use the cache
    COLD = "cold"
    TOO_LATE = "too_late"
    CLOCK_JUMPED = "clock_jumped"
    NOT_CACHED = "not_cached"
    MODEL_CHANGED = "model_changed"
    SETTING_CHANGED = "setting_changed"
    ACCOUNT_CHANGED = "account_changed"
    COMPACTED = "compacted"
    COMPACTS_SOON = "compacts_soon"
    ONE_OFF_SETTINGS = "one_off_settings"
    REWOUND = "rewound"
    FINISHED = "finished"
    CLOSED = "closed"
    NOT_AWAITED = "not_awaited"

    # A beat went wrong, or would
    MISSED = "missed"
    KEEPS_MISSING = "keeps_missing"
    REFUSED = "refused"
    THROTTLED = "throttled"
    FAILED = "failed"
    BUDGET_THINKING = "budget_thinking"
    FAST_MODE = "fast_mode"
    NOT_RENEWABLE = "not_renewable"
    FORCED_OUTPUT = "forced_output"
    SERVER_THREAD = "server_thread"
    UNREPEATABLE = "unrepeatable"
    SUBSCRIPTION_TOKEN = "subscription_token"
    MEMORY_FULL = "memory_full"
    OBSERVING = "observing"
    RAN_ON = "ran_on"
    UNDELIVERED = "undelivered"

    # Something is in the route's way
    KEPT_ELSEWHERE = "kept_elsewhere"
    NO_REQUEST_YET = "no_request_yet"
    UNMAPPED = "unmapped"
    WORKER = "worker"
    IN_USE = "in_use"
    PREFIX_CHANGED = "prefix_changed"
    CANNOT_SEND = "cannot_send"
    CHANNELS_OFF = "channels_off"

    # The user's limits
    PAUSED = "paused"
    UNINSTALLED = "uninstalled"
    EXCLUDED = "excluded"
    BAD_SETTINGS = "bad_settings"
    OVER_BUDGET = "over_budget"
    OVER_SHARE = "over_share"
    NEAR_RATE_LIMIT = "near_rate_limit"
    OUTSIDE_HOURS = "outside_hours"
    MOST_BEATS = "most_beats"
    IDLE_TOO_LONG = "idle_too_long"
    TOO_SMALL = "too_small"

    # The money
    UNPRICED = "unpriced"
    FREE_WRITES = "free_writes"
    SPENT_A_REWRITE = "spent_a_rewrite"
    NOT_WORTH_IT = "not_worth_it"
    LOSING_MONEY = "losing_money"
    OUTLIVES_TTL = "outlives_ttl"


COMPACTING = (Reason.COMPACTION_OWED, Reason.COMPACTION_ASKED, Reason.COMPACTION_PAYS)
BEATING = (
    Reason.WORTH_IT,
    Reason.HELD,
    Reason.PROMISED,
    Reason.UNPRICED_ALLOWED,
    Reason.REQUESTED,
    *COMPACTING,
)
