"""The promises, judged by what the provider saw. Each check yields its breaches."""

from collections import Counter, defaultdict
from itertools import pairwise
from math import inf, isclose

from tests.support.cache import TTLS
from tests.support.people import DAY
from warmline.store import ledger
from warmline.store.database import reading

CRUMB_USD = 1e-9
# A beat is booked 30 s ahead, and a relay that was killed is tried again after a minute.
NEWS_S = 180
REPLY_USD = 4100 * 16e-6  # a beat also caches the last reply, which is at most this dear


def cold_beats(calls, budget_usd):
    return (call for call in calls if call.is_beat and call.missed and not call.was_evicted)


def budget_overruns(calls, budget_usd):
    """The budget is a ceiling on what the provider bills, whatever misses and whatever is lost."""
    return ((day, usd) for day, usd in spent_by_day(calls).items() if usd > budget_usd + CRUMB_USD)


def spent_by_day(calls):
    days = Counter()
    for call in calls:
        days[call.wall // DAY] += call.usd * call.is_beat
    return days


def ledger_mismatches(calls, budget_usd):
    """Answered beats match in tokens and dollars. Each of the rest is there as unconfirmed."""
    with reading() as db:
        rows = ledger.beats(db)
    answered = {
        (row.session, row.thread, row.time): row for row in rows if row.outcome != "unconfirmed"
    }
    booked = [row for row in rows if row.outcome == "unconfirmed"]
    for call in calls:
        if call.is_beat and call.is_reported:
            row = answered.pop((*call.thread, call.wall), None)
            if row is None or not _agrees(row, call):
                yield call, row
        elif call.is_beat and not any(_is_booking_of(row, call) for row in booked):
            yield call, None
    yield from answered.values()
    owners = [(row.owner, row.thread) for row in booked if row.is_pending]
    if len(set(owners)) < len(owners):  # an owner can die with one beat in flight a thread
        yield booked


def beats_after_a_failure(calls, budget_usd):
    for thread in _threads(calls):
        for before, call in pairwise(thread):
            is_resent = not before.usage and call.at - before.at < 60  # after a 429, which is free
            if (
                call.is_beat
                and before.is_beat
                and (before.missed or not (before.usage or is_resent))
            ):
                yield call


def more_than_a_rewrite(calls, budget_usd):
    for thread in _threads(calls):
        spent_usd = 0
        for call in thread:
            spent_usd = 0 if call.by_person else spent_usd + call.is_beat * call.hit_usd
            if call.is_beat and call.usage and not call.was_held and spent_usd > call.rewrite_usd:
                yield call, spent_usd


def false_savings(calls, budget_usd):
    """A saving needs a return that hit after the TTL, and is at most the rewrite avoided.

    Gaps are matched by their start: a killed client may never have reported the true return.
    """
    most_usd = {}
    for thread in _threads(calls):
        opener = None
        for before, call in pairwise(each for each in thread if not each.is_beat):
            opener = opener if before.is_recap else before
            age_s = max(call.at - before.at, call.wall - before.wall)
            if not call.missed and age_s > TTLS[before.ttl]:
                most_usd[(*opener.thread, opener.wall)] = before.rewrite_usd + REPLY_USD
    with reading() as db:
        gaps = ledger.gaps(db, inf)
    for gap in gaps:
        if (gap.saved_usd or 0) > most_usd.get((gap.session, gap.thread, gap.start), 0):
            yield gap


CHECKS = (
    cold_beats,
    budget_overruns,
    ledger_mismatches,
    beats_after_a_failure,
    more_than_a_rewrite,
    false_savings,
)


def breaches(laptop, budget_usd):
    found = {check.__name__: list(check(laptop.provider.calls, budget_usd)) for check in CHECKS}
    net_usd, true_usd = savings_usd(laptop)
    found["overstated_total"] = [(net_usd, true_usd)] * (net_usd > true_usd)
    return {name: each for name, each in found.items() if each}


def savings_usd(laptop):
    """The ledger's net saving, and the twin's bill less the real one."""
    with reading() as db:
        net_usd = ledger.totals(db, inf).net_usd
    return net_usd, laptop.provider.twin_usd - sum(call.usd for call in laptop.provider.calls)


def _threads(calls):
    threads = defaultdict(list)
    for call in calls:
        threads[call.thread].append(call)
    return threads.values()


def _agrees(row, call):
    if call.usage is None:
        return (row.outcome, row.status, row.cost_usd) == ("failed", 429, 0)
    billed = (call.usage["cache_read_input_tokens"], call.usage["cache_creation_input_tokens"])
    return (
        row.outcome == ("missed" if call.missed else "hit")
        and (row.usage.cache_read, row.usage.cache_write) == billed
        and isclose(row.cost_usd, call.usd)
    )


def _is_booking_of(row, call):
    is_same = (row.session, row.thread) == call.thread and 0 <= call.wall - row.time < NEWS_S
    return is_same and row.cost_usd + CRUMB_USD >= call.usd
