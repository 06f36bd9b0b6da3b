"""Gathers a thread's situation from the store and asks the policy. It only reads."""

import time
from functools import cached_property
from sqlite3 import Connection

from warmline.core.habits import Habits
from warmline.core.limits import DAY_S
from warmline.core.policy import Action, Decision, Situation, decide
from warmline.core.prices import Price
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.errors import WarmlineError
from warmline.store import ledger
from warmline.store.controls import Mode, controls
from warmline.store.habits import load_habits
from warmline.store.rate_limits import fullest_window_percent
from warmline.store.settings import Settings, load_settings
from warmline.store.threads import Kept

# A miss pays for a rewrite, so a cause that repeats must not get a new try in every gap.
MOST_MISSES_IN_A_SESSION = 2
MOST_MISSES_ON_A_MODEL = 3
MISSES_COUNT_FOR_S = DAY_S


class Judge:
    def __init__(self, db: Connection, now: float) -> None:
        self.db, self.now = db, now
        self.controls = controls(db, now)
        self.settings_problem: str | None = None
        try:
            self.settings = load_settings()
        except WarmlineError as error:
            # Requests and answers are still recorded, but unknown limits allow no beat.
            self.settings, self.settings_problem = Settings({}), str(error)

    @cached_property
    def habits(self) -> Habits:
        return load_habits(self.db)

    def decide(self, kept: Kept) -> Decision:
        if self.settings_problem:
            return Decision(Action.STOP, Reason.BAD_SETTINGS)
        return decide(kept.thread, self.situation(kept), self.now)

    def situation(self, kept: Kept) -> Situation:
        thread, owner, now = kept.thread, kept.owner, self.now
        control = next(
            (order for order in self.controls if order.target.covers(thread.session, kept.project)),
            None,
        )
        misses = ledger.misses_in_a_row(
            self.db, now - MISSES_COUNT_FOR_S, owner.route, thread.model
        )
        return Situation(
            price=self.price(thread),
            outlook=self.habits.outlook(thread),
            limits=self.settings.limits,
            utc_offset_s=time.localtime(now).tm_gmtoff,
            held_until=(control and control.until) or 0,
            paused=control is not None and control.mode is Mode.PAUSE,
            keeps_missing=len(misses) >= MOST_MISSES_ON_A_MODEL
            or misses.count(thread.session) >= MOST_MISSES_IN_A_SESSION,
            spent_today_usd=ledger.spent_usd(self.db, local_midnight(now)),
            rate_limit_percent=fullest_window_percent(self.db, owner.account, now),
        )

    def price(self, thread: Thread) -> Price | None:
        return self.settings.prices.price(
            thread.model, prompt_tokens=thread.prefix_tokens, at=self.now, fast=thread.fast
        )


def local_midnight(now: float) -> float:
    return time.mktime((*time.localtime(now)[:3], 0, 0, 0, 0, 0, -1))
