"""Simulates one history under each set-up: with and without warmline, on each TTL."""

import time

from warmline.analysis.setups import AUTO, Comparison, Option, Setup
from warmline.analysis.simulation import PricedHistory, Simulation
from warmline.core.timing import QUIET_S
from warmline.wording.quantities import duration


def compare(history: PricedHistory) -> Comparison | None:
    """None if no conversation has a price and a known TTL."""
    gaps = [gap for gap in history.gaps if gap.price and gap.ttl_s in history.offered_ttls]
    if not gaps:
        return None
    options = []
    for ttl_s in history.offered_ttls:
        fixed = history.on_ttl(ttl_s)
        off = Option(Setup(False, duration(ttl_s)), round(fixed.whole_bill_usd, 6))
        options += [off, _with_beats(fixed, duration(ttl_s))]
    if not all(gap.request.expectation for gap in gaps):  # a program sets its own TTL
        options.append(_with_beats(Simulation(history, history.world, chooses_ttls=True), AUTO))
    return Comparison(
        start=history.rows[0].request.start,
        end=history.rows[-1].request.start,
        requests=sum(row.requests for row in history.rows),
        pauses=sum(gap.length_s > QUIET_S and not gap.is_cut for gap in gaps),
        days=len({time.localtime(gap.request.start)[:3] for gap in gaps}),
        latest_ttl=duration(gaps[-1].ttl_s or 0),
        longest_ttl=duration(max(gap.ttl_s or 0 for gap in gaps)),
        options=options,
    )


def _with_beats(simulation: Simulation, ttl: str) -> Option:
    bill_usd = round(simulation.bill_with_beats_usd, 6)
    return Option(Setup(True, ttl), bill_usd, simulation.outcome.beats)
