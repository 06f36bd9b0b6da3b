import csv
import io
from datetime import datetime

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.people import DAY, MIDNIGHT, MINUTE, MODEL, daily, saved_as_trace
from warmline.clients.claude_code.transcripts.demo import Script, tool_call


@pytest.fixture
def config(scratch_home):
    return scratch_home / ".claude"


def lunches(config, days=10):
    for day in range(days):
        script = Script(day, at=MIDNIGHT + day * DAY, cwd="/code/secret-project")
        script.prompt(text="secret words").reply(150_000)
        script.prompt(90 * MINUTE).reply(read=16_000).save(config)


def words(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_it_shows_the_recommendation_and_each_set_up_and_keeps_rivals_behind_a_flag(config):
    lunches(config)
    text = words(warmline("backtest"))
    assert text.startswith("Turn warmline on, and stay on the 1h cache lifetime.")
    assert "In a replay of your last 10 days of work, that saves" in text
    assert "5m lifetime, warmline off" in text
    assert text.count("$8.82") == 2  # the sentence and the table give one figure
    compared = words(warmline("backtest", "--compare"))
    for rival in ("no keepalive", "6 beats, 50 minutes apart", "hindsight"):
        assert rival in compared
        assert rival not in text


def test_it_says_when_to_leave_it_off(tmp_path):
    trace = saved_as_trace(daily(range(20), ttl_s=300), tmp_path / "trace.csv")
    assert words(warmline("backtest", "--trace", trace)).startswith("Leave warmline off")


def test_beats_are_listed_with_their_session_thread_and_time(tmp_path):
    trace = saved_as_trace(daily([0], 8 * MINUTE), tmp_path / "trace.csv")
    options = ("backtest", "--trace", trace, "--ttl", "5m", "--price-as", MODEL)
    beat = warmline_json(*options, "--beats")["beats"][0]
    assert (beat["session"], beat["thread"]) == (trace.read_text().split()[1].split(",")[0], "main")
    assert 270 < datetime.fromisoformat(beat["time"]).timestamp() - MIDNIGHT - 9 * 3600 <= 285
    assert "beats" not in warmline_json(*options)
    assert beat["session"] in words(warmline(*options, "--beats"))


def test_with_no_history_it_says_so_and_stores_no_habits(scratch_home):
    assert "no requests to replay" in words(warmline("backtest"))
    assert warmline_json("backtest", "--beats")["beats"] == []
    assert not (scratch_home / "warmline/ledger.db").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["backtest", "--trace", "missing.csv"],
        ["backtest", "--trace", __file__],
        ["backtest", "--trace", __file__, "--demo"],
        ["backtest", "--price-as", "gpt-9"],
        ["export"],
        ["export", "--trace", "me.csv"],
    ],
)
def test_bad_usage_exits_2(arguments):
    assert warmline(*arguments).exit_code == 2


def test_an_exported_trace_holds_no_names_and_replays_like_its_history(config, tmp_path):
    lunches(config)
    printed = warmline("export", "--trace").stdout
    assert len(printed.splitlines()) == 21
    assert "secret" not in printed
    assert not any(path.stem[:8] in printed for path in config.rglob("*.jsonl"))

    warmline("export", "--trace", "-o", tmp_path / "me.csv.gz")
    again = warmline_json("backtest", "--trace", tmp_path / "me.csv.gz")
    assert again["policies"] == warmline_json("backtest")["policies"]


def test_a_record_that_stops_at_a_tool_call_is_exported_as_cut(config):
    script = Script(at=MIDNIGHT).prompt().reply(content=[tool_call("Bash")])
    script.tool_result().reply(content=[tool_call("Bash")]).save(config)
    rows = list(csv.DictReader(io.StringIO(warmline("export", "--trace").stdout)))
    assert [(row["trigger"], row["waits_on"], row["cut"]) for row in rows] == [
        ("prompt", "tool", "0"),
        ("tool_result", "tool", "1"),
    ]


def test_a_headless_run_is_beaten_while_it_waits_but_not_after_it_exits(config):
    headless = {"entrypoint": "sdk-cli"}
    Script("brief", at=MIDNIGHT).prompt(**headless).reply(150_000, **headless).save(config)
    script = Script("long", at=MIDNIGHT + DAY, ttl="5m").prompt(**headless)
    script.reply(150_000, content=[tool_call("Bash")], **headless)
    script.tool_result(400, **headless).reply(read=0, **headless).save(config)
    assert [beat["session"] for beat in warmline_json("backtest", "--beats")["beats"]] == [
        script.session
    ]
