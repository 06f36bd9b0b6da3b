"""`doctor --fix` and `--undo`, their forecasts against twin histories, and the ranked list."""

import json
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.setups import HEAD_TOKENS, Work, put_client_on_path
from warmline.clients.claude_code import settings as client_settings
from warmline.clients.claude_code.settings import user_settings_path
from warmline.store.paths import home

DAY_S = 86_400
# By claude-opus-4-6's list prices, the read of 200k tokens and the 5,000-token summary.
# No transcript logs that request.
COMPACTION_USD = 0.1 + 0.125


@pytest.fixture(autouse=True)
def client(tmp_path, monkeypatch):
    put_client_on_path(tmp_path, monkeypatch)
    for name in ("ENABLE_TOOL_SEARCH", "CLAUDE_CODE_AUTO_COMPACT_WINDOW", "DISABLE_AUTO_COMPACT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(client_settings, "MANAGED_FOLDER", tmp_path / "managed")
    monkeypatch.chdir(tmp_path)


def long_day(seed=0, days_ago=1, requests=160, **options):
    work = Work(seed, at=time.time() - days_ago * DAY_S)
    work.records_requests = False
    return work.works(requests, growth=2000, **options)


def cluttered_day(seed=0, days_ago=1, tools=("Workflow", "ReportFindings"), skills=("deploy",)):
    work = Work(seed, at=time.time() - days_ago * DAY_S).lists(skills=skills)
    work.tools += tools
    return work.works(200)


def write_settings(settings, path=None):
    path = path or user_settings_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))


def settings():
    return json.loads(user_settings_path().read_text())


def findings():
    return {f["rule"]: f for f in json.loads(warmline("doctor", "--json").stdout)["findings"]}


def said(*args):
    return " ".join(warmline(*args).output.split())


def bill_usd(work, folder):
    return warmline_json("audit", work.save(folder))["bill_usd"]


def test_nothing_is_fixed_unasked_but_the_edit_and_its_cost_are_shown():
    cluttered_day(days_ago=0.02).save(config())

    screen = said("doctor", "--fix", "unused-tools")

    assert '"permissions": {"deny": ["ReportFindings", "Workflow"]}' in screen
    assert "Warm sessions Free now; $0.38 on resume" in screen
    assert "Add --yes" in screen
    assert not user_settings_path().exists()


def test_the_report_hides_a_step_s_names_and_drops_it_once_it_is_taken():
    work = cluttered_day(tools=("Workflow", "mcp__sekrit__find"), skills=("sekrit-deploy",))
    work.save(config())
    step = "doctor --fix unused-mcp"

    assert "sekrit" in said("report", "-o", "-")
    assert step in (hidden := said("report", "-o", "-", "--hide-names"))
    assert "sekrit" not in hidden + said("report", "--json", "--hide-names")
    warmline("doctor", "--fix", "--yes")
    assert step not in said("report", "-o", "-")


@pytest.mark.parametrize(
    "before",
    [
        {},
        {"permissions": {"deny": []}, "skillOverrides": {}},
        {"model": "opus", "permissions": {"deny": ["Bash(rm *)"]}, "autoCompactWindow": 500_000},
        {"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "600000"}},
        {"modelSettings": {"claude-opus-4-6": {"autoCompactWindow": "auto"}}, "é": "\ud83d"},
    ],
)
def test_an_undo_leaves_the_settings_as_they_were(before):
    cluttered_day().save(config())
    long_day(1).save(config())
    write_settings(before)

    fixed = warmline_json("doctor", "--fix", "--yes")["fixed"]

    assert set(fixed) == {"compaction-window", "unused-tools", "unused-skills"}
    assert not findings()
    assert settings()["skillOverrides"] == {"deploy": "name-only"}
    assert warmline("doctor", "--undo", "--yes").exit_code == 0
    assert settings() == before
    assert set(findings()) == set(fixed)


def test_each_question_shows_the_value_before_and_after():
    long_day().save(config())
    for _ in range(2):  # the user takes the first fix back by hand
        write_settings({"autoCompactWindow": 500_000})
        assert "233000, which is now 500000" in said("doctor", "--fix", "--yes")
    screen = said("doctor", "--undo")
    assert screen.count('go back to "autoCompactWindow": 500000') == 1


def test_an_undo_keeps_what_the_user_has_changed_since():
    cluttered_day().save(config())
    long_day(1).save(config())
    warmline("doctor", "--fix", "--yes")
    write_settings({"autoCompactWindow": 250_000, "permissions": {"deny": ["Workflow", "Bash"]}})

    assert "Nothing was undone. You have changed" in said(
        "doctor", "--undo", "compaction-window", "-y"
    )
    assert "The rest is undone" in said("doctor", "--undo", "unused-tools", "-y")

    assert settings() == {"autoCompactWindow": 250_000, "permissions": {"deny": ["Bash"]}}
    assert "no unused-tools fix to undo" in said("doctor", "--undo", "unused-tools", "-y")


@pytest.mark.parametrize("place", ["managed/managed-settings.json", ".claude/settings.json"])
def test_a_window_that_another_file_sets_is_not_touched(tmp_path, place):
    long_day().save(config())
    write_settings({"autoCompactWindow": 450_000}, tmp_path / place)

    result = warmline("doctor", "--fix", "compaction-window", "--yes")

    assert result.exit_code == 1
    assert "change it there" in " ".join(result.stdout.split())
    assert json.loads((tmp_path / place).read_text()) == {"autoCompactWindow": 450_000}
    assert not user_settings_path().exists()


@pytest.mark.parametrize(
    "text", ['{"a": 1,}', "[]", '{"a": 1e400}', '{"permissions": {"deny": "Bash"}}']
)
def test_settings_that_cannot_be_edited_are_left_whole(text):
    cluttered_day().save(config())
    user_settings_path().write_text(text)

    result = warmline("doctor", "--fix", "unused-tools", "--yes")

    assert (result.exit_code, user_settings_path().read_text()) == (2, text)
    assert "Fix it, and try again" in result.stderr
    assert warmline_json("doctor", "--undo", "--yes") == {"undone": []}


def test_a_link_into_managed_settings_is_not_followed(tmp_path):
    cluttered_day().save(config())
    write_settings({}, tmp_path / "managed" / "all.json")
    user_settings_path().symlink_to(tmp_path / "managed" / "all.json")
    assert warmline("doctor", "--fix", "--yes").exit_code == 2
    assert settings() == {}
    assert warmline_json("doctor", "--undo", "--yes") == {"undone": []}


def test_caching_is_turned_back_on():
    before = {"env": {"DISABLE_PROMPT_CACHING": "1", "TOKEN": "secret"}}
    write_settings(before)
    assert "secret" not in said("doctor", "--fix", "caching-off", "--yes")
    assert settings() == {"env": {"TOKEN": "secret"}}
    assert "secret" not in (home() / "fixes.json").read_text()
    warmline("doctor", "--undo", "caching-off", "--yes")
    assert settings() == before


@pytest.mark.parametrize("args", [["--fix", "window"], ["--yes"], ["--fix", "--demo"]])
def test_bad_usage_is_refused(args):
    assert warmline("doctor", *args).exit_code == 2


@pytest.mark.parametrize("requests", [130, 170])
def test_the_forecast_for_a_window_matches_a_twin_day(tmp_path, requests):
    day = long_day(requests=requests)
    day.save(config())
    finding = findings()["compaction-window"]
    twin = long_day(requests=requests, window=finding["window"]["after_tokens"])

    saved_usd = bill_usd(day, tmp_path / "a") - bill_usd(twin, tmp_path / "b") - COMPACTION_USD

    assert finding["week_usd"] == pytest.approx(saved_usd, rel=0.1)
    assert 0 < finding["least_month_usd"] < finding["month_usd"]


def test_no_window_is_offered_to_someone_whose_compactions_are_costly():
    long_day().save(config())
    assert findings()["compaction-window"]
    for seed in (1, 2, 3):
        long_day(seed, days_ago=2, requests=130, window=180_000, reread=90_000).save(config())
    assert not findings()


@pytest.mark.parametrize("chosen", [{"autoCompactEnabled": False}, {"autoCompactWindow": 220_000}])
def test_no_window_is_offered_over_a_choice_that_leaves_no_room(chosen):
    long_day().save(config())
    write_settings(chosen)
    assert not findings()


def test_no_skill_is_shortened_while_others_would_take_its_room():
    work = cluttered_day(tools=())
    listing = next(r["attachment"] for r in work.rows if "names" in r.get("attachment", ()))
    listing["content"] += "\n- plugin:cut-short"
    listing["names"].append("plugin:cut-short")
    work.save(config())
    assert not findings()


def effect():
    [only] = warmline_json("summary")["fixes"]
    return only


def test_the_summary_measures_a_trimmed_prefix():
    cluttered_day().save(config())
    warmline("doctor", "--fix", "unused-tools", "--yes")
    assert "too early to say" in said("summary")

    cluttered_day(1, days_ago=-0.001, tools=()).save(config())

    assert effect()["saved_usd"] == pytest.approx(2000 * (10e-6 + 199 * 0.5e-6))
    assert "has saved $0.22 by estimate, with 2.0k fewer tokens" in said("summary")
    assert warmline_json("summary")["ledger"] is None


def test_a_fix_that_changes_nothing_is_called_out():
    cluttered_day().save(config())
    warmline("doctor", "--fix", "unused-skills", "--yes")
    for seed in (1, 2, 3):
        Work(seed, at=time.time() + 1).lists(skills=["deploy"]).turn().save(config())
    assert (effect()["trouble"], effect()["saved_usd"]) == ("no_effect", 0)


@pytest.mark.parametrize(
    ("options", "trouble"),
    [
        ({"window": 233_000}, None),
        ({"window": 233_000, "reread": 60_000}, "much_rereading"),
        ({"window": 400_000, "requests": 200}, "window_ignored"),
        ({"window": 120_000}, "frequent_compactions"),
    ],
)
def test_the_summary_measures_a_window_and_proposes_the_undo(tmp_path, options, trouble):
    long_day().save(config())
    warmline("doctor", "--fix", "compaction-window", "--yes")
    days = [long_day(seed, days_ago=-0.001, **options) for seed in (1, 2, 3)]
    for day in days:
        day.save(config())

    assert effect()["trouble"] == trouble
    assert ("--undo compaction-window" in said("summary")) == bool(trouble)
    if trouble == "window_ignored":
        assert effect()["saved_usd"] == 0
    if not trouble:
        saved_usd = bill_usd(long_day(), tmp_path / "a") - bill_usd(days[0], tmp_path / "b")
        assert effect()["saved_usd"] == pytest.approx(3 * (saved_usd - COMPACTION_USD), rel=0.2)


def test_the_parts_of_a_bill_as_worked_by_hand():
    work = Work(at=time.time() - DAY_S).turn(adds=20_000).turn(adds=30_000).turn(adds=0)
    work.turn(4000, adds=0, read=HEAD_TOKENS).save(config())
    Work(1, parent=work, at=work.at).turn(adds=10_000).save(config())

    audit = warmline_json("audit")

    assert audit["bill_parts"] == {
        "fixed_prefix": pytest.approx(20_000 * (10e-6 + 3 * 0.5e-6), abs=1e-4),
        "conversation": pytest.approx(2 * 30_000 * 0.5e-6, abs=1e-4),
        "new_content": pytest.approx(30_000 * 10e-6, abs=1e-4),
        "output": pytest.approx(4 * 300 * 25e-6),
        "subagents": pytest.approx(10_000 * 10e-6 + 300 * 25e-6, abs=1e-4),
        "waste": pytest.approx(34_000 * 9.5e-6),
    }
    assert sum(audit["bill_parts"].values()) == pytest.approx(audit["bill_usd"], abs=1e-6)


def test_one_list_ranks_all_that_the_reader_can_do_and_nothing_twice():
    long_day(days_ago=29).save(config())
    work = Work(1, at=time.time() - DAY_S).turn()
    work.system = "Be brief."
    work.turn(read=0)
    work.model = "claude-opus-4-7"
    work.turn(read=0).save(config())

    summary = warmline_json("summary")

    assert {each["cause"] for each in summary["audit"]["causes"]} == {
        "system_changed",
        "model_changed",
    }
    amounts = {action["rule"]: action["month_usd"] for action in summary["actions"]}
    assert list(amounts) == ["compaction-window", "late-switches", "keep-warm"]
    assert amounts["late-switches"] == pytest.approx(101_000 * 9.5e-6 * 30 / 28, rel=0.01)
    assert amounts["compaction-window"] == findings()["compaction-window"]["month_usd"]
