"""Finds out whether a smaller compaction window would pay, by replaying the person's sessions.

Every request reads the whole conversation, so a session that is compacted sooner is cheaper from
then on. But a compaction writes a summary and a new cache, and the model then reads some files
again. The replay keeps each request's growth and misses, and moves only the compactions.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from warmline.clients.claude_code.behaviour import IDLE_COMPACTION, SUMMARY_TOKENS
from warmline.clients.claude_code.doctor.week import (
    MONTH_S,
    SEASON_S,
    WEEK_S,
    Detection,
    RuleInput,
    Week,
    WindowChange,
)
from warmline.clients.claude_code.settings import DEFAULT_WINDOW_TOKENS, SettingEdit
from warmline.core.cache import MILLION, Price, is_miss
from warmline.core.request import MAIN, MOST_OPENING_TOKENS, Request, Usage, Wait
from warmline.core.savings import USUAL_HEAD_TOKENS
from warmline.core.simulation.gaps import RESTART_REQUESTS, RESTART_TOKENS
from warmline.history.digest import Digest
from warmline.wording.quantities import count, tokens

# The smallest compacts at 200k. Below that, public sessions lose about as often as they gain.
WINDOWS = (233_000, 266_000, 300_000)
WINDOW_BUFFER_TOKENS = 33_000  # the client compacts this far short of its window
CLEAR_GAIN = 0.02  # as a share of the whole bill
LEAST_OWN_COMPACTIONS = 3
REREADING_REQUESTS = 20  # rereading is looked for in this many requests after a compaction
USUAL_REREAD_TOKENS = 12_000  # the part of a public session's restart that is read again
LONG_SESSION_TOKENS = 128_000
MOST_REQUESTS = 8000  # only the latest long sessions are replayed, which bounds the time taken


class Restart(NamedTuple):
    """What a session takes in after a compaction, beyond its opening."""

    kept_tokens: float  # the summary, and the files that the client attaches
    reread_tokens: float

    def at_worst(self) -> "Restart":
        """The harshest public compactions kept 25,000 tokens, and read about 35,000 again."""
        kept_tokens, reread_tokens = map(max, self, USUAL)
        return Restart(kept_tokens + 7000, 3 * reread_tokens)


USUAL = Restart(RESTART_TOKENS - USUAL_REREAD_TOKENS, USUAL_REREAD_TOKENS)


class Step(NamedTuple):
    """A request, as a change to the one before it."""

    before_tokens: int
    tokens: int
    missed_share: float  # of the conversation before it
    follows_idling: bool  # the pause before it was long enough for the client's idle compaction
    follows_compaction: bool
    price: Price
    ttl_s: int


class Session(NamedTuple):
    end: float
    opening_tokens: int
    steps: list[Step]

    def kept_within(self, window: int) -> bool:
        """One large tool result can pass the window, but then a compaction follows."""
        return all(step.before_tokens <= window or step.follows_compaction for step in self.steps)


class Replay(NamedTuple):
    usd: float  # leaves out what no window changes, such as replies
    compactions: int


def compaction_window(case: RuleInput) -> Detection | None:
    week, settings = case.week, case.settings
    if settings and not settings.compacts_by_itself():
        return None
    model = next((run.last.model for run in reversed(list(week.main_runs()))), "")
    chosen = settings.compaction_window(model) if settings else None
    present = chosen.tokens if chosen else DEFAULT_WINDOW_TOKENS
    compacts_when_idle = not settings or settings.compacts_when_idle()
    sessions, since = long_sessions(week, week.end - SEASON_S, compacts_when_idle)
    own = measured_restarts(sessions)
    restart = mean_restart(own) if len(own) >= LEAST_OWN_COMPACTIONS else USUAL
    replays = cache(lambda window, cost: [replay(s, window, present, cost) for s in sessions])

    def saving_usd(window: int, cost: Restart, period_s: float = SEASON_S) -> float:
        """Where the period is longer than what was replayed, that saving is scaled up to it."""
        start = week.end - period_s
        twins = zip(sessions, replays(present, cost), replays(window, cost), strict=True)
        usd = sum(old.usd - new.usd for session, old, new in twins if session.end >= start)
        return usd and round(usd * bill_usd(start) / bill_usd(max(start, since)), 6)

    bill_usd = cache(week.bill_usd)
    gains_usd = {window: saving_usd(window, restart) for window in WINDOWS if window < present}
    least_usd = CLEAR_GAIN * bill_usd(week.end - SEASON_S) if sessions else 0
    clear = sorted((w for w in gains_usd if gains_usd[w] > least_usd), key=lambda w: -gains_usd[w])
    window = next((each for each in clear if saving_usd(each, restart.at_worst()) > 0), 0)
    if not window or (likely_usd := saving_usd(window, restart, MONTH_S) / week.months) <= 0:
        return None
    worst_usd = saving_usd(window, restart.at_worst(), MONTH_S) / week.months
    before, after = (sum(r.compactions for r in replays(w, restart)) for w in (present, window))
    source = "public ones" if restart is USUAL else "your earlier ones"
    evidence = (
        f"At {tokens(window)} tokens in place of {tokens(present)}, a replay of "
        f"{count(len(sessions), 'long session')} has {count(after - before, 'more compaction')}, "
        f"priced like {source}. The lower figure holds if Claude reads three times as much again "
        "after each"
    )
    keys = chosen.keys if chosen else ("autoCompactWindow",)
    edits = [SettingEdit(keys, str(window) if "env" in keys else window)]
    if chosen and not chosen.keys:
        evidence, edits = f"{evidence}. {chosen.setting}, so change it there", []
    rate = compaction_rate(sessions, after)
    return Detection(
        evidence,
        saving_usd(window, restart, WEEK_S),
        edits=edits,
        month_range_usd=(round(worst_usd, 6), round(likely_usd, 6)),
        window=WindowChange(present, window, rate, restart.at_worst().reread_tokens),
    )


def long_sessions(
    week: Week, since: float, compacts_when_idle: bool, begun_since: float = 0
) -> tuple[list[Session], float]:
    """The latest sessions that grew large or were compacted, and how far back they reach."""

    def is_long(digest: Digest) -> bool:
        sizes = (tally.prompt_tokens for tally in digest.tallies)
        is_wanted = not digest.is_subagent and digest.start >= begun_since
        return is_wanted and (max(sizes) > LONG_SESSION_TOKENS or len(digest.rebuilds()) > 1)

    sessions: list[Session] = []
    requests_left = MOST_REQUESTS
    for run in week.runs_since(since, is_long):
        requests = [each for each in run.requests if each.thread == MAIN]
        if requests_left < 0:
            return sessions, run.last.start
        if steps := list(_steps(week, requests, compacts_when_idle)):
            opening = min(MOST_OPENING_TOKENS, *(step.before_tokens for step in steps))
            sessions.append(Session(requests[-1].start, opening, steps))
        requests_left -= len(requests)
    return sessions, since


def _steps(week: Week, requests: list[Request], compacts_when_idle: bool) -> Iterator[Step]:
    for before, request in pairwise(requests):
        if not (price := week.prices.price_of(request)):
            continue
        old, new = before.last_usage.prompt_tokens, request.last_usage.prompt_tokens
        ttl_s, gap_s = before.ttl_s or price.rules.shortest_s, request.start - before.start
        expected, read = min(old, new), request.usage.cache_read
        missed = is_miss(read, expected) * (expected - read) / max(1, old - USUAL_HEAD_TOKENS)
        if request.after_compact:  # its own misses say nothing of the cache that was compacted
            missed = gap_s > ttl_s
        is_away = gap_s > IDLE_COMPACTION.after_s and before.waits_on is Wait.USER
        may_compact = compacts_when_idle and ttl_s == IDLE_COMPACTION.ttl_s
        idled = is_away and may_compact and not before.is_headless
        yield Step(old, new, min(1, missed), idled, request.after_compact, price, ttl_s)


def measured_restarts(sessions: list[Session]) -> list[Restart]:
    """Rereading is how much faster a session grew after a compaction than it does otherwise."""
    restarts = []
    for _, opening_tokens, steps in sessions:
        growth = [max(0, step.tokens - step.before_tokens) for step in steps]
        points = [index for index, step in enumerate(steps) if step.follows_compaction]
        afterwards = {i for point in points for i in range(point, point + REREADING_REQUESTS + 1)}
        usual = fmean([size for i, size in enumerate(growth) if i not in afterwards] or growth)
        for point, end in pairwise([*points, len(steps)]):
            grown = growth[point + 1 : min(end, point + REREADING_REQUESTS + 1)]
            kept = max(0, steps[point].tokens - opening_tokens)
            restarts.append(Restart(kept, sum(grown) - usual * len(grown)))
    return restarts


def mean_restart(restarts: list[Restart]) -> Restart:
    return Restart(*(max(0, fmean(sizes)) for sizes in zip(*restarts, strict=True)))


def compaction_rate(sessions: list[Session], compactions: int) -> float:
    return compactions / sum(len(session.steps) for session in sessions)


def replay(session: Session, window: int, logged_window: int, restart: Restart) -> Replay:
    """Bills a session that ran under `logged_window` as if it had run under `window`."""
    restarted = session.opening_tokens + restart.kept_tokens + restart.reread_tokens
    context: float = session.steps[0].before_tokens
    usd, compactions, full_tokens = 0.0, 0, window - WINDOW_BUFFER_TOKENS
    for step in session.steps:
        before_tokens, tokens, missed_share, idled, follows_compaction, price, ttl_s = step
        usd += context * price.cache_read / MILLION
        if missed_share or idled or follows_compaction or context >= full_tokens:
            # The client's own compactions are taken out, with their rereading, and made anew.
            was_due = before_tokens >= 0.9 * _compaction_point(logged_window, idled)
            is_asked = follows_compaction and not was_due and context > tokens
            point = max(_compaction_point(window, idled), restarted + WINDOW_BUFFER_TOKENS)
            if not (idled and context >= point):
                usd += price.rewrite_usd(missed_share * max(0, context - USUAL_HEAD_TOKENS), ttl_s)
            if is_asked or context >= point:
                context = tokens if is_asked else restarted
                usd += _restart_usd(context, restart, step)
                compactions += 1
            if follows_compaction:
                context = max(session.opening_tokens, context - was_due * restart.reread_tokens)
                continue
        if tokens >= before_tokens:
            context += tokens - before_tokens
        else:  # a rewind, or old tool results were cleared
            context *= tokens / before_tokens
    return Replay(usd, compactions)


def _compaction_point(window: int, follows_idling: bool) -> int:
    point = window - WINDOW_BUFFER_TOKENS
    return min(point, IDLE_COMPACTION.least_tokens) if follows_idling else point


def _restart_usd(context: float, restart: Restart, step: Step) -> float:
    """The summary, the new cache, and the further requests that the rereading takes."""
    requests = 1 + RESTART_REQUESTS * restart.reread_tokens / USUAL_REREAD_TOKENS
    summary = int(min(SUMMARY_TOKENS, restart.kept_tokens))
    usd = step.price.cost_usd(Usage(cache_read=int(requests * context), output=summary))
    return usd + step.price.rewrite_usd(max(0, context - USUAL_HEAD_TOKENS), step.ttl_s)
