"""The one recommendation that every command shows: warmline on or off, and on which TTL.

It rests on the latest month of work. Simulating that takes longer than a whole repeat audit, so
the index keeps the result, and a large history is cut at midnight so that today's work leaves the
result standing.
"""

import time
from heapq import heappush, heappushpop
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from warmline.analysis.setups import AUTO, Comparison, PresentSetup, Recommendation, choose
from warmline.clients.claude_code.behaviour import CLIENT
from warmline.clients.claude_code.hook_files import installed_hook_routes
from warmline.clients.claude_code.plugin_files import is_plugin_on
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.timing import DAY_S, QUARTER_S
from warmline.errors import WarmlineError
from warmline.history.digest import Digest
from warmline.history.reader import History
from warmline.providers.registry import PROVIDERS
from warmline.store import threads
from warmline.store.database import reading
from warmline.store.settings import Settings

if TYPE_CHECKING:
    from warmline.analysis.simulation import PricedHistory, Question
    from warmline.core.habits import Habits

RECENT_DAYS = 30
RECENT_S = RECENT_DAYS * DAY_S
MOST_PAUSES = 300  # a busier month is cut to its latest days, which bounds the time taken
# A month is cut at midnight if it has this many requests before then, and most of its work.
LARGE_MONTH_REQUESTS = 2000
MOST_LEFT_OUT = 0.25


class _Month(NamedTuple):
    digests: list[Digest]
    latest: float  # the start of its last request
    since: float
    until: float
    requests: int
    output_tokens: int


class _Kept(NamedTuple):
    comparison: Comparison | None


def recommend(
    history: History, settings: Settings, now: float, is_own: bool = True
) -> Recommendation | None:
    """None if the history is all of clients that warmline cannot keep warm.

    With `is_own`, the present set-up is read from this machine. Otherwise warmline counts as off.
    """
    digests = [each.digest for each in history.sources(until=now)]
    own = [each for each in digests if each.client == CLIENT]
    if digests and not own:
        return None
    present = _this_machine(settings) if is_own else PresentSetup(client=CLIENT)
    if not own:
        return choose(None, present)
    month = _month(own, now)
    span_s = month.latest - min(map(attrgetter("start"), own))
    tallies = (tally for digest in month.digests for tally in digest.tallies)
    is_priced = any(settings.prices.price(each.model, provider=each.provider) for each in tallies)
    present = replace(present, span_s=span_s, is_priced=is_priced)
    try:
        inputs = repr((*month[2:], *_client_habits(), settings.limits, settings.in_force["prices"]))
        if kept := history.index.recall(CLIENT, inputs, _Kept):
            return choose(kept.comparison, present)
        from warmline.analysis.simulation import compare

        comparison = compare(_priced(history, month, settings))
    except (WarmlineError, OSError) as error:
        history.warnings.append(f"{error} This report makes no recommendation.")
        return None
    history.index.remember(CLIENT, inputs, _Kept(comparison))
    return choose(comparison, present)


def other_clients(advice: Recommendation, history: History) -> list[str]:
    """The clients that the recommendation leaves out, though a backtest can play their requests."""
    others = (each.digest for each in history.sources() if each.digest.client != advice.client)
    used = {(tally.client, tally.provider) for digest in others for tally in digest.tallies}
    return sorted({client for client, provider in used if PROVIDERS[provider].rules.read_renews})


def learned_habits(history: History, settings: Settings, now: float) -> "Habits | None":
    """What the live forecast would know by now, had it seen the latest month."""
    from warmline.analysis.simulation import Simulation

    own = [each.digest for each in history.sources(until=now) if each.digest.client == CLIENT]
    if not own:
        return None
    priced = _priced(history, _month(own, now)._replace(until=now), settings)
    return Simulation(priced, priced.assumed).replay.habits


def _this_machine(settings: Settings) -> PresentSetup:
    has_plugin, has_hooks = is_plugin_on(), bool(installed_hook_routes())
    pinned = ClientSettings(None).ttl()  # the answer must not depend on the folder
    ttl = AUTO if has_plugin and settings["ttl"] == AUTO else None
    return PresentSetup(
        client=CLIENT,
        is_on=has_plugin or has_hooks,
        ttl=("5m" if pinned.is_on else pinned.value) if pinned else ttl,
        may_pick_ttl=not pinned and (has_plugin or not has_hooks),  # only the plugin can set one
        overriding_variable=pinned.name if pinned and pinned.name.isupper() else None,
    )


def _client_habits() -> tuple[int, bool]:
    """The TTL that the client picks by itself, and whether it compacts an idle session."""
    with reading() as db:
        return threads.load_habits(db).own_ttl_s, ClientSettings(None).compacts_when_idle()


def own_question(now: float) -> "Question":
    """The options for this machine's history, which ends now and may hold real beats."""
    from warmline.analysis.simulation import Question

    own_ttl_s, compacts = _client_habits()
    with reading() as db:
        renewals = threads.renewals(db)
    return Question(until=now, renewals=renewals, own_ttl_s=own_ttl_s, compacts_when_idle=compacts)


def _month(digests: list[Digest], now: float) -> _Month:
    latest = min(now, max(map(attrgetter("end"), digests)))
    midnight = time.mktime((*time.localtime(latest)[:3], 0, 0, 0, 0, 0, -1))
    days = sorted({each.end // DAY_S for each in digests})
    since = min(midnight - RECENT_S, days[-RECENT_DAYS:][0] * DAY_S)  # holidays do not count
    digests = [each for each in digests if each.end >= since]
    requests, tokens = [0, 0], [0, 0]  # before midnight, and after
    for digest in digests:
        for tally in digest.tallies:
            if tally.time >= since:
                requests[tally.time >= midnight] += tally.requests
                tokens[tally.time >= midnight] += tally.usage.output
    if requests[0] >= LARGE_MONTH_REQUESTS and requests[1] <= MOST_LEFT_OUT * sum(requests):
        return _Month(digests, latest, since, midnight, requests[0], tokens[0])
    # The last gaps are still open, and get beats for as long as they have lasted.
    until = min(now, latest + DAY_S) // QUARTER_S * QUARTER_S + QUARTER_S
    return _Month(digests, latest, since, until, sum(requests), sum(tokens))


def _priced(history: History, month: _Month, settings: Settings) -> "PricedHistory":
    from warmline.analysis.simulation import PricedHistory, rows_to_play

    question = own_question(month.until)
    logged = history.requests(_start_of_latest_pauses(month), client=CLIENT)
    return PricedHistory(rows_to_play(logged, question, settings.limits), settings, question)


def _start_of_latest_pauses(month: _Month) -> float:
    """The time from which the month has `MOST_PAUSES`, or the month's start if it has fewer."""
    starts = [month.since]  # a heap
    mains = (each for each in month.digests if not each.is_subagent)
    for digest in sorted(mains, key=lambda each: -each.end):
        if len(starts) > MOST_PAUSES and digest.end < starts[0]:
            break
        for opener, _ in digest.pauses():
            if month.since < opener.start < month.until:
                (heappushpop if len(starts) > MOST_PAUSES else heappush)(starts, opener.start)
    return starts[0]
