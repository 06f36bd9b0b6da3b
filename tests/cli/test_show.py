import os

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, config, expired, record_beat, warm


def test_gaps_beats_rebuilds_and_collapses_stand_in_place():
    script = warm()
    record_beat(script, script.at + 3500)
    script.prompt(3 * HOUR_S).reply(read=0).compact().prompt().reply().save(config())
    printed = warmline("show").stdout
    in_order = [
        "rebuild: first request",
        "3h gap, past the 1h TTL",
        "1 beat hit, read 100k",
        "expired: 100k lost, $0.95",
        "2h 1m since the last beat",
        "rebuild: compaction",
    ]
    assert sorted(in_order, key=printed.index) == in_order


def test_a_session_is_found_by_prefix_path_or_as_the_latest_to_make_a_request():
    old, new = expired(1, at=1_700_000_000), warm(2, at=1_700_100_000)
    os.utime(new.save(config()), (1_700_200_000,) * 2)
    path = old.save(config())
    for args, script in ([old.session[:4]], old), ([path], old), ([], new):
        assert warmline_json("show", *args)["session"] == script.session


def test_only_subagents_with_something_to_see_are_drawn():
    main = warm()
    quiet, broken = warm(1, parent=main), expired(2, parent=main)
    for script in (main, quiet, broken, warm(3)):
        script.save(config())
    printed = warmline("show", main.session).stdout
    assert (broken.agent in printed, quiet.agent in printed) == (True, False)
    assert quiet.agent in warmline("show", main.session, "--all").stdout
    assert warmline_json("show", main.session)["requests"] == 8


def test_a_long_quiet_run_is_thinned():
    script = warm()
    for _ in range(500):
        script.prompt().reply()
    script.save(config())
    assert warmline("show").stdout.count("\n") < 30
    assert warmline("show", "--all").stdout.count("\n") > 500


@pytest.mark.parametrize(
    ("name", "says"),
    [("ab", "2 sessions start with"), ("zz", "No session's id"), ("a/b.jsonl", "does not exist")],
)
def test_a_name_that_fits_no_one_session_is_explained(name, says):
    for seed in (1, 2):
        script = warm(seed)
        script.session = f"ab{seed}"
        script.save(config())
    result = warmline("show", name)
    assert (result.exit_code, says in result.stderr) == (2, True)


def test_with_no_history_it_offers_the_demo():
    assert "--demo" in warmline("show").stderr
    assert "tool mcp__db__query added" in warmline("show", "--demo").stdout
