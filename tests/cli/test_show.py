import os
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, config, expired, record_beat, warm
from tests.support.other_clients import pi_rows, save_pi, switch_then_pause
from tests.support.setups import Work
from warmline.clients.registry import open_history


def test_gaps_beats_rebuilds_and_collapses_stand_in_place():
    script = warm()
    record_beat(script, script.at + 3500)
    script.prompt(3 * HOUR_S).reply(read=0).compact().prompt().reply().save(config())
    printed = warmline("show").stdout
    in_order = [
        "first request: writing the cache",
        "3h break, past the 1h lifetime",
        "1 beat hit, read 100k",
        "expired: 100k lost, $0.95",
        "2h 1m since the last beat",
        "compaction: writing the cache",
    ]
    assert sorted(in_order, key=printed.index) == in_order


def test_a_session_is_found_by_prefix_path_or_as_the_latest_to_make_a_request():
    old, new = expired(1, at=1_700_000_000), expired(2, at=1_700_100_000)
    os.utime(new.save(config()), (1_700_200_000,) * 2)
    path = old.save(config())
    for args, script in ([old.session[:4]], old), ([path], old), ([], new):
        assert warmline_json("show", *args)["session"] == script.session


def titled(script, title, command=None, arguments="", rows=("custom-title", "agent-name")):
    """Adds the rows in the order in which client 2.1.358 writes them."""
    for kind, key in zip(rows, ("customTitle", "agentName"), strict=False):
        script.rows.append({"type": kind, key: title, "sessionId": script.session})
    if command:
        text = f"<command-name>/{command}</command-name>\n<command-args>{arguments}</command-args>"
        if command == "clear":
            script.prompt(text=text)
        else:
            script.add("system", subtype="local_command", content=text)
    return script.prompt().reply()


@pytest.mark.parametrize("name", ["Zürich tax", "fix/login", "db"])
@pytest.mark.parametrize("state", ["new", "indexed", "deleted", "named long ago"])
def test_a_session_is_found_by_its_name_and_the_latest_wins(name, state):
    old, new, other = titled(warm(1, at=1_700_000_000), name), warm(2), warm(3, at=1_799_000_000)
    titled(new, name, "rename", name).prompt(text="x" * 70_000 * (state == "named long ago"))
    other.session = "db" + other.session[2:]
    scripts = [new] if state == "named long ago" else [old, new, other]
    paths = [script.save(config()) for script in scripts]
    if state in ("indexed", "deleted"):
        warmline("audit")
    for path in paths if state == "deleted" else ():
        path.unlink()
    assert warmline_json("show", name.upper())["session"] == new.session


def test_a_pi_session_is_found_by_its_name():
    rows = pi_rows(switch_then_pause("gpt-5.5", "gpt-5.4"))
    save_pi([*rows, *({"type": "session_info", "name": name} for name in ("draft", "tax"))])
    assert warmline_json("show", "tax")["session"] == "one"
    assert warmline("show", "draft").exit_code == 2


@pytest.mark.parametrize(
    "made",
    [
        {"title": "secret-plan", "command": "rename"},
        {"title": "secret-plan", "command": "clear"},
        {"title": "the secret prompt (Branch 2)", "command": "branch"},
        {"title": "Secret from Claude Desktop", "rows": ["custom-title"]},
        {"title": "secret-plan", "rows": ["ai-title", "agent-name"]},
    ],
)
def test_a_title_that_was_made_of_the_conversation_is_not_kept(made, scratch_home):
    script = titled(titled(warm(), "mine", "rename", "mine"), **made)
    titled(script, **{**made, "command": None}).save(config())  # the client repeats its title
    with open_history() as history:
        assert history.names == {script.session: "mine"}
    assert b"ecret" not in next(scratch_home.rglob("index.db")).read_bytes()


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


def test_with_no_name_it_picks_the_latest_session_that_has_something_to_show():
    eventful = Work(0, at=time.time() - 9000).turn().turn(read=0)
    eventful.save(config())
    Work(1).turn().turn().save(config())
    assert warmline_json("show")["session"] == eventful.session
