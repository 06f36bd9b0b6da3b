"""The live route learns and decides exactly as the backtest says it will."""

from heapq import heappop, heappush
from itertools import count

import pytest
from msgspec.structs import replace

from tests.support.command import warmline
from tests.support.mod import Mod, client_usage, ledger_beats
from tests.support.people import DAY, HOUR, MIDNIGHT, MINUTE, busy_person
from warmline.analysis.backtest import backtest
from warmline.analysis.recommendation import own_question
from warmline.clients.claude_code import installer, program
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.reasons import Reason
from warmline.core.request import Usage, Wait
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_NAMES
from warmline.store.database import reading
from warmline.store.settings import load_settings
from warmline.store.settings_editor import set_setting
from warmline.store.threads import load_habits
from warmline.wording.decisions import verdict


class Day:
    """Runs a person's sessions through their mods, with a cache that beats really renew."""

    def __init__(self, rows, ttl_s):
        self.ttl_s, self.logged, self.queue, self.order = ttl_s, [], [], count()
        self.mods, self.turns, self.cached = {}, {}, {}
        for row in rows:
            self.at(row.request.start, self.start, row)
        while self.queue:
            self.now, _, action, arguments = heappop(self.queue)
            action(*arguments)

    def at(self, time, action, *arguments):
        heappush(self.queue, (time, next(self.order), action, arguments))

    def start(self, row):
        request = row.request
        self.turns[request.session] = request.start
        tokens, renewed_at = self.cached.get(request.session, (0, 0))
        read = tokens if request.start < renewed_at + self.ttl_s else 16_000
        written = ANTHROPIC.rules.split_writes(request.prefix_tokens - read, self.ttl_s)
        usage = Usage(0, read, *written, request.usage.output)
        self.cached[request.session] = request.prefix_tokens, request.start
        self.logged.append(replace(row, request=replace(request, usage=usage)))
        self.at(request.end, self.end, self.logged[-1].request)

    def end(self, request):
        if request.session not in self.mods:
            self.mods[request.session] = Mod(request.session, compacts_when_idle=True)
        usage, ttl = request.usage, TTL_NAMES[self.ttl_s]
        event = self.mods[request.session].request_event(
            calls_tool=request.waits_on is Wait.TOOL,
            by_person=request.by_person,
            read=usage.cache_read,
            written=usage.cache_write,
            ttl=ttl,
            output=200,
        )
        self.sync(request, event | {"start": request.start, "end": request.end})

    def sync(self, request, *events):
        if self.turns[request.session] != request.start:
            return  # the thread has moved, so the mod has dropped its timers
        mod = self.mods[request.session]
        mod.now = self.now
        orders = mod.sync(*events)
        if orders.beats:
            self.at(orders.beats[0].at, self.beat, request, orders.beats[0])
        elif orders.review_at:
            self.at(orders.review_at, self.sync, request)

    def beat(self, request, order):
        if self.turns[request.session] == request.start:
            self.cached[request.session] = request.prefix_tokens, order.at
            usage = client_usage(request.prefix_tokens, output=0) | {"input_tokens": 100}
            self.sync(request, self.mods[request.session].answer_event(order, usage=usage))


@pytest.mark.parametrize(("ttl_s", "requests"), [(300, 500), (HOUR, 900)])
@pytest.mark.slow
def test_the_live_route_and_the_backtest_send_the_same_beats(ttl_s, requests):
    set_setting("keep_full_context", "true")  # there is no client here to compact anything
    lived = Day(busy_person(5, requests, ttl_s), ttl_s)

    result = backtest(lived.logged, load_settings(), own_question(lived.now), lists_beats=True)

    assert len(result.beats) > 15
    assert [(beat.session, beat.time) for beat in ledger_beats()] == [
        (beat.session, pytest.approx(beat.time, abs=1e-3)) for beat in result.beats
    ]


@pytest.mark.parametrize("hour", range(0, 24, 5))
@pytest.mark.parametrize(
    ("ttl", "model", "calls_tool", "minutes"),
    [
        ("5m", "claude-opus-5-6", False, 8),
        ("5m", "claude-opus-4-8", False, 8),
        ("5m", "claude-opus-5-6", True, 12),
        ("1h", "claude-opus-5-6", False, 100),
    ],
)
def test_a_fresh_machine_bridges_its_first_pause(hour, ttl, model, calls_tool, minutes):
    start = MIDNIGHT + hour * (HOUR + 150)
    mod = Mod(now=start)
    mod.request(written=150_000, ttl=ttl, model=model, calls_tool=calls_tool)
    while mod.last.main.thread.expires_at < start + minutes * MINUTE:
        assert mod.beat()


def test_a_decision_is_explained_with_no_odds_that_puzzle_someone_who_just_typed():
    mod = Mod()
    mod.request(written=150_000, ttl="1h")
    assert verdict(mod.last.main.decision) == "keeping warm: worth it, at $0.03 a beat"


def abandoned(day, closed=False):
    mod = Mod(f"day-{day}", now=MIDNIGHT + day * DAY)
    mod.request(written=150_000, ttl="1h")
    reason = mod.reason
    if closed:
        mod.sync({"kind": "halt", "thread": "main", "reason": "closed"})
    return reason


def test_someone_who_leaves_sessions_open_for_good_is_told_that_beats_lose():
    assert Reason.LOSING_MONEY in [abandoned(day) for day in range(30)]


def test_sessions_that_were_closed_are_not_held_against_them():
    assert {abandoned(day, closed=True) for day in range(30)} == {Reason.WORTH_IT}


@pytest.mark.parametrize(("is_tidy", "reason"), [(True, "worth_it"), (False, "not_worth_it")])
def test_a_newer_session_ends_the_beats_of_an_open_one_unless_they_close_theirs(is_tidy, reason):
    for day in range(15):
        abandoned(day, closed=is_tidy)
    older = Mod("older", now=MIDNIGHT + 15 * DAY)
    older.request()
    Mod("newer", now=older.now).request()
    older.sync()
    assert older.reason == reason


def test_install_shows_the_recommendation_and_starts_from_what_it_learned(
    scratch_home, monkeypatch
):
    monkeypatch.setattr(program, "client_version", lambda: installer.OLDEST_CLIENT)
    monkeypatch.setattr(installer, "install_plugin", lambda: None)
    for day in range(10):
        script = Script(day, at=MIDNIGHT + day * DAY).prompt().reply(150_000)
        script.prompt(90 * MINUTE).reply(read=0).save(scratch_home / ".claude")

    assert "Turn warmline on" in warmline("install", "--yes").stdout
    Mod().request()
    warmline("install", "--yes")

    with reading() as db:
        assert load_habits(db).requests == 21
