import time

import pytest

from tests.support.mod import Mod
from warmline.analysis.log import read_log
from warmline.store.database import reading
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
