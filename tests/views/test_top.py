import asyncio
import os
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod
from warmline.analysis.log import read_dashboard
from warmline.cli.commands.holds import place_order
from warmline.errors import WarmlineError
from warmline.store.settings import settings_path
from warmline.views import top as app
from warmline.views.dashboard import frame, keys

PATIENCE_S = 60


def session(name, project="/code/shop", **usage):
    mod = Mod(name, project)
    mod.request(calls_tool=True, **usage)
    return mod


def drawn(now=None, selected=0, width=80, height=24, later_s=0):
    now = now or time.time()
    return [
        line.plain
        for line in frame(read_dashboard(now), selected, now + later_s, width, height).lines
    ]


def reasons():
    return {t["session"]: t["decision"]["reason"] for t in warmline_json("status")["threads"]}


@pytest.fixture
def drive(monkeypatch):
    """Runs the app. A step is keys to press, a call to make, or (text,) to wait for on screen."""
    monkeypatch.setattr(app, "RELOAD_EVERY_S", 0.05)

    async def run(steps, order):
        top = app.Top(read_dashboard(time.time()), order)
        async with top.run_test(size=(100, 24)) as pilot:
            for step in steps:
                if callable(step):
                    step()
                elif isinstance(step, str):
                    await pilot.press(*step.split())
                else:
                    await until_shown(top, pilot, *step)

    async def until_shown(top, pilot, text):
        give_up_at = time.monotonic() + PATIENCE_S
        while text not in top.export_screenshot(simplify=True).replace("&#160;", " "):
            assert time.monotonic() < give_up_at, f"{text!r} never appeared"
            await pilot.pause(0.05)

    return lambda *steps, order=place_order: asyncio.run(run(steps, order))


def test_a_row_counts_down_between_looks():
    now = session("5e551011").now
    assert drawn(now)[4].split()[:6] == ["›", "shop", "5e551011", "150k", "━" * 10, "5:00"]
    assert "━━━━━·····   2:30" in drawn(now, later_s=150)[4]
    assert "cold" in drawn(now, later_s=301)[4]


def test_it_shows_the_decision_today_s_money_and_what_happened():
    mod = Mod(now=time.mktime((*time.localtime(time.time() + 86_400)[:3], 12, 0, 0, 0, 0, -1)))
    mod.request(calls_tool=True)
    mod.beat()
    mod.now += 200
    mod.request(read=150_000, written=10, calls_tool=True)
    shown = "\n".join(drawn(mod.now))

    assert "net $0.69 · saved $0.72 · spent $0.03 of $25.00 · 1 beat" in shown
    assert "a cold return costs $0.72 extra" in shown
    assert shown.index("back after") < shown.index("beat hit")


@pytest.mark.parametrize("width", [1, 30, 44, 60, 80, 100, 160])
@pytest.mark.parametrize("height", [1, 6, 12, 24])
def test_a_frame_fits_any_terminal_and_keeps_the_selection_in_view(width, height):
    for number in range(12):
        now = session(f"{number:08}", "/code/" + "世界" * number).now
    lines = frame(read_dashboard(now), 11, now, width, height).lines

    assert len(lines) <= height
    assert max(line.cell_len for line in lines) <= width
    if width >= 30 and height >= 6:
        assert sum(line.plain.startswith("›") for line in lines) == 1
        assert keys(width).cell_len <= width


def test_a_long_project_name_gives_way_to_the_session_s_id():
    session("5e551011", "/code/" + "long" * 20)
    assert "… 5e551011" in drawn()[4]


def test_names_stay_text():
    session("5e551011", "/code/[red]x\x1b[2J", written=150_000, model="\x1b]0;x\x07")
    shown = "".join(drawn())
    assert "[red]x" in shown
    assert "\x1b" not in shown


def test_with_nothing_live_it_says_what_to_do(drive):
    drive(("warmline install",), "down h p end", ("No open sessions",))
    assert warmline_json("status")["controls"] == []


def test_keys_pause_and_resume_the_selected_session(drive):
    session("aaaa"), session("bbbb")
    drive("down p", ("Paused session bbbb",))
    assert reasons() == {"aaaa": "worth_it", "bbbb": "paused"}
    drive("P", ("Paused every session",))
    assert set(reasons().values()) == {"paused"}
    drive("r", ("Resumed session aaaa",))
    assert reasons() == {"aaaa": "worth_it", "bbbb": "paused"}


def test_a_hold_asks_how_long_and_says_what_it_will_cost(drive):
    session("aaaa")
    drive(
        "h",
        "p q enter",
        ("Write a time",),
        "escape h",
        "9 0 m enter",
        ("A cold return costs $0.72 extra.",),
    )
    [order] = read_dashboard(time.time()).status.controls
    assert (order.target.name, order.mode) == ("aaaa", "hold")
    assert order.until - time.time() == pytest.approx(5400, abs=4 * PATIENCE_S)


def test_the_selection_stays_on_its_thread_when_another_appears(drive):
    session("bbbb")
    drive(lambda: session("aaaa"), ("aaaa",), "p", ("Paused session",))
    assert reasons() == {"aaaa": "worth_it", "bbbb": "paused"}


def test_problems_are_shown_and_it_keeps_running(drive):
    def refuse(*order):
        raise WarmlineError("The disk is full.")

    session("aaaa")
    drive(
        "p",
        ("The disk is full.",),
        lambda: settings_path().write_text("max_beats = 'many'"),
        ("max_beats",),
        order=refuse,
    )


def test_without_a_terminal_it_prints_the_status_once():
    session("aaaa")
    assert "shop aaaa" in warmline("top").stdout
    assert warmline_json("top")["threads"][0]["session"] == "aaaa"


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not on PATH")
@pytest.mark.parametrize("no_color", [False, True])
def test_it_runs_in_a_real_terminal(no_color):
    def tmux(*words):
        server = ["tmux", "-u", "-f", os.devnull, "-L", f"warmline-test-{os.getpid()}-{no_color}"]
        return subprocess.run([*server, *words], capture_output=True, text=True).stdout

    def screen_with(text):
        give_up_at = time.monotonic() + PATIENCE_S
        while text not in (screen := tmux("capture-pane", "-p", "-e")):
            assert time.monotonic() < give_up_at, screen
            time.sleep(0.1)
        return screen

    session("aaaa", written=150_000, ttl="1h")
    colours = "NO_COLOR=1" if no_color else "-u NO_COLOR"
    script = f'env {colours} "$0" -m warmline top; echo "exit $?"; read line'
    tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script, sys.executable)
    try:
        assert ("\x1b[32m" in screen_with("worth it")) is not no_color
        tmux("send-keys", "p")
        screen_with("Paused session aaaa")
        tmux("send-keys", "q")
        screen_with("exit 0")
    finally:
        tmux("kill-server")
