"""The administrator's file, the user's file and the environment, together."""

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod
from warmline.store import home, settings
from warmline.store.paths import write_private
from warmline.store.settings import load_settings, settings_path


@pytest.fixture
def admin(tmp_path, monkeypatch):
    path = tmp_path / "etc.toml"
    for module in (home, settings):
        monkeypatch.setattr(module, "SYSTEM_PATH", str(path))
    return path


@pytest.mark.parametrize(
    ("key", "cap", "own", "held"),
    [
        ("daily_budget_usd", "10", "50", 10),
        ("daily_budget_usd", "10", '"off"', 10),
        ("daily_budget_usd", "10", "0", 0),
        ("daily_budget_usd", "10", None, 10),
        ("daily_budget_usd", "100", None, 25),
        ("daily_budget_usd", '"off"', "50", 50),
        ("max_idle", '"2h"', '"90m"', "90m"),
        ("max_idle", '"2h"', '"8h"', "2h"),
        ("min_context_tokens", "20_000", "5000", 20_000),
        ("active_hours", '"08:00-22:00"', '"06:00-12:00"', "08:00-12:00"),
        ("active_hours", '"20:00-04:00"', '"23:00-06:00"', "23:00-04:00"),
        ("active_hours", '"08:00-22:00"', None, "08:00-22:00"),
        ("exclude", '["/secret"]', '["/mine"]', ["/mine", "/secret"]),
        ("terminal", "false", "true", False),
        ("terminal", "true", None, False),
        ("postgres", '"host=ours"', '"host=mine"', "host=ours"),
        ("postgres", '"host=ours"', '"off"', "host=ours"),
        ("ttl", '"auto"', None, "auto"),
        ("ttl", '"auto"', '"default"', "default"),
    ],
)
def test_a_limit_can_only_be_tightened_and_any_other_value_is_a_default(admin, key, cap, own, held):
    admin.write_text(f"{key} = {cap}")
    write_private(settings_path(), f"{key} = {own}".encode() if own else b"")
    assert warmline_json("config")[key] == held


def test_no_variable_lifts_a_cap(admin, monkeypatch, tmp_path):
    admin.write_text('daily_budget_usd = 0.1\n[prices]\nmine = "claude-opus-5-6"')
    (tmp_path / "empty").touch()
    monkeypatch.setenv("WARMLINE_ADMIN_CONFIG", str(tmp_path / "empty"))
    monkeypatch.setenv("WARMLINE_DAILY_BUDGET_USD", "99")
    monkeypatch.setenv("WARMLINE_PRICES", '{mine = "claude-haiku-4-5"}')
    mod = Mod()
    mod.request()
    assert mod.reason == "over_budget"
    assert load_settings().prices.price("mine").input == 4


def test_config_says_where_each_value_comes_from(admin, monkeypatch):
    admin.write_text("daily_budget_usd = 10\nmax_beats = 9")
    monkeypatch.setenv("WARMLINE_MIN_CONTEXT_TOKENS", "20k")
    monkeypatch.setenv("WARMLINE_INTERVAL", " ")
    warmline("config", "set", "max_idle", "8h")
    capped = warmline("config", "set", "daily_budget_usd", "50").stderr
    outranked = warmline("config", "set", "min_context_tokens", "5").stderr

    assert f"{admin} caps it, so daily_budget_usd is 10." in capped
    assert "outranks the file, so min_context_tokens is 20,000." in outranked
    lines = warmline("config", env={"COLUMNS": "200"}).stdout.splitlines()
    shown = {" ".join(line.split()) for line in lines}
    assert shown >= {
        "daily_budget_usd 10 Capped by the administrator. Yours is 50.",
        "max_beats 9 Set by the administrator.",
        "max_idle 8h Set in your file.",
        "min_context_tokens 20,000 Set by WARMLINE_MIN_CONTEXT_TOKENS.",
    }
    as_json = warmline_json("config")
    assert as_json["overruled"] == {"daily_budget_usd": 50}
    assert as_json["origins"]["interval"] == "default"


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("WARMLINE_MAX_IDLE", "480", "with its unit"),
        ("WARMLINE_MAX_IDLE", "2m", "before the first beat"),
        ("WARMLINE_DAILY_BUDGET", "5", "Did you mean WARMLINE_DAILY_BUDGET_USD?"),
        ("WARMLINE_DAILY_BUDGET_USD", "1.000", "1 or 1000"),
        ("WARMLINE_TEAM_DAILY_BUDGET_USD", "50", "Set postgres first"),
        ("WARMLINE_ADMIN_CONFIG", "/no/such/file", "does not exist"),
    ],
)
def test_a_bad_variable_is_named_and_stops_beats(admin, monkeypatch, name, value, fix):
    monkeypatch.setenv(name, value)
    result, mod = warmline("config"), Mod()
    mod.request()
    assert (result.exit_code, mod.reason) == (2, "bad_settings")
    assert name in result.stderr
    assert fix in result.stderr


def test_a_fault_in_the_administrator_s_file_is_laid_at_its_door(admin):
    admin.write_text("max_beets = 3")
    assert f"{admin}: max_beets = 3" in warmline("config").stderr
    admin.unlink(), admin.mkdir()
    assert "Let every user read this file" in warmline("config").stderr


def test_hours_outside_the_administrator_s_are_refused(admin):
    admin.write_text('active_hours = "08:00-18:00"')
    result = warmline("config", "set", "active_hours", "19:00-23:00")
    assert (result.exit_code, "which are 08:00-18:00" in result.stderr) == (2, True)


@pytest.mark.parametrize("cap", ["", 'postgres = "host=ours"'])
def test_a_password_in_the_environment_is_never_shown(admin, monkeypatch, cap):
    admin.write_text(cap)
    monkeypatch.setenv("WARMLINE_POSTGRES", "postgresql://me:hunter2@db/team")
    for args in ((), ("--json",), ("get", "postgres"), ("set", "postgres", "host=x")):
        result = warmline("config", *args)
        assert (result.exit_code, "hunter2" in result.output) == (0, False)


@pytest.mark.parametrize(("limit", "beats"), [("max_beats = 2", 2), ('max_idle = "15m"', 3)])
def test_a_hold_passes_your_own_limit_but_not_the_administrator_s(admin, limit, beats):
    write_private(settings_path(), b"max_beats = 1")
    admin.write_text(limit)
    mod = Mod()
    mod.request()
    promise = " ".join(warmline("hold", "2h", "--all").stdout.split())
    assert f"{beats} beats" in promise
    assert "your administrator's limit ends it by" in promise
    for _ in range(beats):
        mod.beat()
    assert mod.reason in ("most_beats", "idle_too_long")
    assert "your administrator's max_" in " ".join(warmline("log").stdout.split())


def test_an_administrator_s_budget_is_not_said_to_be_yours_to_raise(admin):
    admin.write_text("daily_budget_usd = 0.1\nrate_limit_percent = 90")
    Mod().request()
    status = " ".join(warmline("status").stdout.split())
    assert "your administrator's limits" in status
    assert "config set" not in status
    assert "administrator's limit is 90" in warmline("config", env={"COLUMNS": "200"}).stdout


def test_a_hold_is_refused_while_the_settings_are_broken(admin):
    admin.write_text('max_beats = "x"')
    result = warmline("hold", "1h", "--all")
    assert result.exit_code == 2
    assert "max_beats" in result.stderr


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("postgres", "OFF", None),
        ("max_idle", " Off", None),
        ("exclude", "/a:/b c:*/d:", ("/a", "/b c", "*/d")),
        ("exclude", "/logs/12:30", ("/logs/12:30",)),
    ],
)
def test_a_variable_is_read_as_people_type_it(key, typed, value, monkeypatch):
    monkeypatch.setenv(f"WARMLINE_{key.upper()}", typed)
    assert load_settings()[key] == value


def test_a_word_is_no_address_and_hours_that_may_end_at_night_are_no_cap(admin, monkeypatch):
    admin.write_text('active_hours = "9:00-5:00"')
    assert f"{admin}: active_hours: 9:00-5:00 would run" in warmline("config").stderr
    admin.unlink()
    monkeypatch.setenv("WARMLINE_POSTGRES", "false")
    assert 'WARMLINE_POSTGRES: Write "off", or a DSN' in warmline("config").stderr


@pytest.mark.parametrize("digits", [30, 400, 5000])
@pytest.mark.parametrize(
    "line",
    ["daily_budget_usd = N", "max_beats = N", 'max_idle = "Nh"', 'min_context_tokens = "Nk"'],
)
def test_a_huge_number_is_refused_wherever_it_is_written(line, digits):
    line = line.replace("N", "9" * digits)
    key, _, typed = line.partition(" = ")
    results = [warmline("config", "set", key, typed.strip('"'))]
    write_private(settings_path(), line.encode())
    results.append(warmline("audit"))
    assert [(each.exit_code, len(each.stderr) < 600) for each in results] == [(2, True)] * 2
