"""Sessions go by the names that the user gave them."""

import json
import os
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.mod import Mod
from warmline.analysis.log import read_dashboard
from warmline.clients.claude_code.open_sessions import entry_path
from warmline.views.dashboard import frame


def register(session, name, source="user", pid=None):
    pid = pid or os.getpid()
    path = entry_path(config(), pid)
    path.parent.mkdir(exist_ok=True)
    entry = {"pid": pid, "sessionId": session, "name": name, "nameSource": source}
    path.write_text(json.dumps(entry))
    return path


def said(*args):
    return " ".join(warmline(*args).output.split())


@pytest.fixture(autouse=True)
def mods():
    mods = [Mod("aa11"), Mod("bb22")]
    for mod in mods:
        mod.request(calls_tool=True)
    return mods


@pytest.mark.parametrize("command", ["status", "log", "hold 1h", "pause", "resume"])
def test_a_name_is_shown_and_is_a_target_with_no_quotes(command):
    register("aa11", "Login fix")
    shown = said(*command.split(), "login", "fix")
    assert "Login fix" in shown
    assert not {"aa11", "bb22"} & set(shown.replace(":", " ").split())


def test_top_shows_a_name_as_text_and_no_name_that_the_client_made_up():
    register("aa11", "[red]x\x1b[2J")
    register("bb22", "shop-9f", "derived", os.getppid())
    shown = "".join(line.plain for line in frame(read_dashboard(time.time()), 0, 0, 80, 24).lines)
    assert ('shop "[red]x' in shown, "shop bb22" in shown, "\x1b" in shown) == (True, True, False)


def test_the_log_keeps_the_name_of_a_closed_session(mods):
    entry = register("aa11", "fix")
    mods[0].sync({"kind": "halt", "thread": "main", "reason": "closed"})
    entry.unlink()
    assert 'shop "fix"' in said("log", "fix")

    register("bb22", "fix")
    assert [thread["session"] for thread in warmline_json("status", "fix")["threads"]] == ["bb22"]


def test_a_name_that_two_share_is_refused_with_the_choices():
    register("aa11", "fix")
    register("bb22", "fix", pid=os.getppid())
    assert "Give one's id: aa11, bb22" in said("pause", "fix")

    register("bb22", "shop", pid=os.getppid())
    assert "could be any of /code/shop, bb22" in said("pause", "shop")
    assert "Paused session shop" in said("pause", "--session", "shop")


def test_the_start_of_a_name_is_enough_if_only_one_session_has_it():
    register("aa11", "ticket-43 refactor the payment gateway retries")
    register("bb22", "ticket-44", pid=os.getppid())
    assert "could be any of" in said("pause", "ticket-4")

    warmline("pause", "Ticket-43")

    [thread] = warmline_json("status", "ticket-43")["threads"]
    assert (thread["session"], thread["decision"]["reason"]) == ("aa11", "paused")


def test_top_keeps_the_start_of_a_long_name():
    Mod("cc33", "/code/a-folder-with-a-very-long-name").request()
    register("cc33", "ticket-43 refactor the payment gateway retries")
    lines = frame(read_dashboard(time.time()), 0, 0, 80, 24).lines
    assert '"ticket-43 ref' in lines[4].plain
