import re
import shutil
import subprocess
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod, client_usage
from warmline.clients.claude_code.plugin_files import switch_copy
from warmline.engine.budget import budget_day


@pytest.fixture
def sessions(tmp_path):
    mods = []
    for session, project in [("aa11", "shop"), ("aa22", "shop"), ("bb33", "blog")]:
        (tmp_path / project).mkdir(exist_ok=True)
        mods.append(Mod(session, str(tmp_path / project)))
        mods[-1].request(calls_tool=True)  # which a newer session does not make less likely to end
    return mods


def reasons():
    threads = warmline_json("status")["threads"]
    return [row["decision"]["reason"] for row in sorted(threads, key=lambda row: row["session"])]


def said(*args):
    return " ".join(warmline(*args).output.split())


def test_an_order_reaches_a_session_a_project_or_all_and_the_newest_wins(sessions):
    warmline("pause", "--all")
    warmline("hold", "1h", "shop")
    warmline("resume", "aa2")
    assert reasons() == ["held", "worth_it", "paused"]

    warmline("resume")
    assert reasons() == ["worth_it"] * 3


def test_a_bare_hold_means_this_folder_and_never_everything(sessions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "pass --all" in said("hold", "1h")

    monkeypatch.chdir(tmp_path / "blog")
    warmline("hold", "1h")
    assert reasons() == ["worth_it", "worth_it", "held"]


def test_inside_a_session_an_order_is_for_that_session(sessions):
    warmline("pause", env={"WARMLINE_SESSION": "aa22"})
    assert reasons() == ["worth_it", "paused", "worth_it"]


def test_a_hold_says_what_it_will_cost_and_that_is_what_it_costs(sessions):
    assert "A cold return costs $0.72 extra" in said("hold", "30m", "bb33")
    quote = said("hold", "3h", "bb33")
    assert "past break-even" in quote

    mod, until = sessions[2], time.time() + 3 * 3600
    mod.sync()
    while mod.last.main.thread.expires_at < until:
        assert mod.beat()
    assert f"up to {mod.last.totals.beats} beats" in quote


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["pause", "aa"], "could be any of aa11, aa22"),
        (["pause", "nowhere"], "neither an open session nor a project"),
        (["pause", "aa11", "--all"], "Name one target"),
        (["hold", "3", "--all"], "not a duration"),
        (["hold", "off"], "`warmline resume` ends a hold"),
        (["hold", "30d", "--all"], "at most 7d"),
    ],
)
def test_an_unclear_order_is_refused(sessions, args, message):
    result = warmline(*args)
    assert result.exit_code == 2
    assert message in result.stderr
    assert reasons() == ["worth_it"] * 3


def test_a_hold_on_a_session_that_has_had_no_reply_yet_says_why_it_cannot_work():
    output = warmline("hold", "1h", env={"WARMLINE_SESSION": "resumed"}).output
    assert output.startswith("No beat can be sent now.")
    assert "until it has had a reply since it opened" in " ".join(output.split())


@pytest.mark.parametrize(
    "words", ["3 hours bb33", "for 2 hours 30 min blog", "until 11:59pm bb33", "blog 3 hours"]
)
def test_a_hold_takes_its_time_in_several_words(sessions, words):
    assert warmline("hold", *words.split()).exit_code == 0
    assert reasons() == ["worth_it", "worth_it", "held"]


def test_an_id_that_looks_like_days_is_still_the_target(sessions):
    Mod("12d4", "/code/other").request(calls_tool=True)
    warmline("hold", "1h", "12d")
    assert reasons() == ["held", "worth_it", "worth_it", "worth_it"]


def test_a_hold_with_no_time_prices_some_and_places_none(sessions):
    offers = " ".join(warmline("hold", env={"WARMLINE_SESSION": "bb33"}).stderr.split())
    assert "`warmline hold 30m` up to $0.18 in beats" in offers
    assert "held" not in reasons()
    assert "for $0.18" in said("hold", "30m", "bb33")
    assert "`warmline hold until 14:00`" in said("hold")


def test_a_hold_that_the_cache_outlasts_is_no_failure():
    Mod().request(written=2000, ttl="1h")
    assert "its cache lasts that long with no beat" in said("hold", "10m", "--all")


@pytest.fixture
def worktree(tmp_path):
    """A session in a worktree that lies outside its repository, `shop`."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    (tmp_path / "shop").mkdir()
    git = ["git", "-C", tmp_path / "shop", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in ("init", "commit --allow-empty -m first", "worktree add ../elsewhere"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    for name in ("elsewhere", "shopping"):
        Mod(f"in-{name}", str(tmp_path / name)).request(calls_tool=True)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ("pause .", "paused"),
        ("pause shop", "paused"),
        ("hold 1h", "held"),
        ("config set exclude {}", "excluded"),
    ],
)
def test_an_order_on_a_repository_covers_its_worktrees(
    worktree, tmp_path, monkeypatch, args, reason
):
    monkeypatch.chdir(tmp_path / "shop")
    warmline(*args.format(tmp_path / "shop").split())
    assert reasons() == [reason, "worth_it"]


def test_chosen_names_are_shown_whole_and_each_is_a_target():
    for name in ("ticket-4", "ticket-42", "ticket-43"):
        Mod(name).request(calls_tool=True)
    assert {"ticket-42", "ticket-43"} <= set(said("status").split())
    assert "session ticket-42" in said("pause", "ticket-42")
    warmline("pause", "ticket-4")
    assert [reason == "paused" for reason in reasons()] == [True, True, False]


@pytest.mark.parametrize("since", ["yesterday", "3 days ago", "2020-01-01 09:00"])
def test_the_log_takes_the_times_that_the_audit_takes(sessions, since):
    assert warmline_json("log", "--since", *since.split(), "bb33")["decisions"]
    assert not warmline_json("log", "--since", "tomorrow")["beats"]


def test_a_hold_that_a_wider_resume_has_ended_is_no_longer_listed(sessions):
    warmline("hold", "1h", "bb33")
    warmline("hold", "1h", "aa11")
    warmline("resume", "blog")
    assert reasons() == ["held", "worth_it", "worth_it"]
    shown = said("status")
    assert ("Holding session aa11" in shown, "Holding session bb33" in shown) == (True, False)


def test_a_hold_after_an_uninstall_is_refused(sessions):
    switch_copy(False)
    sessions[2].sync()
    assert warmline("hold", "1h", "bb33").exit_code == 2
    assert not warmline_json("status")["controls"]


@pytest.mark.parametrize(("percent", "is_offered"), [(85, True), (99, False)])
def test_near_a_usage_limit_a_hold_is_offered_only_if_it_would_work(percent, is_offered):
    now = time.time()
    level = {"kind": "five_hour", "percent": percent, "read_at": now, "resets_at": now + 9000}
    Mod(rate_limits=[level]).request(calls_tool=True)
    assert ("`warmline hold 2h`" in said("status")) == is_offered
    warmline("hold", "2h", "--all")
    assert (reasons() == ["held"]) == is_offered


@pytest.fixture
def huge():
    """A session that the client compacts when idle. It last read a large tool result."""
    mod = Mod("huge", is_interactive=True, compacts_when_idle=True)
    mod.sync({**mod.request_event(read=320_000, written=22_000, ttl="1h"), "follows_tool": True})
    return mod


def double_beat(mod):
    mod.sync()
    beat, shorter = mod.next_beat(), {**client_usage(320_000, output=1), "input_tokens": 22_000}
    assert beat.is_double
    mod.sync(mod.answer_event(beat, usage=client_usage(342_000, output=1), second_usage=shorter))


def test_a_hold_on_a_huge_session_quotes_both_requests_of_a_beat_and_the_compaction(huge):
    quote = said("hold", "70m", "huge")
    double_beat(huge)
    assert f"up to 1 beat for ${huge.last.totals.spent_usd:.2f}." in quote
    assert "compacted after the hold" in quote
    warmline("config", "set", "keep_full_context", "true")
    assert "compacted" not in said("hold", "70m", "huge")


def test_a_pause_stops_the_compaction_that_follows_a_hold_and_a_resume_brings_it_back(huge):
    assert '"idleCompaction": false' in said("hold", "70m", "huge")
    huge.sync({"kind": "compaction_declined"})
    assert "compact" not in said("pause", "huge")
    assert reasons() == ["paused"]
    warmline("resume", "huge")
    assert reasons() == ["compaction_owed"]


@pytest.mark.parametrize("hours_to_midnight", [12, 0.5])
def test_a_hold_says_when_the_budget_will_end_it(monkeypatch, hours_to_midnight):
    now = budget_day(time.time() + 86_400)[1] - 3600 * hours_to_midnight
    monkeypatch.setattr(time, "time", lambda: now)
    warmline("config", "set", "daily_budget_usd", "1.5")
    mod = Mod()
    mod.request()
    promise = " ".join(warmline("hold", "5h", "--all").stdout.split())
    sent, thread = [], mod.last.main.thread
    mod.sync()
    while mod.reason == "held":
        sent.append(mod.beat())
    assert mod.reason == "over_budget"
    # On a tight budget beats leave a little early, so one more can come before midnight.
    promised = int(re.search(r"up to (\d+) beats", promise)[1])
    assert 0 <= len(sent) - promised <= (hours_to_midnight < 1)
    latest_end = thread.expires_at + promised * thread.period_s()
    assert sent[-1].at + 300 <= latest_end
    clock = time.strftime("%H:%M", time.localtime(latest_end))
    assert re.search(f"the daily budget ends it by .*{clock}", promise)
