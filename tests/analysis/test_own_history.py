"""The backtest on transcripts, which know more than a trace does."""

import csv

import pytest

from tests.clients.claude_code.transcripts.test_relatives import fork_of
from tests.clients.claude_code.transcripts.test_rows import iteration
from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, warm
from tests.support.people import MIDNIGHT, MODEL, outcome, replayed, row, saved_as_trace
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.history.traces import read_trace

PAST = 1_790_000_000


def net_usd(policy, *options):
    policies = warmline_json("backtest", *options)["policies"]
    return next(each["net_usd"] for each in policies if each["policy"] == policy)


def cuts(*options):
    lines = warmline("export", "--trace", *options).stdout.splitlines()
    return [int(each["cut"]) for each in csv.DictReader(lines)]


@pytest.mark.parametrize("marked", [True, False])
def test_a_return_under_a_new_id_wins_the_prize_but_changes_no_beat(marked):
    parent = warm(at=PAST)
    fork = fork_of(parent, 1, marked=marked).prompt(1.5 * HOUR_S).reply(read=0)
    audited(parent, fork)
    assert net_usd("optimum") > 0.6
    assert net_usd("optimum", "--ttl", "1h", "--price-as", MODEL) == 0
    beats = warmline_json("backtest", "--beats")["beats"]
    fork.rows = fork.rows[-2:]
    fork.rows[0]["parentUuid"] = None
    audited(fork)
    assert net_usd("optimum") == 0
    assert warmline_json("backtest", "--beats")["beats"] == beats != []


def test_a_return_with_a_changed_prefix_wins_nothing_but_under_the_reference_rules():
    audited(warm(at=PAST).prompt(1.5 * HOUR_S).reply(read=0, label="tools_changed"))
    assert net_usd("optimum") == 0 < net_usd("optimum", "--ttl", "1h", "--price-as", MODEL)


def test_every_view_has_the_same_bill_and_hit_ratio():
    passes = [
        iteration("message", 100_000, 1000),
        iteration("advisor_message", 0, 0, "claude-fable-5", uncached=90_000),
        iteration("message", 101_000, 0),
    ]
    script = warm(at=PAST).prompt().reply(usage={"iterations": passes})
    audit = audited(script.prompt().reply(usage={"inference_geo": "us"}))
    assert warmline_json("backtest")["bill_usd"] == pytest.approx(audit["bill_usd"])
    assert warmline_json("show")["hit_ratio"] == audit["hit_ratio"]


def test_a_clock_set_back_invents_no_gap_and_changes_no_order():
    audited(warm(at=PAST).prompt(-1.5 * HOUR_S).reply().prompt().reply())
    assert (cuts(), net_usd("optimum")) == ([0, 1, 0, 1], 0)
    (thread,) = warmline_json("show")["threads"]
    assert [each["usage"]["cache_read"] // 1000 for each in thread["requests"]] == [0, 99, 100, 101]


def test_until_cuts_the_gap_of_a_session_that_went_on():
    audited(warm(1, at=PAST).prompt(48 * HOUR_S).reply(), warm(2, at=PAST + 600))
    assert cuts("--until", "2026-09-22T12:00Z") == [0, 1, 0, 0]


def test_a_scrap_of_history_gets_no_verdict_and_no_advice():
    audited(Script(at=PAST).prompt().reply(150_000, content=[tool_call("Bash")]))
    said = " ".join(warmline("backtest", "--beats").stdout.split())
    assert "too little history" in said
    assert "$" not in said


def test_a_beat_after_a_slow_reply_is_never_charged_as_a_write():
    rows = [
        row("s", MIDNIGHT, ttl_s=300, tool=True, reply_s=287),
        row("s", MIDNIGHT + 500, read=0, ttl_s=300, is_cut=True),
    ]
    assert all(beat.time > MIDNIGHT + 500 for beat in replayed(rows, 300, MODEL).beats)
    as_live = outcome(replayed(rows))
    assert (as_live.beats, as_live.spent_usd < 0.05 < as_live.net_usd) == (1, True)


def test_a_trace_row_without_usage_is_no_request(tmp_path):
    rows = [row("s", MIDNIGHT), row("s", MIDNIGHT + 3000, 0, read=0, model="<synthetic>")]
    assert len(read_trace(saved_as_trace(rows, tmp_path / "me.csv"))) == 1
