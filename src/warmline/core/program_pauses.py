"""Whether beats pay on a program's pauses. The API marks no end to them, so this is learned.

Pauses are of a kind, such as those after a call to one tool. A beat goes if the kind's record shows
that it pays. Late returns and unanswered calls are seen with or without beats, so the record needs
none. Until there is a record, a pause that looks likely to end gets beats on trial, and all trials
together may lose only a small share of the bill.
"""

from bisect import bisect_left, bisect_right, insort
from enum import Enum
from math import inf
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from warmline.core.timing import DAY_S, longest_period_s

# The policy gives up on a pause before this many beats. A longer pause counts as abandoned.
REACH_BEATS = 16
TRIAL_SHARE_OF_BILL = 0.025
# However small the bill, a program's first slow tool gets this many beats.
LEAST_TRIAL_BEATS = 6
# This many pauses that go unanswered are a pattern, and not bad luck.
UNANSWERED_PAUSES = 3
# Where no answer is owed, this much of a return is put down to luck.
LUCKY_RETURNS = 0.75
# A return that beats did not reach funds trials with this share of what they would have won.
MISSED_RETURN_SHARE = 0.25
# Past this many long pauses the counts are halved, so that recent behaviour counts for more.
REMEMBERED_PAUSES = 100
RETURN_FADE = 0.8  # the weight that earlier returns keep at each new one
MOST_OPEN_PAUSES = 500  # of a kind; a busy program's others are left out of the record
MOST_KINDS = 500

Counts = Annotated[list[float], Meta(min_length=REACH_BEATS, max_length=REACH_BEATS)]


class Hope(Enum):
    """What a pause looks like, before any record."""

    NONE = 0  # a plain reply
    SOME = 1  # a prefix that conversations share
    MUCH = 2  # a tool call, or a conversation that the program has said is open


class Verdict(Enum):
    PAYS = "pays"
    ON_TRIAL = "on_trial"
    NO_SIGN = "no_sign"  # nothing says that the pause will end
    UNANSWERED = "unanswered"
    BROKEN = "broken"  # returns come, but cannot read what beats would keep

    @property
    def allows_beat(self) -> bool:
        return self in (Verdict.PAYS, Verdict.ON_TRIAL)


class PauseRecord(Struct, omit_defaults=True):
    """One kind of pause. Item N of a list is about the stretch that beat N + 1 would cover."""

    tool: str  # the one that its replies call, if any
    ttl_s: int
    waited: Counts = field(default_factory=lambda: [0.0] * REACH_BEATS)
    returned: Counts = field(default_factory=lambda: [0.0] * REACH_BEATS)
    abandoned: float = 0
    # Returns of any length, by whether they could use the cache.
    intact: float = 0
    broken: float = 0
    reach: int = REACH_BEATS  # where the policy last gave up, which no plan may count on passing
    open_since: list[float] = []  # in order
    stopped: Verdict | None = None  # why its last pause got no beat, though it looked hopeful
    stopped_at: float = 0

    def step_at(self, pause_s: float) -> int:
        """Which beat, from 0, would keep the cache for a return after this long. -1 for none."""
        return int(pause_s // longest_period_s(self.ttl_s)) - 1

    def count(self, step: int, is_won: bool) -> None:
        """Count a pause that ended in this stretch."""
        for each in range(min(step + 1, REACH_BEATS)):
            self.waited[each] += 1
        if step >= REACH_BEATS:
            self.abandoned += 1
        elif is_won and step >= 0:
            self.returned[step] += 1
        if self.waited[0] > REMEMBERED_PAUSES:
            self.fade()

    def fade(self) -> None:
        self.waited = [each / 2 for each in self.waited]
        self.returned = [each / 2 for each in self.returned]
        self.abandoned, self.reach = self.abandoned / 2, REACH_BEATS

    def waited_by(self, now: float) -> list[float]:
        """`waited`, with the stretches that open pauses have outlasted."""
        period_s, starts = longest_period_s(self.ttl_s), self.open_since
        while starts and self.step_at(now - starts[0]) >= REACH_BEATS:
            self.count(REACH_BEATS, is_won=False)
            del starts[0]
        return [
            closed + bisect_right(starts, now - (step + 2) * period_s)
            for step, closed in enumerate(self.waited)
        ]

    @property
    def intact_share(self) -> float:
        return (self.intact + 1) / (self.intact + self.broken + 1)

    def pays(self, step: int, beats_in_prize: float, waited: list[float], hope: Hope) -> bool:
        """Whether some run of beats from this step on would have paid on the pauses so far."""
        gain = 0 if hope is Hope.MUCH else -LUCKY_RETURNS * beats_in_prize
        for each in range(step, self.reach):
            gain += self.returned[each] * self.intact_share * beats_in_prize - waited[each]
            if gain > 0:
                return True
        return False


class Pause(Struct, gc=False):
    record: PauseRecord
    start: float
    beat_usd: float
    prize_usd: float  # what a return saves by finding the cache warm
    is_counted: bool
    hope: Hope = Hope.NONE
    beats: int = 0  # allowed so far


class Lessons(Struct):
    """All that has been learned of a program's pauses. It outlives the process."""

    records: dict[str, PauseRecord] = {}
    bill_usd: float = 0
    staked_usd: float = 0  # on trials, less what returns have won
    faded_at: float = 0

    def open(
        self, kind: str, tool: str, ttl_s: int, start: float, beat_usd: float, prize_usd: float
    ) -> Pause:
        if start > self.faded_at + DAY_S:
            self._fade(start)
        key = f"{kind} {tool} {ttl_s}"
        record = self.records.pop(key) if key in self.records else PauseRecord(tool, ttl_s)
        self.records[key] = record
        if len(self.records) > MOST_KINDS:
            del self.records[next(iter(self.records))]
        starts = record.open_since
        if starts and record.step_at(start - starts[0]) >= REACH_BEATS:
            record.waited_by(start)
        if is_counted := len(starts) < MOST_OPEN_PAUSES:
            insort(starts, start)
        return Pause(record, start, beat_usd, prize_usd, is_counted)

    def withdraw(self, pause: Pause) -> bool:
        """Leave a pause out of the record, as when its program says that it is over."""
        starts = pause.record.open_since
        index = bisect_left(starts, pause.start)
        is_open = pause.is_counted and starts[index : index + 1] == [pause.start]
        if is_open:
            del starts[index]
        pause.is_counted = False
        return is_open

    def close(self, pause: Pause, at: float, is_intact: bool) -> None:
        """Count a return. If beats would have paid, it funds further trials."""
        record = pause.record
        step = record.step_at(at - pause.start)
        record.intact = RETURN_FADE * record.intact + is_intact
        record.broken = RETURN_FADE * record.broken + (not is_intact)
        if self.withdraw(pause):
            record.count(step, is_intact)
        if is_intact and 0 <= step < REACH_BEATS:
            beats_in_prize = pause.prize_usd / pause.beat_usd
            won_usd = pause.prize_usd
            if pause.beats <= step:
                would_pay = record.pays(0, beats_in_prize, record.waited_by(at), pause.hope)
                won_usd *= MISSED_RETURN_SHARE * would_pay
            self.staked_usd = min(self.staked_usd, max(-pause.prize_usd, self.staked_usd - won_usd))

    def judge(self, pause: Pause, hope: Hope, now: float) -> Verdict:
        """Whether the pause should get its next beat."""
        record, step = pause.record, pause.beats
        if hope is Hope.NONE and not any(record.returned):
            return Verdict.NO_SIGN
        waited = record.waited_by(now)
        if record.pays(step, pause.prize_usd / pause.beat_usd, waited, hope):
            return Verdict.PAYS
        if hope is Hope.NONE or step >= REACH_BEATS:
            return Verdict.NO_SIGN
        if record.intact_share < 0.5:  # one miss may have been an eviction
            return Verdict.BROKEN
        is_doubted = waited[0] >= UNANSWERED_PAUSES
        stake_usd = 0 if is_doubted and not record.intact else TRIAL_SHARE_OF_BILL * self.bill_usd
        if hope is Hope.MUCH and record.intact and not (step or is_doubted):
            stake_usd = inf  # a tool that does get answered has become slow for everyone at once
        elif hope is Hope.MUCH:
            stake_usd = max(stake_usd, (LEAST_TRIAL_BEATS + 0.5) * pause.beat_usd)
        has_room = self.staked_usd + pause.beat_usd <= stake_usd
        is_open_question = record.abandoned < UNANSWERED_PAUSES
        return Verdict.ON_TRIAL if has_room and is_open_question else Verdict.UNANSWERED

    def allow(self, pause: Pause, now: float) -> Verdict:
        """Judge the next beat and, if it may go, count it."""
        verdict, record = self.judge(pause, pause.hope, now), pause.record
        pause.beats += verdict.allows_beat
        if verdict is Verdict.ON_TRIAL:
            self.staked_usd += pause.beat_usd
        if verdict.allows_beat:
            record.stopped = None
        elif pause.hope is Hope.MUCH and verdict is not Verdict.NO_SIGN:
            record.stopped, record.stopped_at = verdict, now
        return verdict

    def refund(self, pause: Pause, verdict: Verdict, is_out_of_reach: bool) -> None:
        """The beat that was last allowed is not sent."""
        pause.beats -= 1
        self.staked_usd -= pause.beat_usd * (verdict is Verdict.ON_TRIAL)
        if is_out_of_reach and pause.beats and verdict is Verdict.PAYS:
            pause.record.reach = pause.beats

    def as_of(self, now: float) -> "Lessons":
        """A copy for another process, which will not see how the open pauses end."""
        records = {
            key: replace(record, waited=record.waited_by(now), open_since=[])
            for key, record in self.records.items()
        }
        return replace(self, records=records)

    def _fade(self, now: float) -> None:
        """Yesterday's bill must not fund today's trials in full, nor its losses bar them."""
        self.bill_usd, self.staked_usd, self.faded_at = self.bill_usd / 2, self.staked_usd / 2, now
