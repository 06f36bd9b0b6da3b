"""Finds out whether a smaller compaction window would pay, by replaying the person's sessions.

Every request reads the whole conversation, so a session that is compacted sooner is cheaper from
then on. But a compaction writes a summary and a new cache, and the model then reads some files
again. The replay keeps each request's growth and misses, and moves only the compactions.
"""

from collections.abc import Iterator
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
from warmline.clients.claude_code.user_settings import DEFAULT_WINDOW_TOKENS, SettingEdit
from warmline.core.cache import MILLION, Price, is_miss
from warmline.core.request import MAIN, Request, Usage, Wait
from warmline.core.savings import USUAL_HEAD_TOKENS
from warmline.history.digest import Digest
from warmline.wording.quantities import count, dollars, tokens

# The smallest compacts at 200k. Below that, public sessions lose about as often as they gain.
WINDOWS = (233_000, 266_000, 300_000)
WINDOW_BUFFER_TOKENS = 33_000  # the client compacts this far short of its window
CLEAR_GAIN = 0.02  # as a share of the whole bill
LEAST_OWN_COMPACTIONS = 3
REREADING_REQUESTS = 20  # rereading is looked for in this many requests after a compaction
TOKENS_PER_REREAD = 4000  # what one further request brings back
MOST_OPENING_TOKENS = 60_000  # a larger first request is a resumed conversation
LONG_SESSION_TOKENS = 128_000
MOST_REQUESTS = 20_000  # only the latest long sessions are replayed, which bounds the time taken


class Restart(NamedTuple):
    """What a session takes in after a compaction, beyond its opening."""

    kept_tokens: float = 18_000  # the summary, and the files that the client attaches
    reread_tokens: float = 12_000  # both defaults are from 162 public compactions, rounded up

    def at_worst(self) -> "Restart":
        """The harshest public compactions kept 25,000 tokens, and read about 35,000 again."""
        kept_tokens, reread_tokens = map(max, self, USUAL)
        return Restart(kept_tokens + 7000, 3 * reread_tokens)


USUAL = Restart()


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


class Replay(NamedTuple):
    usd: float  # leaves out what no window changes, such as replies
    compactions: int


def compaction_window(case: RuleInput) -> Detection | None:
    week, settings = case.week, case.settings
    sessions = long_sessions(week, week.end - SEASON_S)
    if not sessions or (settings and not settings.compacts_by_itself()):
        return None
    model = next((run.last.model for run in reversed(list(week.main_runs()))), "")
    chosen = settings.compaction_window(model) if settings else None
    present = chosen.tokens if chosen else DEFAULT_WINDOW_TOKENS
    own = measured_restarts(sessions)
    restart = mean_restart(own) if len(own) >= LEAST_OWN_COMPACTIONS else USUAL

    def saving_usd(window: int, restart: Restart, period_s: float = SEASON_S) -> float:
        recent = [each for each in sessions if each.end >= week.end - period_s]
        before, after = (replay(recent, size, present, restart) for size in (present, window))
        return before.usd - after.usd

    safe = [w for w in WINDOWS if w < present and saving_usd(w, restart.at_worst()) > 0]
    gain_usd, window = max(((saving_usd(w, restart), w) for w in safe), default=(0, 0))
    if not safe or gain_usd < CLEAR_GAIN * week.bill_usd(week.end - SEASON_S):
        return None
    likely_usd, least_usd = (
        saving_usd(window, each, MONTH_S) / week.months for each in (restart, restart.at_worst())
    )
    if likely_usd <= 0:
        return None
    before, after = (replay(sessions, size, present, restart) for size in (present, window))
    source = f"your own {len(own):,}" if restart is not USUAL else "public sessions"
    evidence = (
        f"At {tokens(window)} tokens in place of {tokens(present)}, a replay of "
        f"{count(len(sessions), 'long session')} has "
        f"{count(after.compactions - before.compactions, 'more compaction')}, priced like "
        f"{source}. With three times their rereading, it saves {dollars(least_usd)} a month"
    )
    rate = compaction_rate(sessions, after.compactions)
    edits = [SettingEdit(chosen.keys if chosen else ("autoCompactWindow",), window)]
    if chosen and not chosen.keys:
        evidence, edits = f"{evidence}. {chosen.setting}, so change it there", []
    return Detection(
        evidence,
        round(saving_usd(window, restart, WEEK_S), 6),
        edits=edits,
        month_range_usd=(round(least_usd, 6), round(likely_usd, 6)),
        window=WindowChange(present, window, rate, restart.at_worst().reread_tokens),
    )


def long_sessions(week: Week, since: float, begun_since: float = 0) -> list[Session]:
    """The sessions that grew large or were compacted, newest first."""

    def is_long(digest: Digest) -> bool:
        sizes = (tally.prompt_tokens for tally in digest.tallies)
        is_wanted = not digest.is_subagent and digest.start >= begun_since
        return is_wanted and (max(sizes) > LONG_SESSION_TOKENS or len(digest.rebuilds()) > 1)

    sessions, requests_left = [], MOST_REQUESTS
    for run in week.runs_since(since, is_long):
        requests = [each for each in run.requests if each.thread == MAIN]
        if steps := list(_steps(week, requests)):
            opening = min(MOST_OPENING_TOKENS, *(step.before_tokens for step in steps))
            sessions.append(Session(requests[-1].start, opening, steps))
        if (requests_left := requests_left - len(requests)) < 0:
            break
    return sessions


def _steps(week: Week, requests: list[Request]) -> Iterator[Step]:
    for before, request in pairwise(requests):
        if not (price := week.prices.price_of(request)):
            continue
        old, new = before.last_usage.prompt_tokens, request.last_usage.prompt_tokens
        ttl_s, gap_s = before.ttl_s or price.rules.shortest_s, request.start - before.start
        expected, read = min(old, new), request.usage.cache_read
        missed = is_miss(read, expected) * (expected - read) / max(1, old - USUAL_HEAD_TOKENS)
        if request.after_compact:  # its own misses say nothing of the cache that was compacted
            missed = gap_s > ttl_s
        is_idle = before.waits_on is Wait.USER and not before.is_headless
        idled = is_idle and ttl_s == IDLE_COMPACTION.ttl_s and gap_s > IDLE_COMPACTION.after_s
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


def replay(sessions: list[Session], window: int, logged_window: int, restart: Restart) -> Replay:
    """Bills sessions that ran under `logged_window` as if they had run under `window`."""
    replays = [_replay(session, window, logged_window, restart) for session in sessions]
    return Replay(sum(each.usd for each in replays), sum(each.compactions for each in replays))


def _replay(session: Session, window: int, logged_window: int, restart: Restart) -> Replay:
    restarted = session.opening_tokens + restart.kept_tokens + restart.reread_tokens
    context: float = session.steps[0].before_tokens
    usd, compactions = 0.0, 0
    for step in session.steps:
        price, ttl_s = step.price, step.ttl_s
        # The client's own compactions are taken out, with their rereading, and made anew below.
        was_due = step.before_tokens >= 0.9 * _compaction_point(logged_window, step)
        is_asked = step.follows_compaction and not was_due and context > step.tokens
        is_due = context >= max(_compaction_point(window, step), restarted + WINDOW_BUFFER_TOKENS)
        usd += context * price.cache_read / MILLION
        if not (is_due and step.follows_idling and context >= IDLE_COMPACTION.least_tokens):
            usd += price.rewrite_usd(step.missed_share * max(0, context - USUAL_HEAD_TOKENS), ttl_s)
        if is_asked or is_due:
            context = step.tokens if is_asked else restarted
            usd += _restart_usd(context, restart, step)
            compactions += 1
        if step.follows_compaction:
            context = max(session.opening_tokens, context - was_due * restart.reread_tokens)
        elif step.tokens >= step.before_tokens:
            context += step.tokens - step.before_tokens
        else:  # a rewind, or old tool results were cleared
            context *= step.tokens / step.before_tokens
    return Replay(usd, compactions)


def _compaction_point(window: int, step: Step) -> int:
    point = window - WINDOW_BUFFER_TOKENS
    return min(point, IDLE_COMPACTION.least_tokens) if step.follows_idling else point


def _restart_usd(context: float, restart: Restart, step: Step) -> float:
    """The summary, the new cache, and the further requests that the rereading takes."""
    requests = 1 + restart.reread_tokens / TOKENS_PER_REREAD
    summary = int(min(SUMMARY_TOKENS, restart.kept_tokens))
    usd = step.price.cost_usd(Usage(cache_read=int(requests * context), output=summary))
    return usd + step.price.rewrite_usd(max(0, context - USUAL_HEAD_TOKENS), step.ttl_s)
