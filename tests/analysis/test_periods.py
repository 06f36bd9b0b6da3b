import time
from datetime import datetime

import pytest

from warmline.analysis.realised import MOST_PERIODS, Periods, Unit

DAY = 86_400


@pytest.fixture
def new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("new_york")
@pytest.mark.parametrize("start", ["2026-03-07T22:30-05:00", "2026-10-31T22:30-04:00"])
@pytest.mark.parametrize(
    ("days", "units"),
    [(0, "hour"), (1.5, "hour"), (30, "day"), (200, "day week"), (900, "day week month")],
)
def test_periods_follow_the_local_calendar_across_a_change_of_clocks(start, days, units):
    first = datetime.fromisoformat(start).timestamp()
    last = first + days * DAY
    assert Unit.suiting(first, last) == units.split()

    for unit in Unit.suiting(first, last):
        periods = Periods(first, last, unit)
        assert periods.starts[0] <= first
        assert (periods.index(first), periods.index(last)) == (0, len(periods.starts) - 1)
        if unit is not Unit.HOUR:
            assert {time.localtime(at).tm_hour for at in periods.starts} == {0}
    assert len(periods.starts) <= MOST_PERIODS + 2
