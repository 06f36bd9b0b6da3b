import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import audited, config, expired
from tests.support.mod import Mod, ledger_beats
from warmline.errors import WarmlineError
from warmline.history.index import index_path
from warmline.store.database import check_ledger, ledger_path, writing
from warmline.store.paths import home

PAGE = 4096


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def spoil_table(path, table):
    with closing(sqlite3.connect(path)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()
    overwrite(path, (page - 1) * size, b"\xa5" * size)


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


DAMAGE = {
    "header": lambda path: overwrite(path, 0, bytes(100)),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: 3 * PAGE]),
    "a page": lambda path: spoil_table(path, "threads"),
    "inside a value": lambda path: replace(path, b'{"request":[', b'{"request":?'),
    "the schema": lambda path: replace(path, b"state TEXT", b"stale TEXT"),
    "not text": lambda path: replace(path, b'{"request":[', b'{"req\xff\xfest":['),
}


@pytest.fixture
def spent():
    """A session that has used up the day's budget on one beat."""
    warmline("config", "set", "daily_budget_usd", "0.77")
    mod = Mod(now=time.mktime((2026, 12, 1, 12, 0, 0, 0, 0, -1)))
    mod.request(calls_tool=True)
    assert mod.beat()
    assert mod.reason == "over_budget"
    return mod


def set_aside(name="ledger"):
    return [path.read_bytes() for path in home().glob(f"damaged-{name}-*/{name}.db")]


@pytest.mark.parametrize("spoil", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_ledger_is_kept_whole_and_the_budget_is_not_refilled(spent, spoil):
    spoil(ledger_path())
    damaged = ledger_path().read_bytes()

    report = warmline("status")
    assert (report.exit_code, "is damaged" in report.stderr, set_aside()) == (2, True, [])
    with pytest.raises(WarmlineError, match="set aside"):
        spent.request(calls_tool=True)
    assert set_aside() == [damaged]

    spent.request(calls_tool=True)
    assert (spent.next_beat(), ledger_beats()) == (None, [])
    for command in ("status", "log"):
        assert "A damaged record of beats was set aside" in warmline(command).stderr
    warmline("resume")
    spent.request(calls_tool=True)
    assert spent.beat()


def test_the_pause_outlasts_a_crash_right_after_the_move(spent):
    (home() / "damaged-ledger-1").mkdir()
    ledger_path().rename(home() / "damaged-ledger-1" / "ledger.db")
    spent.request(calls_tool=True)
    assert spent.reason == "paused"


def test_damage_that_no_write_meets_has_a_way_out(spent):
    replace(ledger_path(), b'"cache_read":', b'"cache_read"?')
    assert "resume --check-ledger" in warmline("log").stderr
    assert "set aside" in warmline("resume", "--check-ledger").stderr
    assert warmline_json("log")["totals"]["beats"] == 0


def test_a_sound_ledger_is_never_set_aside(spent):
    assert warmline("resume", "--check-ledger").stderr == ""
    with pytest.raises(WarmlineError), writing():
        b"\xff".decode()
    assert (set_aside(), len(ledger_beats())) == ([], 1)


def test_writers_that_meet_the_damage_together_set_it_aside_once(spent):
    spoil_table(ledger_path(), "controls")
    damaged = ledger_path().read_bytes()
    argv = [sys.executable, "-m", "warmline", "hold", "1h", "--all"]
    writers = [subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) for _ in range(6)]
    assert not any("Traceback" in writer.communicate()[1] for writer in writers)
    assert set_aside() == [damaged]
    check_ledger()


@pytest.mark.parametrize("table", ["requests", "cursors", "digests", "stamps", None])
def test_a_damaged_index_is_rebuilt_to_the_same_result(table):
    scripts = [expired(seed) for seed in range(3)]
    audited(*scripts)
    spoil_table(index_path(), table) if table else DAMAGE["header"](index_path())
    damaged = index_path().read_bytes()

    first, second = audited(scripts[0].prompt().reply()), audited()

    assert (first["requests"], len(first["collapses"])) == (13, 3)
    assert "being rebuilt" in first["warnings"][0]
    assert second == first | {"warnings": []}
    assert set_aside("index") == [damaged]


def test_a_rebuilt_index_keeps_what_it_can_of_deleted_transcripts():
    gone = expired(1).save(config())
    before = audited(expired(2))
    gone.unlink()
    spoil_table(index_path(), "sqlite_autoindex_requests_1")
    after = audited()
    assert (after["collapses"], after["deleted_transcripts"]) == (before["collapses"], 1)
    assert "rescued: 1." in after["warnings"][0]


@pytest.mark.parametrize("command", ["status", "log", "pause", "resume --check-ledger"])
def test_a_newer_ledger_is_not_taken_for_a_damaged_one(spent, command):
    with closing(sqlite3.connect(ledger_path())) as db:
        db.executescript("PRAGMA user_version = 99; DROP TABLE threads")
    before = ledger_path().read_bytes()
    result = warmline(*command.split())
    assert (result.exit_code, "Upgrade warmline" in result.stderr) == (2, True)
    assert (ledger_path().read_bytes(), set_aside()) == (before, [])
