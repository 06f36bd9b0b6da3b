"""Gathers what a decision needs from the ledger and the settings. It only reads.

The decisions are whether to beat a thread, and which cache lifetime a new session gets.
"""

import os
import time
from fnmatch import fnmatch
from functools import cache, partial
from sqlite3 import Connection

from msgspec.structs import replace

from warmline.core import timing
from warmline.core.cache import Price
from warmline.core.events import FactsReported
from warmline.core.habits import Habits, typical_thread
from warmline.core.limits import Window
from warmline.core.machine import step
from warmline.core.policy import Action, Decision, Situation, decide
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Request
from warmline.core.thread import (
    Beat,
    BeatOutcome,
    Continuation,
    Owner,
    RouteFacts,
    Thread,
    TtlChoice,
)
from warmline.engine.budget import Budget, budget_day, team_days
from warmline.errors import WarmlineError
from warmline.providers.registry import PriceBook
from warmline.store import ledger, rate_limits, threads
from warmline.store.controls import Mode, controls, rests_ended_at
from warmline.store.paths import repository_of
from warmline.store.rate_limits import estimated_rates
from warmline.store.settings import Settings, load_settings, lower
from warmline.store.threads import load_habits

# A miss pays for a rewrite, so a cause that repeats must not get a new try in every gap.
MOST_MISSES_IN_A_SESSION = 2
MOST_MISSES_ON_A_MODEL = 3
MISSES_COUNT_FOR_S = timing.DAY_S
# A subscription's reading does not move with a beat's answer, so beats since then are added to it.
# Until the user's own readings show their weight, it is a cautious guess: $20 fills five hours.
WINDOW_PERCENT_PER_USD = {"five_hour": 5, "seven_day": 0.5}

FORK_SIZE_SHARE = 0.1


class SituationReader:
    """Reads each thread's `Situation`. It keeps what they share, so use it for one transaction."""

    def __init__(self, db: Connection, now: float, heeds_team: bool = True) -> None:
        self.db, self.now = db, now
        self.controls = controls(db, now)
        self._habits = cache(partial(load_habits, db))
        self._budget: Budget | None = None
        self._day_ends_at = budget_day(now)[1]
        self._windows: dict[str, list[Window]] = {}
        self._misses: dict[tuple[str, str], list[str]] = {}
        self.settings_problem: str | None = None
        try:
            self.settings = load_settings()
        except WarmlineError as error:
            # Requests and answers are still recorded, but unknown limits allow no beat.
            self.settings, self.settings_problem = Settings({}), str(error)
        self.team_usd = self.settings["team_daily_budget_usd"] if heeds_team else None
        if self.team_usd is not None:
            self._day_ends_at = min(self._day_ends_at, min(team_days(now)) + timing.DAY_S)

    def habits(self, owner: Owner) -> Habits:
        """An agent's turns say nothing of where a person is, so the two are learned apart."""
        return self._habits(owner.serves_programs)

    def decide(self, thread: Thread, at_once: bool = False) -> Decision:
        """What the machine would decide now. Nothing is booked."""
        return decide(thread, self.of(thread, at_once), self.now)

    def of(self, thread: Thread, at_once: bool = False) -> Situation:
        owner, session, limits = thread.owner, thread.session, self.settings.limits
        orders = (each for each in self.controls if each.target.covers(session, thread.project))
        order = next(orders, None)
        misses = self._misses_in_a_row(owner.route, thread.request.model)
        windows = self._windows_of(owner.account)
        self._budget = self._budget or Budget(self.db, self.now, self.team_usd)
        price = self.price(thread.request)
        budget_usd, spending = self._budget.standing(thread, price, limits.daily_budget_usd)
        forbidden, caller = self._forbidden(thread.project), thread.request.caller
        whole_usd = lower(limits.daily_budget_usd, self.team_usd)
        if caller and whole_usd and self._budget.has_spent_share(caller, whole_usd):
            forbidden = forbidden or Reason.OVER_SHARE
        max_idle_s = owner.max_idle_s or limits.max_idle_s
        return Situation(
            price=price,
            learned=self.habits(owner).forecast_inputs(thread),
            limits=replace(
                limits,
                interval_s=owner.interval_s or limits.interval_s,
                max_idle_s=lower(max_idle_s, self.settings.caps.get("max_idle")),
                daily_budget_usd=budget_usd,
            ),
            spending=spending,
            window=max(windows, key=lambda window: window.percent, default=None),
            limits_reset_at=min([self._day_ends_at, *(window.resets_at for window in windows)]),
            budget_resets_at=self._day_ends_at,
            utc_offset_s=time.localtime(self.now).tm_gmtoff,
            held_until=(order and order.until) or 0,
            paused=order is not None and order.mode is Mode.PAUSE,
            forbidden=forbidden,
            at_once=at_once,
            keeps_missing=len(misses) >= MOST_MISSES_ON_A_MODEL
            or misses.count(session) >= MOST_MISSES_IN_A_SESSION,
            refused_lately=thread.refusals
            and ledger.count_refused(self.db, self.now - timing.REFUSALS_COUNT_FOR_S),
        )

    def price(self, request: Request) -> Price:
        """The price of a beat that repeats this request, or the dearest known in its place."""
        price = self._price_in(self.settings.prices, request)
        if (book := self.settings.budget_prices) is None:
            return price
        return replace(price, in_budget=price.at_least(self._price_in(book, request)))

    def _price_in(self, prices: PriceBook, request: Request) -> Price:
        return prices.price(
            request.model,
            provider=request.provider,
            prompt_tokens=request.last_usage.prompt_tokens + request.usage.output,
            at=self.now,
            fast=request.fast,
            us_only=request.us_only,
        ) or prices.dearest(request.provider)

    def follow(self, beat: Beat, is_deleted: bool = False) -> None:
        """Keep the shared sums true to a beat that has just been written."""
        if self._budget and not self._budget.follow(beat, is_deleted):
            self._budget = None
        if beat.outcome is BeatOutcome.HIT:
            self._misses[beat.route, beat.model] = []
        elif not beat.is_pending:
            self._misses.pop((beat.route, beat.model), None)

    def _forbidden(self, project: str) -> Reason | None:
        if self.settings_problem:
            return Reason.BAD_SETTINGS
        return Reason.EXCLUDED if is_excluded(project, self.settings["exclude"]) else None

    def _windows_of(self, account: str) -> list[Window]:
        if account not in self._windows:
            self._windows[account] = windows = []
            for reading in rate_limits.readings(self.db, account, self.now):
                percent = reading.percent
                guess = WINDOW_PERCENT_PER_USD.get(reading.kind)
                if guess and (usd := rate_limits.spent_since_usd(self.db, account, reading)):
                    percent += usd * estimated_rates(self.db, account).get(reading.kind, guess)
                windows.append(Window(reading.kind, percent, reading.resets_at or 0))
        return self._windows[account]

    def _misses_in_a_row(self, route: str, model: str) -> list[str]:
        if (route, model) not in self._misses:
            since = max(self.now - MISSES_COUNT_FOR_S, rests_ended_at(self.now))
            period = since, self.now - timing.ANSWER_WAIT_S
            self._misses[route, model] = ledger.misses_in_a_row(self.db, *period, route, model)
        return self._misses[route, model]


def is_excluded(project: str, patterns: tuple[str, ...]) -> bool:
    """The client reports real paths, and a user may have written one through a link."""
    return any(
        f"{folder}/".startswith(f"{place}/") or fnmatch(f"{folder}/", f"{place}/*")
        for pattern in patterns
        for place in (pattern, os.path.realpath(pattern))
        for folder in (project, repository_of(project))
    )


def ttl_in_use(situations: SituationReader, session: str, owner: Owner) -> TtlChoice | None:
    """The choice that must stand, because a switch would lose a cache. None if any will do."""
    thread = threads.find_thread(situations.db, session, MAIN)
    if thread and (thread.owner.pid == owner.pid or situations.now < thread.expires_at):
        return threads.choice_in_force(thread) or TtlChoice()
    return None


def ttl_of_parent(situations: SituationReader, project: str, tokens: int) -> TtlChoice | None:
    """A fork has a new id, so the warm session whose cache it will read is known only by size."""
    for thread in threads.warm_session_threads(situations.db, situations.now):
        is_alike = abs(thread.prefix_tokens - tokens) < FORK_SIZE_SHARE * tokens
        if thread.is_main and thread.project == project and is_alike:
            return threads.choice_in_force(thread) or TtlChoice()
    return None


def choose_ttl(
    situations: SituationReader, first: Request, owner: Owner, obstacle: Reason | None
) -> TtlChoice:
    """`first` gives the session's model and folder. If it could get no beat, there is no choice."""
    price, now = situations.price(first), situations.now
    thread = typical_thread(first, owner, price)
    facts = RouteFacts(continuation=Continuation.CERTAIN, obstacle=obstacle)
    situation = situations.of(thread)
    decision = decide(step(thread, FactsReported(facts), now)[0], situation, now)
    if decision.action is Action.STOP:
        return TtlChoice(reason=decision.reason)
    if not price.is_known:
        return TtlChoice(reason=Reason.UNPRICED)
    return situations.habits(owner).choose_ttl(thread, situation, now)
