import time

import click
import pytest
from click.testing import CliRunner

from tests.support.command import warmline
from tests.support.mod import Mod
from warmline.analysis.log import read_log
from warmline.store.database import reading
from warmline.views.json import show_json
from warmline.views.log import events


@pytest.mark.parametrize(("ago_s", "session"), [(0, ""), (3000, ""), (0, "b"), (3000, "c")])
def test_the_newest_rows_alone_tell_what_the_whole_log_does(ago_s, session):
    now = time.time()
    for number, name in enumerate("abc"):
        mod = Mod(name, now=now - 6000 + 1500 * number)
        mod.request(calls_tool=True)
        mod.beat()
        mod.now += 100
        mod.request(calls_tool=True, read=150_000)
        mod.beat()
    with reading() as db:
        whole, newest = (read_log(db, now, ago_s and now - ago_s, session, n) for n in (None, 2))

    waiting = [gap.cost_usd for gap in whole.gaps if not gap.end]
    assert events(newest)[-2:] == events(whole)[-2:]
    assert (newest.events, newest.totals) == (len(events(whole)), whole.totals)
    assert newest.waiting.gaps == len(waiting) > 0
    assert newest.waiting.cost_usd == pytest.approx(sum(waiting))


@pytest.mark.parametrize("session", ["", "a", "nobody"])
def test_the_streamed_json_is_the_whole_log(session, monkeypatch):
    monkeypatch.setattr("warmline.store.ledger_readers.PAGE_ROWS", 2)
    monkeypatch.setattr("warmline.views.json.BATCH_ITEMS", 3)
    now = time.time()
    for number, name in enumerate(["a", "ab", "c"]):
        mod = Mod(name, now=now - 6000 + 400 * number)
        mod.request(calls_tool=True)
        mod.beat()
        mod.now += 100
        mod.request(calls_tool=True, read=150_000)
        mod.beat()
    with reading() as db:
        whole = read_log(db, now, 0, session)

    streamed = warmline("log", session, "--json", "-n", 1).stdout
    assert streamed == CliRunner().invoke(click.command()(lambda: show_json(whole))).stdout
    assert len(whole.gaps) == {"": 6, "a": 4, "nobody": 0}[session]
