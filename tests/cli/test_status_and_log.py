import re
import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.limits import spend
from tests.support.mod import Mod
from warmline import plugin
from warmline.analysis.log import read_dashboard
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.views.dashboard import Rows, frame
from warmline.views.status import render_status
from warmline.wording.decisions import why


def test_status_gives_size_time_left_beats_and_the_reason():
    Mod().request(written=150_000, ttl="1h")

    shown = warmline("status").stdout
    [thread] = warmline_json("status")["threads"]

    for fact in ("shop 5e551011", "150k tokens", "59m of 1h left", "next beat in 58m", "worth it"):
        assert fact in shown
    assert datetime.fromisoformat(thread["decision"]["beat_at"]).tzinfo


def test_status_says_what_each_waits_on_and_calls_a_subagent_by_its_description():
    Mod("idle").request()
    busy = Mod("busy")
    busy.request(calls_tool=True)
    busy.request(thread="a2fbd5a5", calls_tool=True)
    meta = config() / "projects/shop/busy/subagents/agent-a2fbd5a5.meta.json"
    meta.parent.mkdir(parents=True)
    meta.write_text('{"description": "Find the leak"}')

    shown = warmline("status").stdout

    assert re.findall(r"waits on ([\w ]+?)(?: ·|\n)", shown) == ["a subagent", "a tool", "you"]
    assert "busy › Find the leak" in shown


def test_the_log_tells_a_gap_s_story_and_counts_losses():
    won, lost = Mod("won"), Mod("lost")
    for mod in (won, lost):
        mod.request()
        mod.beat()
    won.now += 200
    won.request(read=150_000, written=10)

    shown = " ".join(warmline("log").stdout.split())

    assert "beat hit: read 150k tokens, 1.0s, $0.03" in shown
    assert "still warm: 1 beat, net $0.69" in shown
    assert "1 break with no return so far cost $0.03" in shown
    assert "2 beats cost $0.06 and saved $0.72: net $0.66" in shown


def test_the_log_holds_changes_of_decision_and_not_every_look():
    mod = Mod()
    for _ in range(5):
        mod.request()
    warmline("pause")
    mod.sync()
    mod.sync()

    logged = [row["decision"]["reason"] for row in warmline_json("log")["decisions"]]
    assert logged == ["worth_it", "paused"]


@pytest.mark.parametrize("command", ["status", "log"])
def test_a_project_s_name_stays_text(command):
    Mod(project="/code/[red]x\x1b[2J").request()
    shown = warmline(command).stdout
    assert "[red]x" in shown
    assert "\x1b" not in shown


def test_every_reason_has_its_own_words():
    assert len({why(Decision(Action.STOP, reason)) for reason in Reason}) == len(Reason)


def test_status_names_a_resume_only_where_it_is_an_exception():
    Mod().request()
    warmline("resume", "5e551011")
    assert "Resumed" not in warmline("status").stdout
    warmline("pause")
    warmline("resume", "5e551011")
    assert ("Paused every session until `warmline resume`.\nResumed session 5e551011:") in warmline(
        "status"
    ).stdout


def test_status_and_top_name_a_lifetime_that_anthropic_does_not_offer():
    Mod().request(written=150_000)
    dashboard = read_dashboard(time.time())
    [thread] = dashboard.status.threads
    status = replace(dashboard.status, threads=[replace(thread, ttl_s=600)])

    assert "of 10m left" in render_status(status).renderables[0].plain
    assert " 10m " in Rows(status.threads, 120).row(status.threads[0], None, 0, False).plain


def test_the_log_has_one_row_for_each_choice_of_ttl():
    choice = {"ttl_s": 300, "pauses": 40, "margin_usd": 3.2}
    for _ in range(2):  # the second is a resume
        mod = Mod(ttl_choice=choice)
        mod.request()
        mod.request(read=150_000)
    Mod("paused", ttl_choice={"reason": "paused"}).request(written=9000, ttl="1h")
    Mod("outranked", ttl_choice=choice).request(written=9000, ttl="1h")

    shown = " ".join(warmline("log").stdout.split())

    assert shown.count("chose the 5m cache lifetime: over your last 40 breaks") == 1
    assert "left to Claude Code: warmline is paused" in shown
    assert len(warmline_json("log")["ttl_choices"]) == 2


def test_a_subscriber_sees_levels_resets_and_shares():
    mod = Mod(cache={"model": "claude-opus-5-6", "tokens": 150_000})
    list(spend(mod, 2))
    mod.beat()
    mod.now += 200
    warning = mod.request(read=150_000).cold_warning.text
    mod.now += 90_000

    assert re.search(r"Weekly limit 60% used, resets \w+ \d\d:\d\d", warmline("status").stdout)
    assert "weekly 60%, resets" in frame(read_dashboard(time.time()), 0, 0, 80, 24).lines[2].plain
    for text in (warning, mod.request().notices[0], " ".join(warmline("log").stdout.split())):
        assert "about 1% of your weekly limit (estimated)" in text


def test_a_user_of_the_sdk_plugin_is_not_told_to_install():
    plugin()
    assert "warmline install" not in warmline("status").output
