"""Made-up people, as the rows of a trace."""

from random import Random

from warmline.analysis.backtest import backtest_trace
from warmline.analysis.simulation import Question
from warmline.core.request import UNNAMED_TOOL, Preceding, Request, Trigger, Usage
from warmline.core.simulation.gaps import TraceRow
from warmline.history.traces import write_trace
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.store.settings import Settings

MIDNIGHT = 1_767_571_200  # a Monday's, in UTC
MINUTE, HOUR, DAY = 60, 3600, 86_400
MODEL = "claude-opus-5-6"
TRIGGERS = {Trigger.PROMPT: Preceding.PROMPT, Trigger.TOOL_RESULT: Preceding.TOOL_RESULT}


def row(session, at, tokens=150_000, *, read=None, ttl_s=HOUR, tool=False, reply_s=5, **facts):
    """Unless `read` says otherwise, it hit the cache."""
    read = tokens - 500 if read is None else read
    request = Request(
        session,
        facts.pop("thread", "main"),
        at,
        at + reply_s,
        facts.pop("model", MODEL),
        Usage(0, read, *ANTHROPIC.rules.split_writes(tokens - read, ttl_s), 200),
        ANTHROPIC.name,
        ttl_s=ttl_s if tokens > read else None,
        events=TRIGGERS.get(facts.pop("trigger", Trigger.PROMPT), 0),
        tools=UNNAMED_TOOL * tool,
    )
    request.events |= Preceding.COMPACTION * facts.pop("after_compact", False)
    request.miss_reason = facts.pop("miss_reason", None)
    return TraceRow(request, **facts)


def session(name, at, *pauses_s, ttl_s=HOUR, head=16_000, **options):
    """A request, then one after each pause. The cache expires as documented."""
    rows = [row(name, at, read=head, ttl_s=ttl_s, **options)]
    for pause_s in pauses_s:
        at += pause_s
        rows.append(row(name, at, read=head if pause_s > ttl_s else None, ttl_s=ttl_s, **options))
    return rows


def daily(days, *pauses_s, hour=9, **options):
    """The same session on each of these days."""
    return [
        each
        for day in days
        for each in session(f"day-{day}", MIDNIGHT + day * DAY + hour * HOUR, *pauses_s, **options)
    ]


def busy_person(seed, requests, ttl_s=HOUR):
    """Overlapping sessions of tool loops and pauses, in about the mix of the public traces."""
    random, rows, opened_at = Random(seed), [], MIDNIGHT + 8 * HOUR
    while len(rows) < requests:
        opened_at += random.expovariate(1 / (3 * HOUR))
        name, at, tokens = f"s{len(rows)}", round(opened_at), random.randint(20_000, 120_000)
        read, trigger = 16_000, Trigger.PROMPT
        for left in reversed(range(random.randint(2, 100))):
            tool, reply_s = left > 0 and random.random() < 0.89, random.randint(1, 25)
            facts = {"tool": tool, "reply_s": reply_s, "trigger": trigger}
            rows.append(row(name, at, tokens, read=read, ttl_s=ttl_s, **facts))
            pause_s = reply_s + 1 + round(random.lognormvariate(1 if tool else 4.7, 2))
            read = tokens if pause_s < ttl_s else 16_000
            at, tokens = at + pause_s, tokens + random.randint(100, 2500)
            trigger = Trigger.TOOL_RESULT if tool else Trigger.PROMPT
    return sorted(rows[:requests], key=lambda each: each.request.start)


def replayed(rows, ttl_s=None, price_as=None, **settings):
    question = Question(ttl_s=ttl_s, price_as=price_as)
    return backtest_trace(rows, Settings(settings), question, lists_beats=True)


def outcome(result, policy="warmline"):
    return next(each for each in result.policies if each.policy == policy)


def saved_as_trace(rows, path):
    with path.open("w", newline="") as file:
        write_trace(rows, file)
    return path
