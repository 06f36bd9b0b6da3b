"""Draws the pictures under docs/images from made-up data, with the product's own views.

    python -m scripts.draw_pictures

It needs Chromium and ImageMagick on PATH, and reads and writes nothing of the user's.
"""

import io
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rich.console import Console, Group
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.browser import chromium
from tests.support.command import warmline
from tests.support.mod import Mod
from warmline.analysis.log import read_dashboard
from warmline.engine.budget import budget_day
from warmline.store.controls import Control, Mode, Target, TargetKind, save_control
from warmline.store.database import writing
from warmline.views.dashboard import frame, keys

IMAGES = Path(__file__).parent.parent / "docs" / "images"
COLUMNS, MINUTE, HOUR = 100, 60, 3600
COLOURS = "3b3835 f4787a 6fcf97 e9b949 74aef0 c79bf2 62cdd0 ede9e3"
THEME = TerminalTheme(
    (27, 25, 24), (237, 233, 227), [tuple(bytes.fromhex(each)) for each in COLOURS.split()]
)
WINDOW = """<!doctype html><meta charset="utf-8"><style>
body {{ margin: 0; background: #1b1918; color: #ede9e3; }}
pre {{ margin: 0; padding: 20px 24px; font: 14px/1.4 "DejaVu Sans Mono", Menlo, monospace; }}
pre + pre {{ border-top: 1px solid #3b3835; }}
</style>{}"""


def as_html(content, columns=COLUMNS):
    console = Console(file=io.StringIO(), width=columns, record=True, force_terminal=True)
    console.print(content)
    return console.export_html(theme=THEME, inline_styles=True, code_format="<pre>{code}</pre>")


def prompt(command):
    return Text.assemble(("$ ", "dim"), (command, "bold"))


def idle(mod, until, tokens):
    """Every beat that the policy orders before then is sent, and hits."""
    while (beat := mod.next_beat()) and beat.at < until:
        mod.beat(read=tokens)
    mod.now = until


def working_day(now):
    """Four sessions, which report to the plugin's route as the mod would."""
    docs = Mod("4572ed87", "/demo/docs", now - 5 * HOUR)
    docs.request(written=41_000)

    billing = Mod("f2e95251", "/demo/billing", now - 200 * MINUTE)
    billing.request(written=164_000, ttl="1h", calls_tool=True)
    idle(billing, now - 96 * MINUTE, 164_000)
    billing.request(read=164_000, written=18_000, ttl="1h", calls_tool=True)
    idle(billing, now, 182_000)

    shop = Mod("41a801a8", "/demo/shop", now - 150 * MINUTE)
    with writing() as db:
        save_control(db, Control(Target(TargetKind.SESSION, "41a801a8"), Mode.HOLD, now + 2 * HOUR))
    shop.request(written=311_000, ttl="1h")
    idle(shop, now, 311_000)

    search = Mod("ee60a8ce", "/demo/search", now - 19 * MINUTE)
    search.request(written=128_000, calls_tool=True)
    idle(search, now - 7 * MINUTE, 128_000)
    search.request(read=128_000, written=9000, calls_tool=True)
    idle(search, now - 50, 137_000)
    search.request(thread="a91c07d2", written=52_000, calls_tool=True)


def terminal_page():
    # A thread is live only if its process, which is this one, started before its last request.
    now = budget_day(time.time())[0] + 38.4 * HOUR
    summary = warmline("summary", "--demo", env={"COLUMNS": str(COLUMNS), "FORCE_COLOR": "1"})
    working_day(now)
    top = frame(read_dashboard(now), 0, now, COLUMNS, 18).lines
    screens = (
        Group(prompt("warmline summary --demo"), Text.from_ansi(summary.stdout.rstrip())),
        Group(prompt("warmline top"), *top, "", keys(COLUMNS)),
    )
    return WINDOW.format("".join(map(as_html, screens)))


def save(name, png):
    """A palette makes it a third of the size."""
    palette = ["+dither", "-colors", "128", "-strip"]
    subprocess.run(["convert", "png:-", *palette, f"png8:{IMAGES / name}"], input=png, check=True)


def main():
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        os.environ.update(WARMLINE_HOME=scratch, CLAUDE_CONFIG_DIR=scratch)
        page = Path(scratch, "page.html")
        warmline("report", "--demo", "--output", page)
        save("report.png", browser.open(page, 1200).picture(most_height=900))
        page.write_text(terminal_page(), encoding="utf-8")
        save("warmline.png", browser.open(page, 892).picture(scale=1.5))


if __name__ == "__main__":
    main()
