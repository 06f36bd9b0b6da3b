import json
import os
import time
from datetime import datetime

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, config, expired, record_beat, warm
from warmline.analysis import simulation
from warmline.cli import histories
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.store.database import ledger_path
from warmline.store.settings import settings_path

NOON = datetime(2026, 12, 1, 12).timestamp()  # noqa: DTZ001 - days are local
DAY_S = 24 * HOUR_S


@pytest.fixture
def two_projects():
    shop = expired(1, at=NOON, cwd="/code/shop")
    docs = expired(2, at=NOON + DAY_S, cwd="/code/docs", model="claude-sonnet-4-6")
    audited(shop, docs)
    return shop, docs


def test_the_json_has_the_promised_fields(two_projects):
    audit = warmline_json("audit")
    assert (audit["requests"], audit["skipped_lines"]) == (8, 0)
    assert audit["tokens"] == {
        "input": 16,
        "cache_read": 400_000,
        "cache_write": 404_000,
        "output": 2400,
    }
    collapse = audit["collapses"][0]
    assert (collapse["session"], collapse["thread"]) == (two_projects[0].session, "main")
    assert datetime.fromisoformat(collapse["time"]).timestamp() == NOON + 48 + 2 * HOUR_S
    assert not ledger_path().exists()


@pytest.mark.parametrize(
    ("options", "requests", "collapses"),
    [
        (["--since", "2026-12-02"], 4, 1),
        (["--until", "2026-12-01"], 4, 1),
        (["--since", "20261201", "--until", "2026-12-01T13:00"], 2, 0),
        (["--since", "2026-12-02 13:00"], 2, 1),
        (["--since", "36500d", "--until", "today"], 8, 2),
        (["--project", "SHOP"], 4, 1),
        (["--project", "/code"], 8, 2),
        (["--project", "/code/sho"], 0, 0),
    ],
)
def test_filters_choose_requests_without_losing_their_predecessors(
    two_projects, options, requests, collapses
):
    audit = warmline_json("audit", *options)
    assert (audit["requests"], len(audit["collapses"])) == (requests, collapses)


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("project", ["/code/shop", "/code/docs"]),
        ("model", ["claude-opus-4-6", "claude-sonnet-4-6"]),
        ("day", ["2026-12-01", "2026-12-02"]),
        ("session", None),
    ],
)
def test_groups_share_out_the_requests_and_the_cost(two_projects, by, names):
    groups = warmline_json("audit", "--by", by)["groups"]
    assert [each["name"] for each in groups] == (names or [each.session for each in two_projects])
    assert [(each["requests"], each["toll"]["cost_usd"]) for each in groups] == [
        (4, 0.95),
        (4, 0.57),
    ]
    assert groups[0]["name"][:8] in warmline("audit", "--by", by).stdout


def test_the_screen_leads_with_three_causes_and_what_to_do():
    result = warmline("audit", "--demo")
    lines = result.stdout.splitlines()
    assert len(lines) <= 24
    ranks = [line.partition(":")[0] for line in lines if line[1:3] == ". "]
    assert ranks == ["1. expired", "2. unexplained, likely a resume", "3. tools changed"]
    assert "tool mcp__db__query added" in result.stdout
    assert "`--cause expired` lists them" in result.stdout
    assert "made up" in result.stderr
    assert not os.path.exists(os.environ["WARMLINE_HOME"])


def test_beats_are_set_against_the_gaps_that_needed_them():
    script = warm()
    record_beat(script, script.at + 3500)
    record_beat(Script("of another config folder"), script.at)
    audit = audited(script.prompt(7000).reply().prompt(7000).reply(read=0))
    assert audit["long_gaps"] == {"count": 2, "lost": 1, "with_beats": 1, "kept_warm": 1}
    assert audit["beats"] == 1
    assert "1 beat kept it through 1 break" in " ".join(warmline("audit").stdout.split())


def test_a_damaged_ledger_does_not_stop_a_report():
    audited(expired())
    ledger_path().write_text("not a database" * 99)
    for command in ("audit", "show", "summary"):
        result = warmline(command)
        assert (result.exit_code, "leaves out warmline's beats" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("0", 1),
        ("1.51", 1),
        ("$1.52", 0),
        ("10%", 1),
        ("60%", 0),
        ("199k", 1),
        ("200000 tokens", 0),
    ],
)
def test_the_gate_fails_only_above_its_limit(two_projects, limit, status):
    result = warmline("audit", "--json", "--fail-over", limit)
    assert (result.exit_code, "Failed" in result.stderr) == (status, bool(status))
    assert json.loads(result.stdout)["requests"] == 8


def test_an_unpriced_collapse_fails_a_gate_in_dollars_until_it_has_a_price():
    assert audited(expired(model="mystery"))["toll"]["cost_usd"] is None
    assert "cannot be priced" in warmline("audit", "--fail-over", "99").stderr
    settings_path().write_text('[prices]\nmystery = "claude-opus-4-6"')
    assert warmline_json("audit", "--fail-over", "99")["toll"]["cost_usd"] == 0.95


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["nowhere"], "nowhere does not exist"),
        ([os.devnull], "not a regular file"),
        ([__file__], "is not a Claude Code transcript"),
        (["--since", "01/02/2026"], "is not a time"),
        (["--since", "1d", "--until", "2d"], "not before"),
        (["--fail-over", "lots"], "is not a limit"),
        (["--fail-over", "5"], "nothing to check"),
        (["--demo", "."], "not both"),
    ],
)
def test_bad_usage_is_explained(args, says):
    result = warmline("audit", *args)
    assert (result.exit_code, says in result.stderr) == (2, True)


def test_a_folder_without_transcripts_is_a_wrong_path(tmp_path):
    result = warmline("audit", tmp_path)
    assert (result.exit_code, "There is no transcript" in result.stderr) == (2, True)


def test_an_unreadable_file_is_named_and_the_rest_audited():
    path = expired().save(config())
    path.with_name("gone.jsonl").symlink_to("nowhere")
    result = warmline("audit")
    assert (result.exit_code, "1 collapse" in result.stdout) == (0, True)
    assert "gone.jsonl: No such file" in result.stderr


def test_a_sessions_file_brings_its_subagents():
    main = warm()
    expired(1, parent=main).save(config())
    assert warmline_json("audit", main.save(config()))["requests"] == 6


def test_names_cannot_drive_the_terminal():
    audited(expired(cwd="/code/[red]\x1b[2J", model="\x1b[31m"))
    for args in (["audit", "--by", "project"], ["show"]):
        printed = warmline(*args, color=True).stdout
        assert ("[red]" in printed, "\x1b" in printed) == (True, False)


def test_a_long_scan_shows_progress_on_stderr(monkeypatch):
    monkeypatch.setattr(histories, "QUIET_BYTES", 1)
    expired().save(config())
    assert "Reading" in warmline("audit", "--json").stderr
    assert warmline("audit", "--json").stderr == ""


def test_with_no_history_the_summary_says_where_it_looked_and_offers_the_demo():
    result = warmline()
    assert result.exit_code == 0
    assert str(config() / "projects") in result.stdout.replace("\n", "")
    assert "--demo" in result.stdout
    assert "that saves $" in " ".join(warmline("summary", "--demo").stdout.split())


def test_the_summary_covers_the_last_30_days_or_the_period_asked_for():
    recent = expired(1, at=time.time() - DAY_S)
    audited(recent, expired(2, at=time.time() - 40 * DAY_S))
    summary = warmline_json()
    assert (summary["audit"]["requests"], summary["ledger"]) == (4, None)
    assert warmline_json("summary", "--since", "50d")["audit"]["requests"] == 8
    assert warmline_json("summary", "--since", "1h")["audit"]["requests"] == 0


def test_the_summary_opens_with_what_warmline_saved_this_week():
    recent, older = expired(1, at=time.time() - DAY_S), expired(2, at=time.time() - 20 * DAY_S)
    audited(recent, older)
    record_beat(recent, recent.at + 3500)
    record_beat(older, older.at + 3500)
    first, second, *_ = warmline().stdout.splitlines()
    assert first == "warmline cost you $0.05 in the last 7 days."
    assert "2 beats cost $0.10" in second
    assert "cost you $0.10 since" in warmline("summary", "--since", "25d").stdout


def test_a_history_that_never_reads_gets_no_all_clear():
    audited(*(Script(n, at=1_798_000_000 + 60 * n).prompt().reply(30_000) for n in range(12)))
    assert warmline("audit").stdout.startswith("Nothing was read from the cache.")
    findings = warmline_json("doctor", config())["findings"]
    assert [each["rule"] for each in findings] == ["nothing-read"]


def test_causes_are_ranked_by_what_they_cost_and_nothing_is_simulated(monkeypatch):
    monkeypatch.setattr(simulation, "compare", None)
    switched = warm(9)
    switched.model = "claude-opus-4-8"
    audit = audited(*map(expired, range(3)), switched.prompt().reply(read=0))
    expiry, switch = audit["causes"]
    assert (expiry["title"], expiry["requests"], expiry["fix_usd"]) == ("expired", 3, None)
    assert (switch["cause"], switch["fix_usd"]) == ("model_changed", 0.95)
    assert "claude-opus-4-8" in switch["evidence"]
    assert "Each model has its own cache" in switch["fix"]
    assert audit["waste_usd"] == audit["clients"][0]["waste_usd"] == 3.8
    assert "recommendation" not in audit


def test_a_cause_alone_lists_its_collapses():
    late, switched = expired(1), warm(9)
    switched.model = "claude-opus-4-8"
    audited(late, switched.prompt().reply(read=0))
    listed = warmline("audit", "--cause", "expired").stdout
    assert late.session[:8] in listed
    assert switched.session[:8] not in listed
    only = warmline_json("audit", "--cause", "broken")
    assert [each["cause"] for each in only["collapses"]] == ["model_changed"]
    assert only["waste_usd"] == 1.9
    assert warmline("audit", "--cause", "tools-changed").stdout.startswith("No waste has that")


def uncached(cached_tokens, model="claude-opus-4-6"):
    """Five requests of 50k to 90k tokens. Only the first `cached_tokens` are ever cached."""
    script = Script(0, model=model)
    for step in range(5):
        usage = script.prompt().reply().rows[-1]["message"]["usage"]
        written = 0 if step else cached_tokens
        usage.update(
            input_tokens=50_000 + 10_000 * step - cached_tokens,
            cache_read_input_tokens=cached_tokens - written,
            cache_creation_input_tokens=written,
            cache_creation={"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0},
        )
    return script


@pytest.mark.parametrize("cached_tokens", [0, 20_000])
def test_history_sent_uncached_wastes_the_bill_less_that_of_a_cached_twin(cached_tokens):
    audit = audited(uncached(cached_tokens))
    # The twin writes each prompt's new tokens, but for the last one's, and reads the rest.
    twin_usd = (80_000 * 6.25 + 10_000 * 5 + 260_000 * 0.5 + audit["tokens"]["output"] * 25) / 1e6
    assert audit["waste_usd"] == pytest.approx(audit["bill_usd"] - twin_usd)
    assert audit["collapses"] == []
    [waste] = audit["causes"]
    assert (waste["cause"], waste["requests"]) == ("uncached_history", 4)
    assert warmline("audit").stdout.startswith(f"Cache waste was ${audit['waste_usd']:.2f}")
    assert warmline("audit", "--fail-over", "10%").exit_code == 1
    assert warmline("audit", "--fail-over", "10%", "--cause", "expired").exit_code == 0
    [group] = warmline_json("audit", "--by", "project")["groups"]
    assert group["waste_usd"] == audit["waste_usd"]


def test_a_model_that_may_have_no_cache_wastes_nothing():
    assert audited(uncached(0, "llama-9"))["leaks"] == []
