"""What `ttl = "auto"` takes off a subscriber's bill, on a folder of traces.

    python scripts/score_whole_bill.py FOLDER

The lifetimes and beats are those of `warmline backtest --ttl auto`, with each person left out of
the prior in turn. The bill is worked out here, apart from the product's own pricing, for main
threads that are never closed. It is set against plain Claude Code: the 1h TTL, a window of 400k
tokens, and idle compaction. Amounts are in input-token prices.
"""

import sys
from collections import defaultdict
from itertools import zip_longest
from math import inf

import numpy as np
from fit_prior import read_people
from score_policy import MODELS, has_enough_sessions, left_out_priors

from warmline.analysis.backtest import backtest
from warmline.analysis.simulation import Question
from warmline.core.cache import is_miss
from warmline.core.request import MAIN, Wait
from warmline.store.settings import Settings

HOUR_S = 3600
READ_PRICES = dict(zip(MODELS, (0.1, 0.05, 0.025), strict=True))
WRITE_PRICES = {300: 1.25, HOUR_S: 2}
OUTPUT_PRICE = 5
HEAD_TOKENS = 16_000  # other sessions keep these warm
WINDOW_TOKENS, BUFFER_TOKENS = 400_000, 33_000  # the client compacts this far short of its window
LARGE_TOKENS, IDLE_S = 200_000, 54 * 60


class Meter:
    """Bills one session. Its context can be smaller than the log's, after a compaction."""

    def __init__(self, first, ttl_s, read, window):
        self.full_tokens = window - BUFFER_TOKENS
        self.ttl_s, self.read, self.write = ttl_s, read, WRITE_PRICES[ttl_s]
        self.tokens = first.usage.prompt_tokens
        # After a compaction: the opening, 18,000 of summary and files, and 12,000 read again.
        self.fresh_tokens = min(self.tokens, 60_000) + 30_000
        self.bill = self._own(self.tokens) * self.write + first.usage.output * OUTPUT_PRICE
        self.cold_pauses = 0  # that the client's hour would have covered
        self.logged_ttl_s = 300

    def pause(self, last, back, beats):
        """Bills from one request to the next, or for ever if `back` is None."""
        self.logged_ttl_s = last.ttl_s or self.logged_ttl_s
        back_at = back.start if back else inf
        can_shrink = self.tokens > self.fresh_tokens + 20_000
        if can_shrink and self.tokens > self.full_tokens and back and not back.after_compact:
            self._compact(last, back)
            return
        is_large = can_shrink and self.tokens >= LARGE_TOKENS and last.waits_on is Wait.USER
        idle_at = last.start + IDLE_S if is_large else inf
        warm_until = last.start + self.ttl_s
        for at in beats:
            if last.start < at < min(back_at, idle_at):
                self.bill += 100 + self.tokens * (self.read if at < warm_until else self.write)
                warm_until = at + self.ttl_s
        if idle_at < min(back_at, warm_until):
            self._compact(last, back)
        elif back:
            self._come_back(last, back, is_warm=back_at <= warm_until)

    def _come_back(self, last, back, is_warm):
        size = back.usage.prompt_tokens
        if back.after_compact and self.tokens > 0.6 * last.usage.prompt_tokens:
            self._summarise()  # the log's own compaction, which none of ours has spared
            self.bill += self._own(size) * self.write + back.usage.output * OUTPUT_PRICE
            self.tokens = size
            return
        self.cold_pauses += not is_warm and back.start - last.start < HOUR_S - 60
        self.tokens = min(self.tokens, size)
        missed = self._missed_share(last, back) if is_warm else 1
        rewritten = missed * self._own(self.tokens)
        self.bill += (self.tokens - rewritten) * self.read + rewritten * self.write
        self._grow(last, back)

    def _missed_share(self, last, back):
        """A return to a warm cache misses what the log shows, or else what returns usually do."""
        if back.model != last.model:
            return 1
        if back.start - last.start > self.logged_ttl_s:
            return 0.08
        expected = min(last.usage.cached_tokens, back.usage.prompt_tokens)
        if back.after_compact or not is_miss(back.usage.cache_read, expected):
            return 0
        lost = expected - back.usage.cache_read
        return min(1, lost / max(1, self._own(last.usage.prompt_tokens)))

    def _compact(self, last, back):
        self._summarise()
        self.tokens = self.fresh_tokens
        if back:  # it takes three more requests to find the thread again
            self.bill += self._own(self.tokens) * self.write + 3 * (self.tokens * self.read + 1500)
            self._grow(last, back)

    def _summarise(self):
        self.bill += self.tokens * self.read + 5000 * OUTPUT_PRICE

    def _grow(self, last, back):
        added = max(0, back.usage.prompt_tokens - last.usage.prompt_tokens)
        added *= not back.after_compact
        self.tokens += added
        self.bill += added * self.write + back.usage.output * OUTPUT_PRICE

    @staticmethod
    def _own(tokens):
        return max(0, tokens - HEAD_TOKENS)


def metered(rows, ttl_s, beats, read, window=WINDOW_TOKENS):
    meter = Meter(rows[0].request, ttl_s, read, window)
    for row, after in zip_longest(rows, rows[1:]):
        if after or not row.is_cut:
            meter.pause(row.request, after and after.request, beats)
    return meter


def person_bills(rows, model, prior, window=WINDOW_TOKENS):
    """The bill with warmline and without, and the pauses of under an hour that ended cold."""
    question = Question(chooses_ttls=True, price_as=model, prior=prior)
    played = backtest(rows, Settings({}), question, lists_beats=True)
    sessions, beats = defaultdict(list), defaultdict(list)
    for row in rows:
        if row.request.thread == MAIN:
            sessions[row.request.session].append(row)
    for beat in played.beats:
        beats[beat.session].append(beat.time)
    totals = np.zeros(3)
    for name, own in sessions.items():
        ttl_s = 300 if played.ttls[name] == "5m" else HOUR_S
        ours = metered(own, ttl_s, beats[name], READ_PRICES[model], window)
        totals += ours.bill, metered(own, HOUR_S, [], READ_PRICES[model]).bill, ours.cold_pauses
    return totals


def figures(people):
    """The saving at each price, that of each person with enough sessions, and the cold pauses."""
    priors = left_out_priors(people)
    bills = np.array(
        [[person_bills(people[name], model, priors[name]) for name in people] for model in MODELS]
    )
    pooled, judged = bills.sum(axis=1), bills[:, has_enough_sessions(people)]
    return 1 - pooled[:, 0] / pooled[:, 1], 1 - judged[..., 0] / judged[..., 1], pooled[:, 2].sum()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    by_price, by_person, cold_pauses = figures(read_people(sys.argv[1]))
    averages = by_person.mean(axis=0)
    print(f"Saved: {by_price.mean():.1%} ({', '.join(f'{each:.1%}' for each in by_price)})")
    print(f"People with 10+ sessions: {averages.min():.1%} to {averages.max():.1%}")
    print(f"The worst of them, at any price: {by_person.min():+.2%}")
    print(f"Pauses of under an hour that ended cold, over the three prices: {cold_pauses:.0f}")
