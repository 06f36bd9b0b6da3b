"""A ledger that 0.2.0 wrote opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.mod import Mod, client_usage
from warmline.store import ledger, threads
from warmline.store.api_traffic import unlogged_collapses
from warmline.store.database import check_ledger, ledger_path, reading, writing
from warmline.store.paths import touch_private

START = 1_798_804_800  # of its first session


@pytest.fixture(autouse=True)
def released_rows(scratch_home):
    """Each table's rows, by a query for the columns that it had."""
    with closing(sqlite3.connect(touch_private(ledger_path()))) as db:
        db.executescript((Path(__file__).parent / "ledger-0.2.0.sql").read_text())
        db.execute("PRAGMA journal_mode = WAL")
        tables = db.execute(
            "SELECT t.name, group_concat(c.name) FROM sqlite_master AS t,"
            " pragma_table_info(t.name) AS c WHERE t.type = 'table' GROUP BY 1"
        )
        queries = [f"SELECT {columns} FROM {table}" for table, columns in tables]
        return {query: set(db.execute(query)) for query in queries}


@pytest.mark.parametrize("opened", [reading, writing])
def test_every_row_is_kept_and_means_what_it_did(opened, released_rows):
    assert all(released_rows.values())
    with opened() as db:
        for query, rows in released_rows.items():
            assert set(db.execute(query)) >= rows
        totals = ledger.totals(db, START + 9999)
        assert (totals.beats, totals.compactions) == (3, 1)
        assert (totals.spent_usd, totals.net_usd) == pytest.approx((1.57013, -0.60013))
        assert {each.session: each.halt for each in threads.all_threads(db)} == {
            "returned": None,
            "lost": "failed",
            "compacted": "compacted",
            "ordered": None,
        }
        assert threads.load_habits(db).requests == 5
        assert {each.session for each in ledger.decisions(db)} >= {"returned", "compacted"}
        assert [each.lost_tokens for each in unlogged_collapses(db)] == [9000]
    check_ledger()


def test_a_beat_that_was_in_flight_during_the_upgrade_is_credited():
    mod = Mod("ordered", now=START + 785, owner="c")
    mod.number = 1
    answer = {"kind": "answer", "beat_id": 4, "start": START + 784, "end": START + 785}
    mod.sync(answer | {"usage": client_usage(150_000)})
    mod.now = START + 900
    mod.request(read=150_000, written=10)
    assert mod.last.totals.net_usd > 0.5
