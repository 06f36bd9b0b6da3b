"""Indexes that released versions wrote. All of their transcripts are gone."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, causes, config
from warmline.clients.claude_code.doctor.rules import findings
from warmline.clients.claude_code.doctor.week import Week
from warmline.clients.claude_code.transcripts import format_1
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.clients.registry import open_history
from warmline.history import index
from warmline.history.client import numbers
from warmline.history.collapses import Beats
from warmline.history.index import index_path
from warmline.history.reader import Scope
from warmline.store.paths import touch_private
from warmline.store.settings import load_settings

HERE = Path(__file__).parent
# What warmline 0.1.1 itself reported from index-0.1.1.sql, in today's words.
RELEASED = json.loads(
    (HERE / "index-0.1.1.json")
    .read_text()
    .replace("early in the messages", "tools, system or the first messages")
    .replace("only the head read (9.0k)", "only the first 9.0k read")
)
LATER_RULES = {"other-waste"}


@pytest.fixture(autouse=True)
def released_config(monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "/released")


def restore(version="0.1.1", then=""):
    with closing(sqlite3.connect(touch_private(index_path()))) as db:
        db.executescript((HERE / f"index-{version}.sql").read_text() + then)


def tables():
    with closing(sqlite3.connect(index_path())) as db:
        return {name for (name,) in db.execute("SELECT tbl_name FROM sqlite_master")}


def reported():
    audit = audited()
    with open_history() as history:
        ids = sorted({key for each in history.sources() for key in numbers(each.digest.keys)})
        found = findings(Week(history, load_settings().prices, Beats(), Scope()), None, None)
    return {
        **{name: audit[name] for name in ("requests", "tokens", "bill_usd", "long_gaps")},
        "collapses": [[each["cause"], each["evidence"]] for each in audit["collapses"]],
        "findings": [[each.rule, each.week_usd] for each in found if each.rule not in LATER_RULES],
        "ids": ids,
    }


def test_an_index_of_format_2_opens_whole():
    """The figures are those that 0.3.0 reported, of a session with its fork and its subagent."""
    restore("0.3.0")
    for _ in ("as it was stored", "as that report left it"):
        audit = audited()
        assert (audit["requests"], audit["bill_usd"], audit["warnings"]) == (9, 4.36859, [])
        assert list(audit["tokens"].values()) == [18, 502_000, 405_000, 2700]
        assert causes(audit) == [("expired", 0.95)] * 2


def test_an_index_of_the_first_release_opens_whole():
    """It holds a session with a recorded change, its fork and its subagent."""
    restore("0.1.0")
    for _ in ("as it was stored", "as that report left it"):
        audit = audited()
        assert (audit["requests"], audit["warnings"]) == (6, [])
        assert list(audit["tokens"].values()) == [12, 201_000, 308_000, 1800]
        assert [each["evidence"] for each in audit["collapses"]] == [
            "tool Edit added",
            "2h since the last request, on a 1h TTL",
        ]
        with open_history() as history:
            assert len(list(history.requests())) == 6


def test_a_migrated_index_gives_the_same_collapses_findings_and_export_ids():
    restore()
    assert reported() == RELEASED
    assert tables() == {"requests", "cursors", "digests"}


def test_a_session_can_be_shown_as_the_first_command_after_an_upgrade():
    restore()
    assert causes(warmline_json("show", Script("sequel").session)) == [("expired", 0.78)]


@pytest.mark.parametrize("obstacle", ["read-only", "locked"])
def test_an_index_that_cannot_be_written_still_gives_a_whole_report(obstacle, monkeypatch):
    restore()
    before, connect = index_path().read_bytes(), sqlite3.connect

    def read_only_index(path, **options):
        if path == index_path():
            return connect(f"file:{path}?mode=ro", uri=True)
        return connect(path, **options)

    monkeypatch.setattr(index, "LOCK_WAIT_S", 0)
    with closing(connect(index_path())) as other:
        if obstacle == "locked":
            other.execute("BEGIN IMMEDIATE")
        else:  # a file's mode would not stop root
            monkeypatch.setattr(sqlite3, "connect", read_only_index)
        assert reported() == RELEASED
        assert [warning[:12] for warning in audited()["warnings"]] == ["Cannot write"]
    assert index_path().read_bytes() == before


def test_an_interrupted_migration_changes_nothing(monkeypatch):
    restore()
    convert, calls = format_1.from_format_1, []

    def interrupted(packed):
        calls.append(packed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return convert(packed)

    monkeypatch.setattr(format_1, "from_format_1", interrupted)
    assert warmline("audit").exit_code != 0
    assert tables() == {"entries", "transcripts"}
    assert reported() == RELEASED


def test_a_damaged_record_is_named_and_the_others_are_kept():
    restore(then="INSERT INTO transcripts VALUES (CAST('/released/projects/a' AS BLOB), x'9101');")
    assert audited()["warnings"] == [
        "The index's record of /released/projects/a is damaged, so it is left out."
    ]
    assert reported() == RELEASED


def test_a_damaged_old_index_has_its_records_rescued():
    restore()
    with closing(sqlite3.connect(index_path())) as db:
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = db.execute(query, ["entries"]).fetchone()
    with index_path().open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "being rebuilt" in audited()["warnings"][0]
    assert reported() == RELEASED


def test_a_file_that_comes_back_adds_to_its_migrated_record(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path.resolve()))
    moved = f"CAST(replace(CAST(path AS TEXT), '/released', '{config()}') AS BLOB)"
    restore(then=f"UPDATE transcripts SET path = {moved};")
    later = Script("sequel").prompt(100 * HOUR_S).reply()
    later.rows[-1]["message"]["id"] = "msg_9fK2xQ71bTzW"
    assert audited(later)["requests"] == RELEASED["requests"] + 1
