"""Two routes on one session: one of them beats it."""

from itertools import permutations

import pytest

from tests.support.command import warmline
from tests.support.routes import (
    TOKENS,
    ChannelDriver,
    PluginDriver,
    ResumeDriver,
    TerminalDriver,
    WakeDriver,
)
from warmline.routes.hooks import TurnNote, write_turn


@pytest.mark.parametrize(
    ("first", "second"), list(permutations([WakeDriver, ChannelDriver, TerminalDriver], 2))
)
def test_the_route_that_came_first_keeps_the_thread(world, first, second):
    one = first(world)
    other = second(world, one.script)
    warmline("hold", "1h", "--all")
    one.request()
    one.idle(700, beside=[other])
    one.request(read=TOKENS)
    other.idle(400, beside=[one])

    assert len(one.sent) + len(other.sent) == 3
    assert one.thread.owner.route == one.name


def test_the_plugin_takes_a_thread_from_any_other_route(world):
    terminal = TerminalDriver(world)
    plugin = PluginDriver(world, terminal.session)
    terminal.request()
    plugin.request()
    terminal.idle(270)
    plugin.idle(30)
    terminal.idle(200)

    assert (len(plugin.sent), terminal.sent) == (1, [])


def test_a_headless_session_passes_from_the_plugin_when_its_run_ends(world):
    resume = ResumeDriver(world)
    plugin = PluginDriver(world, resume.session)
    resume.request()
    plugin.request()
    plugin.close()
    resume.idle(400)

    assert (len(resume.sent), plugin.sent) == (1, [])


def test_a_route_with_no_way_in_yields_to_one_that_has(world):
    terminal = TerminalDriver(world)
    write_turn(terminal.session, TurnNote())
    terminal.request()
    wake = WakeDriver(world, terminal.script)
    terminal.idle(400, beside=[wake])

    assert (len(wake.sent), terminal.sent) == (1, [])


def test_an_owner_that_has_stopped_reporting_loses_the_thread(world):
    wake = WakeDriver(world)
    terminal = TerminalDriver(world, wake.script)
    wake.request()
    terminal.idle(100)
    terminal.request(read=TOKENS)
    terminal.idle(400)

    assert len(terminal.sent) == 1
