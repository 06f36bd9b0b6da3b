"""The ways in which a person can be set up, and the rule that recommends one of them."""

from enum import StrEnum
from math import hypot

from msgspec import Struct

from warmline.core.timing import DAY_S, Time

AUTO = "auto"
# A change must save this share of the bill to be worth the user's trouble.
WORTH_TURNING_ON_OR_OFF = 0.003
WORTH_AUTO = 0.01
WORTH_FIXED_TTL = 0.015  # more, since a fixed TTL stays when beats fail or habits change
ENOUGH_PAUSES = 10
ENOUGH_REQUESTS = 20
# A short history with no long pause does not show that the person never takes one.
ENOUGH_TO_SHORTEN_S = 3 * DAY_S


class Setup(Struct, frozen=True):
    is_on: bool
    ttl: str  # "5m", "1h" or "auto"


class Option(Struct, frozen=True):
    """What a stretch of history would have cost under one set-up."""

    setup: Setup
    bill_usd: float
    beats: int = 0
    margin_usd: float = 0  # half the 90% range of its saving against the client alone
    # What `keep_full_context` saves, or would. None if no large session was left idle.
    full_context_usd: float | None = None


class Comparison(Struct, frozen=True, kw_only=True):
    start: Time
    end: Time
    requests: int
    pauses: int  # gaps of over four minutes, and ends of sessions
    days: int  # with any work
    latest_ttl: str
    longest_ttl: str  # that any request had
    own_ttl: str  # that the client uses by itself
    options: list[Option]  # the shortest TTL comes first
    keeps_full_context: bool = False  # wherever warmline is on

    @property
    def is_enough(self) -> bool:
        return self.pauses >= ENOUGH_PAUSES and self.requests >= ENOUGH_REQUESTS

    def option(self, setup: Setup) -> Option:
        return next(each for each in self.options if each.setup == setup)

    def bill_usd(self, setup: Setup) -> float:
        return self.option(setup).bill_usd

    def plain(self, setup: Setup) -> Setup:
        """What is left of a set-up without warmline."""
        return Setup(False, self.own_ttl if setup.ttl == AUTO else setup.ttl)

    @property
    def ttls(self) -> list[str]:
        return [each.setup.ttl for each in self.options if not each.setup.is_on]


class Verdict(StrEnum):
    TOO_EARLY = "too_early"
    UNPRICED = "unpriced"
    KEEP = "keep"
    CHANGE = "change"


class PresentSetup(Struct, frozen=True, kw_only=True):
    """How the person is set up now, and what they can change."""

    client: str
    is_on: bool = False
    ttl: str | None = None  # None leaves it to the client, so the history shows it
    may_pick_ttl: bool = True
    overriding_variable: str | None = None  # it fixes the TTL, whatever settings.json says
    is_priced: bool = True
    span_s: float = 0  # of the whole history, of which the comparison may be a part


class Recommendation(Struct, frozen=True, kw_only=True):
    """The one answer that every command gives. Its figures are simulated."""

    verdict: Verdict
    client: str
    present: Setup
    advised: Setup
    # For a change, against the present set-up. Otherwise what warmline saves, or would save,
    # against this TTL without it.
    baseline_ttl: str = ""
    gain_usd: float = 0
    margin_usd: float = 0  # half the gain's 90% range
    share_of_bill: float = 0
    may_be_subscription: bool = False
    overriding_variable: str | None = None
    comparison: Comparison | None = None

    @property
    def full_context_usd(self) -> float | None:
        """What `keep_full_context` would add to the saving, with warmline on the advised TTL."""
        options = self.comparison.options if self.comparison and self.is_judged else ()
        setup = Setup(True, self.advised.ttl)
        return next((each.full_context_usd for each in options if each.setup == setup), None)

    @property
    def is_judged(self) -> bool:
        return self.verdict in (Verdict.KEEP, Verdict.CHANGE)


def choose(comparison: Comparison | None, now: PresentSetup) -> Recommendation:
    if comparison is None:
        setup = Setup(now.is_on, now.ttl or "")
        verdict = Verdict.TOO_EARLY if now.is_priced else Verdict.UNPRICED
        return Recommendation(verdict=verdict, client=now.client, present=setup, advised=setup)
    is_known = now.ttl in comparison.ttls or now.ttl == AUTO
    present = Setup(now.is_on, now.ttl if now.ttl and is_known else comparison.own_ttl)
    options = [each for each in comparison.options if _is_open(each, present, now, comparison)]
    present_usd = comparison.bill_usd(present)
    best = min(options, key=lambda each: each.bill_usd + _bar(each.setup, present) * present_usd)
    verdict = Verdict.KEEP if best.setup == present else Verdict.CHANGE
    baseline_ttl = comparison.plain(present).ttl
    before, after = present, best.setup
    if not comparison.is_enough:
        verdict, after = Verdict.TOO_EARLY, present
    elif verdict is Verdict.KEEP and present.is_on:
        before = comparison.plain(present)
    elif verdict is Verdict.KEEP:
        after = Setup(True, present.ttl)
    before_usd, after_usd = comparison.bill_usd(before), comparison.bill_usd(after)
    return Recommendation(
        verdict=verdict,
        client=now.client,
        present=present,
        advised=best.setup if verdict is Verdict.CHANGE else present,
        baseline_ttl=baseline_ttl,
        gain_usd=round(before_usd - after_usd, 6),
        margin_usd=round(
            hypot(*(comparison.option(each).margin_usd for each in {before, after})), 6
        ),
        share_of_bill=round((before_usd - after_usd) / before_usd, 6) if before_usd else 0,
        # A subscription's default is the longer lifetime, and an API key's the shorter.
        may_be_subscription=comparison.own_ttl != comparison.ttls[0],
        overriding_variable=now.overriding_variable,
        comparison=comparison,
    )


def _is_open(option: Option, present: Setup, now: PresentSetup, comparison: Comparison) -> bool:
    setup = option.setup
    alone = Setup(False, comparison.own_ttl)
    plain_usd = min(map(comparison.bill_usd, (alone, comparison.plain(setup))))
    if option.bill_usd > plain_usd:
        return False
    if setup.ttl == present.ttl or setup == alone:
        return True
    # A fixed short lifetime gives up what the client's own would keep, and is never handed back.
    if now.may_pick_ttl and setup.ttl == comparison.ttls[0] != comparison.own_ttl:
        return False
    may_shorten = present.ttl != comparison.ttls[0] and setup.ttl != comparison.ttls[-1]
    span_s = max(now.span_s, comparison.end - comparison.start)
    if may_shorten and span_s < ENOUGH_TO_SHORTEN_S:
        return False
    # Where the user's limits allow no beat, warmline leaves the TTL to the client.
    return setup.ttl != AUTO or (now.may_pick_ttl and option.beats > 0)


def _bar(setup: Setup, present: Setup) -> float:
    """The share of the bill that a move to this set-up must save."""
    share = WORTH_TURNING_ON_OR_OFF * (setup.is_on != present.is_on)
    if setup.ttl != present.ttl:
        share += WORTH_AUTO if setup.ttl == AUTO else WORTH_FIXED_TTL
    return share
