import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.command import warmline
from tests.support.mod import Mod, ledger_beats
from warmline.store import database
from warmline.store.controls import controls
from warmline.store.paths import home

KILLED_MID_WRITE = """
import os, signal
from warmline.store.database import writing
with writing() as db:
    db.execute("DELETE FROM beats")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def one_beat():
    mod = Mod()
    mod.request()
    mod.beat()


def test_reading_creates_nothing():
    assert warmline("log").exit_code == warmline("status").exit_code == 0
    assert not home().exists()


def test_state_is_its_owner_s_alone(one_beat):
    warmline("config", "set", "max_beats", "3")
    with database.writing():
        modes = {stat.S_IMODE(path.stat().st_mode) for path in home().rglob("*") if path.is_file()}
    assert modes == {0o600}
    assert stat.S_IMODE(home().stat().st_mode) == 0o700


def test_a_writer_that_is_killed_loses_no_row(one_beat):
    assert subprocess.run([sys.executable, "-c", KILLED_MID_WRITE]).returncode == -9
    assert len(ledger_beats()) == 1


def test_a_later_migration_keeps_the_rows(one_beat, monkeypatch):
    later = [*database.MIGRATIONS, "ALTER TABLE beats ADD COLUMN note TEXT"]
    monkeypatch.setattr(database, "MIGRATIONS", later)
    assert len(ledger_beats()) == 1
    with database.writing() as db:
        assert db.execute("SELECT outcome, note FROM beats").fetchall() == [("hit", None)]


def test_a_ledger_from_a_newer_release_is_refused_untouched(one_beat):
    with closing(sqlite3.connect(database.ledger_path())) as db:
        db.execute("PRAGMA user_version = 99")
    before = database.ledger_path().read_bytes()

    result = warmline("pause")

    assert result.exit_code == 2
    assert "Upgrade warmline" in result.stderr
    assert database.ledger_path().read_bytes() == before


def orders():
    with database.reading() as db:
        return [(each.target.scope, each.mode) for each in controls(db, 0)]


def test_pauses_outlive_the_ledger_and_holds_do_not(tmp_path):
    warmline("pause", "--all")
    warmline("resume", "--project", tmp_path)
    (tmp_path / "held").mkdir()
    warmline("hold", "1h", "--project", tmp_path / "held")
    assert len(orders()) == 3
    database.ledger_path().unlink()
    assert orders() == [("project", "resume"), ("all", "pause")]
    warmline("resume", "--project", tmp_path)  # which makes a new ledger
    assert orders() == [("project", "resume"), ("all", "pause")]
    warmline("resume", "--all")
    database.ledger_path().unlink()
    assert orders() == []
