"""SIGKILL on entering a system call that writes. strace delivers it, so no point is left to luck.

Each kind of write is killed at a few points. EVERY_KILL=1 kills it at every one.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support.command import warmline
from tests.support.histories import audited, config, expired
from tests.support.mod import Mod, client_usage
from warmline.errors import WarmlineError
from warmline.history.index import index_path
from warmline.store import ledger
from warmline.store.controls import controls
from warmline.store.database import check_ledger, damage_notices, ledger_path, reading
from warmline.store.paths import home
from warmline.store.settings import load_settings

pytestmark = pytest.mark.slow

WRITES = "/^(p?write(64)?|f(data)?sync|ftruncate|(rename|unlink|mkdir)(at2?)?)$"
POINTS = 5
CLI, RELAY = ["-m", "warmline"], ["-m", "warmline.cli.relay"]
MIGRATING = """
from warmline.store import database
database.MIGRATIONS.append("ALTER TABLE beats ADD COLUMN note TEXT; UPDATE beats SET note = 'new'")
with database.writing():
    pass
"""


def ledger_state():
    check_ledger()
    with reading() as db:
        totals = ledger.totals(db, time.time())
        outcomes = [beat.outcome for beat in ledger.beats(db)]
        return outcomes, totals.net_usd, [each.mode for each in controls(db, time.time())]


def session_with_a_booking():
    mod = Mod(now=time.time() - 400)
    mod.request(calls_tool=True)
    return mod, mod.next_beat()


# Each prepares the state folder, and returns what to run, its input, and how to read the result.


def creating_the_ledger():
    return [*CLI, "pause"], None, ledger_state


def giving_an_order():
    session_with_a_booking()
    return [*CLI, "hold", "3h", "--all"], None, ledger_state


def settling_a_beat_and_a_return():
    mod, beat = session_with_a_booking()
    mod.now = time.time()
    answer = mod.answer_event(beat, usage=client_usage(read=150_000))
    return RELAY, json.dumps(mod.report(answer, mod.request_event(read=150_000))), ledger_state


def migrating():
    def schema():
        with closing(sqlite3.connect(ledger_path())) as db:
            return [
                db.execute(query).fetchall()
                for query in ("PRAGMA user_version", "SELECT * FROM beats")
            ]

    session_with_a_booking()
    return ["-c", MIGRATING], None, schema


def setting_a_ledger_aside():
    def copies_and_pause():
        """A beat is possible only where the ledger opens and holds no pause."""
        copies = [path for path in home().rglob("ledger.db") if path.read_bytes() == damaged]
        with suppress(WarmlineError):  # the first write to meet the damage is refused
            Mod().sync()
        return len(copies), bool(damage_notices()), ledger_state()

    session_with_a_booking()
    ledger_path().write_bytes(damaged := bytes(100) + ledger_path().read_bytes()[100:])
    return RELAY, json.dumps(Mod().report()), copies_and_pause


def changing_a_setting():
    warmline("config", "set", "daily_budget_usd", "3")
    return [*CLI, "config", "set", "max_beats", "2"], None, lambda: load_settings().written


def indexing():
    def totals():
        audit = audited()
        return audit["requests"], audit["collapses"], audit["warnings"]

    gone = expired(1).save(config())
    audited()
    gone.unlink()
    expired(2).save(config())
    return [*CLI, "audit"], None, totals


def creating_the_index():
    argv, stdin, totals = indexing()
    index_path().unlink()
    return argv, stdin, totals


def exporting_over_a_file():
    expired().save(config())
    audited()
    (output := home() / "out.csv").write_text("the last export")
    return [*CLI, "export", "--csv", "-o", output], None, output.read_text


def strace(argv, stdin, log, *options):
    command = ["strace", "-o", log, "-e", f"trace={WRITES}", *options, sys.executable, "-B", *argv]
    return subprocess.run(command, input=stdin, text=True, capture_output=True).returncode


def kill_points(log):
    """Each is a system call, and which use of it."""
    uses, points = Counter(), []
    for name, descriptor in re.findall(r"^(\w+)\((\d*)", log.read_text(), re.MULTILINE):
        uses[name] += 1
        if descriptor not in ("1", "2"):
            points.append((name, uses[name]))
    return points if os.environ.get("EVERY_KILL") else points[:: -max(1, len(points) // POINTS)]


@pytest.mark.parametrize(
    "prepare",
    [
        creating_the_ledger,
        giving_an_order,
        settling_a_beat_and_a_return,
        migrating,
        setting_a_ledger_aside,
        changing_a_setting,
        creating_the_index,
        indexing,
        exporting_over_a_file,
    ],
)
def test_a_killed_write_happened_wholly_or_not_at_all(prepare, tmp_path):
    log, start = tmp_path / "calls", tmp_path / "start"
    if not shutil.which("strace") or strace(["-c", ""], None, log):
        pytest.skip("strace is not installed, or may not trace here")
    home().mkdir()
    argv, stdin, observe = prepare()
    shutil.copytree(home(), start)

    def rewind():
        shutil.rmtree(home())
        shutil.copytree(start, home())

    before = observe()
    rewind()
    strace(argv, stdin, log)
    after, points = observe(), kill_points(log)
    assert points
    for name, use in points:
        rewind()
        assert strace(argv, stdin, log, "-e", f"inject={name}:signal=KILL:when={use}") == -9
        assert observe() in (before, after), (name, use)
        subprocess.run([sys.executable, *argv], input=stdin, text=True, capture_output=True)
        assert observe() == after, (name, use)
    print(f"{prepare.__name__}: killed at {len(points)} points")
