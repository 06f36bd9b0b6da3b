import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, config, expired, record_beat, warm
from tests.support.mod import Mod, client_usage, ledger_beats
from warmline.clients.claude_code.transcripts.demo import Script, tool_call, write_demo
from warmline.core.collapse import Basis, Cause, Collapse
from warmline.core.thread import Ending
from warmline.export import server, sync
from warmline.export.rows import remote_of
from warmline.store import ledger_readers
from warmline.store.api_traffic import save_api_collapse
from warmline.store.database import ledger_path, writing
from warmline.store.ledger import TtlGain, add_ttl_gain, save_beat, save_return
from warmline.store.ledger_readers import Position
from warmline.store.paths import home

NOTHING = "New or changed: 0 requests, 0 beats and 0 returns.\n"
PASSWORD = "hunter2secret"


def export(team, *options):
    result = warmline("export", "--postgres", team.dsn, *options)
    assert result.exit_code == 0, result.output
    return result.stderr


def waiting_session(name="5e551011", ago_s=HOUR_S, **facts):
    mod = Mod(name, now=time.time() - ago_s, **facts)
    mod.request(calls_tool=True)
    return mod


def come_back(mod):
    mod.now += 200
    mod.request(read=150_000, written=100)


def outcomes(team):
    return team.column("SELECT outcome FROM warmline.beats ORDER BY time")


def test_the_views_agree_with_the_audit_and_the_log(team):
    write_demo(config() / "projects", time.time())
    mod = waiting_session()
    mod.beat(), mod.beat()
    come_back(mod)
    export(team, "--host", "laptop")

    audit, totals = warmline_json("audit"), warmline_json("log")["totals"]
    (row,) = team.query("SELECT * FROM warmline.by_host")
    assert audit["collapses"]
    assert totals["saved_usd"] > 0
    assert (row.host, row.requests, row.beats) == ("laptop", audit["requests"], 2)
    assert row.collapses == len(audit["collapses"])
    assert row.lost_tokens == audit["toll"]["lost_tokens"]
    assert [float(usd) for usd in (row.bill_usd, row.waste_usd, row.net_usd)] == pytest.approx(
        [audit["bill_usd"], audit["toll"]["cost_usd"], totals["net_usd"]]
    )
    for view in ("daily", "by_project", "by_day"):
        sums = team.query(f"SELECT sum(waste_usd) AS waste, sum(net_usd) FROM warmline.{view}")
        assert sums == [(row.waste_usd, row.net_usd)]


def test_a_repeat_sends_nothing_and_an_append_only_what_is_new(team, monkeypatch):
    script = warm(1)
    script.save(config()), warm(2).save(config())
    waiting_session().beat()
    export(team)
    sent, upsert = [], server.Server.upsert

    def counted(self, kind, rows):
        sent.extend(rows := list(rows))
        return upsert(self, kind, rows)

    monkeypatch.setattr(server.Server, "upsert", counted)
    assert (export(team), sent) == (NOTHING, [])
    script.prompt().reply().save(config())
    assert "1 request, 0 beats" in export(team)
    assert {row.session for row in sent} == {script.session}


def test_sending_everything_again_doubles_nothing(team):
    expired().save(config())
    mod = waiting_session()
    mod.beat()
    come_back(mod)
    assert "4 requests, 1 beat and 1 return" in export(team)
    (home() / "machine-id").unlink()
    assert export(team, "--host", "renamed") == NOTHING


def test_a_booking_is_followed_until_it_is_settled_or_cancelled(team):
    settled, cancelled, later = (waiting_session(name) for name in "abc")
    booking = settled.next_beat()
    cancelled.next_beat()
    later.beat()
    export(team)
    assert sorted(outcomes(team)) == ["hit", "unconfirmed", "unconfirmed"]

    settled.sync(settled.answer_event(booking, usage=client_usage(written=150_000)))
    cancelled.request(read=150_000)
    export(team)
    assert sorted(outcomes(team)) == ["hit", "missed"]
    spent = team.column("SELECT beats_usd FROM warmline.by_host")
    assert float(*spent) == pytest.approx(sum(beat.cost_usd for beat in ledger_beats()))


def test_a_beat_that_is_not_yet_due_is_sent_once_it_has_gone(team):
    ahead = waiting_session("a", ago_s=0)
    booking = ahead.next_beat()
    waiting_session("b").beat()
    export(team)
    assert outcomes(team) == ["hit"]
    ahead.sync(ahead.answer_event(booking, status=429))
    export(team)
    assert outcomes(team) == ["hit", "failed"]


def test_a_return_follows_the_beats_that_were_sent_before_it(team):
    mod = waiting_session()
    mod.beat()
    export(team)
    assert team.column("SELECT net_usd < 0 FROM warmline.by_host") == [True]
    come_back(mod)
    assert "0 beats and 1 return" in export(team)
    assert team.column("SELECT net_usd > 0 FROM warmline.by_host") == [True]


def test_a_revised_return_is_corrected_and_not_taken_for_a_new_ledger(team):
    mod = waiting_session()
    mod.beat()
    come_back(mod)
    export(team)
    with writing() as db:
        sent, (gap,) = ledger_readers.position(db), ledger_readers.returns_after(db, Position())
        save_return(db, gap.session, gap.thread, Ending(gap.start, gap.end, gap.outcome, 1, -0.25))
        assert ledger_readers.holds(db, sent)
    assert "0 beats and 1 return" in export(team)
    assert team.column("SELECT saved_usd::float FROM warmline.returns") == [-0.25]


def test_a_new_ledger_adds_to_the_old_one_though_it_reuses_its_numbers(team):
    waiting_session("a").beat()
    waiting_session("b").next_beat()
    export(team)
    ledger_path().unlink()
    waiting_session("c", ago_s=900).beat()
    export(team)
    sessions = team.column("SELECT session FROM warmline.beats ORDER BY session")
    assert sessions == ["a", "b", "c"]


def test_a_cause_or_a_price_that_changes_is_corrected(team):
    script = warm(model="in-house")
    record_beat_at = script.at + HOUR_S - 100
    script.prompt(HOUR_S + 600).reply(read=0).save(config())
    export(team)
    query = "SELECT cause, waste_usd::float FROM warmline.collapses"
    assert team.query(query) == [("expired", None)]
    assert team.query("SELECT bill_usd, waste_usd, unpriced FROM warmline.by_day") == [
        (None, None, 3)
    ]

    warmline("config", "set", "prices.in-house", "claude-opus-4-6")
    export(team)
    assert team.query(query) == [("expired", 0.95)]
    record_beat(script, record_beat_at)
    export(team)
    assert team.query(query) == [("unexplained", 0.95)]


def test_a_narrow_export_does_not_hide_the_rest_from_a_later_one(team):
    warm(1, cwd="/code/shop").save(config()), warm(2, cwd="/code/private").save(config())
    waiting_session("a", project="/code/private").beat()
    waiting_session("b").beat()
    export(team, "--project", "shop")
    assert team.column("SELECT project FROM warmline.by_project") == ["/code/shop"]
    assert "2 requests, 1 beat" in export(team)


def test_machines_that_start_together_share_one_database(team, tmp_path, monkeypatch):
    shared = warm("on every machine")
    machines = []
    for host in "abcd":
        monkeypatch.setenv("WARMLINE_HOME", str(tmp_path / host))
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / host))
        expired(host).save(config()), shared.save(config())
        argv = [sys.executable, "-m", "warmline", "export", "--postgres", team.dsn, "--host", host]
        machines.append(subprocess.Popen(argv, stderr=subprocess.PIPE))
    assert [(each.communicate()[1][:3], each.returncode) for each in machines] == [(b"New", 0)] * 4
    assert team.query("SELECT host, collapses FROM warmline.by_host ORDER BY 1") == [
        (host, 1) for host in "abcd"
    ]
    assert team.column("SELECT count(*) FROM warmline.requests") == [4 * 4 + 2]


@pytest.mark.parametrize("commits", range(4))
def test_a_crash_of_the_server_at_any_point_loses_and_doubles_nothing(team, monkeypatch, commits):
    for seed in range(3):
        expired(seed).save(config())
    waiting_session().beat()
    monkeypatch.setattr(sync, "BATCH_ROWS", 1)
    save_marks, left = server.Server.save_marks, iter(range(commits, -1, -1))

    def crashing(self, marks):
        save_marks(self, marks)
        if next(left, None) == 0:
            team.cluster.crash()

    monkeypatch.setattr(server.Server, "save_marks", crashing)
    cut_off, while_down = (warmline("export", "--postgres", team.dsn) for _ in range(2))
    team.cluster.start()

    assert (cut_off.exit_code, while_down.exit_code) == (2, 2)
    assert "Nothing is lost" in while_down.stderr
    assert f"{4 * (3 - commits)} requests, 1 beat" in export(team)
    assert team.query("SELECT requests, collapses, beats FROM warmline.by_host") == [(12, 3, 1)]


def test_a_database_that_was_lost_is_filled_again_even_without_the_transcripts(team):
    expired().save(config())
    waiting_session().beat()
    export(team)
    team.query("DROP SCHEMA warmline CASCADE")
    shutil.rmtree(config() / "projects")
    assert "4 requests, 1 beat" in export(team)


def test_names_stay_text_and_no_conversation_is_sent(team):
    script = Script(cwd="/x'); DROP SCHEMA warmline; --%s\0\x1b店").prompt(text="secret")
    script.reply(content=[tool_call("Bash", command="secret")])
    (config() / "projects").mkdir()
    (config() / "projects" / "a.jsonl").write_text(script.text())
    export(team)
    (row,) = team.query("SELECT * FROM warmline.requests")
    assert row.project == "/x'); DROP SCHEMA warmline; --%s\ufffd\ufffd店"
    assert "secret" not in repr(row)


def test_a_member_needs_only_the_documented_grants_and_leaves_no_password(team, scratch_home):
    team.query(f"CREATE ROLE member LOGIN PASSWORD '{PASSWORD}'")
    as_member = ("export", "--postgres", team.dsn_for(f"member:{PASSWORD}"))
    export(team)
    expired().save(config())
    refused = warmline(*as_member)
    assert (refused.exit_code, "grant this role" in refused.stderr) == (2, True)

    team.query(
        "GRANT USAGE ON SCHEMA warmline TO member;"
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA warmline TO member"
    )
    assert "4 requests" in warmline(*as_member).stderr
    files = [path for path in scratch_home.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    "login",
    [
        "owner2:{0}",
        "owner:{0}%zz",
        "owner:{0}@{0}",
        "owner:{0}/{0}",
        "owner:1/{0}",
        "owner2:{0} {0}",
    ],
)
def test_no_error_repeats_a_password(team, login):
    result = warmline("export", "--postgres", team.dsn_for(login.format(PASSWORD)))
    assert result.exit_code == 2
    assert PASSWORD not in result.output


@pytest.mark.parametrize(
    "args",
    [
        ("export", "--postgres", f"password=two {PASSWORD}"),
        ("export", "--postgres", "port=none", f"password={PASSWORD}"),
        ("export", "--csv", f"postgresql://me:{PASSWORD}@localhost/db"),
        ("config", "set", "postgres", f"postgresql://me:{PASSWORD}@localhost/db"),
        ("config", "set", "postgres", f"host=localhost password = {PASSWORD}"),
    ],
)
def test_a_password_in_the_wrong_place_is_neither_shown_nor_saved(args):
    result = warmline(*args)
    assert result.exit_code == 2
    assert PASSWORD not in result.output
    assert not (home() / "config.toml").exists()


def test_the_setting_names_the_database(team):
    assert "Name the database" in warmline("export", "--postgres").stderr
    warmline("config", "set", "postgres", team.dsn)
    assert warmline("export", "--postgres").stderr == NOTHING


def test_a_database_of_a_newer_release_is_refused_untouched(team):
    export(team)
    team.query("UPDATE warmline.format SET version = 99")
    warm().save(config())
    result = warmline("export", "--postgres", team.dsn)
    assert (result.exit_code, "Upgrade warmline" in result.stderr) == (2, True)
    assert team.query("SELECT * FROM warmline.requests") == []


def test_a_database_of_schema_2_keeps_its_totals_and_takes_more(team):
    team.query((Path(__file__).parent / "postgres-0.3.0.sql").read_text())
    expired().save(config())
    export(team, "--host", "new")
    query = "SELECT host, requests, collapses, beats, net_usd::float FROM warmline.by_host"
    assert sorted(team.query(query)) == [("laptop", 9, 2, 3, 0.85456), ("new", 4, 1, 0, 0)]


def test_a_released_database_keeps_its_rows_rights_and_views(team):
    team.query((Path(__file__).parent / "postgres-0.2.0.sql").read_text())
    team.query(
        f"CREATE ROLE \"Old Member\" LOGIN PASSWORD '{PASSWORD}';"
        'GRANT USAGE ON SCHEMA warmline TO "Old Member";'
        'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA warmline TO "Old Member";'
        "CREATE VIEW dashboard AS SELECT * FROM warmline.daily"
    )
    before = team.query("SELECT * FROM dashboard ORDER BY day")
    as_member = ("export", "--postgres", team.dsn_for(f"Old%20Member:{PASSWORD}"))
    assert "owner run the first export with this version" in warmline(*as_member).stderr

    export(team)
    assert team.query("SELECT * FROM dashboard ORDER BY day") == before
    assert [(row.requests, row.collapses, row.beats) for row in before] == [(4, 1, 0), (0, 0, 1)]
    add_gain(0.5)
    assert warmline(*as_member).exit_code == 0
    for right, table in (("UPDATE", "grants"), ("SELECT", "by_user")):
        query = f"SELECT has_table_privilege('Old Member', 'warmline.{table}', '{right}')"
        assert team.column(query) == [True]


def add_gain(usd, session="a"):
    with writing() as db:
        add_ttl_gain(db, TtlGain(session, "/code/shop", 1_790_000_100, usd))


def test_gains_and_compactions_agree_with_the_log(team):
    mod = waiting_session()
    mod.beat(), mod.beat()
    with writing() as db:
        save_beat(db, replace(ledger_beats()[-1], is_compaction=True))
    add_gain(0.5), add_gain(1, "b")
    export(team)
    add_gain(-0.125)
    export(team)

    totals, (row,) = warmline_json("log")["totals"], team.query("SELECT * FROM warmline.by_user")
    assert (totals["beats"], totals["compactions"], totals["ttl_usd"]) == (1, 1, 1.375)
    assert (row.beats, row.compactions, row.ttl_usd) == (1, 1, 1.375)
    assert float(row.beats_usd) == pytest.approx(totals["spent_usd"]) == pytest.approx(0.06, 0.01)
    assert float(row.net_usd) == pytest.approx(totals["net_usd"])
    assert "1.0," in warmline("export", "--csv", "--table", "ttl_gains").stdout


def test_rows_name_their_user_repository_and_client(team, tmp_path, monkeypatch):
    (git := tmp_path / "shop" / ".git").mkdir(parents=True)
    (git / "config").write_text('[remote "origin"]\n\turl = git@github.com:acme/shop.git\n')
    script = expired(cwd=str(git.parent))
    script.save(config())
    mod = waiting_session(project=str(git.parent))
    mod.beat()
    come_back(mod)
    monkeypatch.setenv("LOGNAME", "login")
    export(team)
    query = "SELECT DISTINCT user_name, repository, client FROM warmline.events"
    assert team.query(query) == [("login", "github.com/acme/shop", "claude")]
    assert team.column("SELECT client_version FROM warmline.collapses") == [script.version]

    shutil.rmtree(git), remote_of.cache_clear()
    monkeypatch.setenv("WARMLINE_USER_NAME", "checkout-agent")
    export(team)
    assert team.query(query) == [("checkout-agent", "github.com/acme/shop", "claude")]
    monkeypatch.setenv("WARMLINE_USER_NAME", "has a copy")
    export(team, "--host", "another")
    assert team.query(query) == [("checkout-agent", "github.com/acme/shop", "claude")]


def test_a_later_step_keeps_the_rows(team, monkeypatch):
    warm().save(config())
    export(team)
    later = [*server.STEPS, "ALTER TABLE warmline.requests ADD COLUMN note text"]
    monkeypatch.setattr(server, "STEPS", later)
    export(team)
    assert team.column("SELECT note FROM warmline.requests") == [None, None]


def save_unlogged_collapse(cause):
    loss = ("agent", "chat", time.time(), cause, 9000, 2, "Why.", Basis.NONE, (), None)
    with writing() as db:
        save_api_collapse(db, Collapse(*loss, "/bot", "claude-opus-5-6", 0, 0, None, "api"))


def test_collapses_in_api_traffic_count_with_the_rest(team):
    expired().save(config())
    save_unlogged_collapse(Cause.TOOLS_CHANGED)

    assert "From the API library: 1 collapse" in export(team)
    assert export(team) == NOTHING
    assert team.query("SELECT collapses, waste_usd::float FROM warmline.by_host") == [(2, 2.95)]
    assert "tools_changed,,9000,2" in warmline("export", "--csv", "--table", "collapses").stdout
    assert "tools changed: lost 9.0k" in warmline("log").stdout


@pytest.mark.parametrize("line", ["postgres = {}", 'postgress = "{}"', 'postgres = "{}"'])
def test_a_password_typed_into_the_settings_is_not_repeated(line):
    home().mkdir()
    (home() / "config.toml").write_text(line.format(f"postgresql://me:{PASSWORD}@localhost/db"))
    result = warmline("status")
    assert (result.exit_code, PASSWORD in result.output) == (2, False)


def test_an_empty_dsn_does_not_fall_back_to_the_configured_database(team):
    warmline("config", "set", "postgres", team.dsn)
    result = warmline("export", "--postgres", "")
    assert (result.exit_code, "is empty" in result.stderr) == (2, True)
    assert team.query("SELECT * FROM pg_namespace WHERE nspname = 'warmline'") == []


@pytest.mark.parametrize(
    ("statement", "fix"),
    [
        ("SELECT 'never created: {0}'", "database and role exist"),
        ("CREATE DATABASE {0} ENCODING 'LATIN1' TEMPLATE template0", "ENCODING 'UTF8'"),
    ],
)
def test_a_database_that_can_never_take_the_rows_gets_its_fix(team, statement, fix):
    team.query(statement.format(f"{team.name}b"))
    Script(cwd="/店").prompt().reply().save(config())
    result = warmline("export", "--postgres", f"{team.dsn}b")
    assert (result.exit_code, fix in result.stderr) == (2, True)
    assert "goes on from here" not in result.stderr


@pytest.mark.parametrize(
    ("statement", "fix"),
    [
        ("ALTER DATABASE {0} SET default_transaction_read_only = on", "takes writes"),
        ("DROP TABLE warmline.marks", "until this is put right"),
    ],
)
def test_a_lasting_refusal_is_not_called_an_outage(team, statement, fix):
    export(team)
    team.query(statement.format(team.name))
    result = warmline("export", "--postgres", team.dsn)
    assert (result.exit_code, fix in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("variable", "query", "timeout_s"),
    [("", "", 10), ("45", "", 45), ("45", "?connect_timeout=7", 7)],
)
def test_the_users_connect_timeout_outranks_ours(team, monkeypatch, variable, query, timeout_s):
    if variable:
        monkeypatch.setenv("PGCONNECT_TIMEOUT", variable)
    with server.connected(team.dsn + query, "machine") as connection:
        in_force = {option.keyword: option.val for option in connection._db.pgconn.info}
    assert int(in_force[b"connect_timeout"]) == timeout_s


def test_a_host_with_only_the_library_has_an_unknown_bill(team):
    save_unlogged_collapse(Cause.EXPIRED)
    export(team)
    assert team.query("SELECT bill_usd, waste_usd FROM warmline.by_host") == [(None, 2)]
