"""What holds for every command: its help, NO_COLOR, and narrow terminals."""

import re
import shlex

import pytest
from rich.cells import cell_len

from scripts.generate_docs import commands
from tests.support.command import parse, warmline
from tests.support.mod import Mod
from warmline.cli.main import SECTIONS

SCREENS = [
    *(f"{name} --demo" for name in ("summary", "audit", "backtest", "show")),
    "audit --demo --by project",
    "doctor --demo",
    "status",
    "log",
    "config",
]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]|10)[0-8](?:;\d+)*m")
NAMES = [name for name, _ in commands()]


@pytest.mark.parametrize("name", ["", *NAMES])
def test_help_ends_with_examples_that_the_command_accepts(name):
    _, _, section = warmline(*name.split(), "--help").stdout.partition("\nExamples:\n")
    examples = re.findall(r"^  warmline\b([^|>#&\n]*)", section, re.MULTILINE)
    assert examples
    for example in examples:
        parse(shlex.split(example))


def test_the_top_help_lists_each_command_once_and_uncut():
    shown = warmline("--help").stdout
    listed = re.findall(r"^  (\w[\w-]*)  +[A-Z]", shown, re.MULTILINE)
    assert sorted(listed) == [name for name in NAMES if " " not in name]
    assert listed[:2] == list(next(iter(SECTIONS.values()))[:2])
    assert "..." not in shown.partition("\n")[2]


@pytest.fixture
def live_session():
    mod = Mod(project="/code/a-project-with-a-long-name")
    mod.request(calls_tool=True)
    mod.beat()


@pytest.mark.usefixtures("live_session")
@pytest.mark.parametrize("screen", ["summary --demo", "show --demo", "status"])
def test_no_color_takes_the_colours_away(screen):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color"}
    assert COLOUR.search(warmline(*screen.split(), env=terminal | {"NO_COLOR": None}).stdout)
    assert not COLOUR.search(warmline(*screen.split(), env=terminal | {"NO_COLOR": "1"}).stdout)


@pytest.mark.usefixtures("live_session")
@pytest.mark.parametrize("width", [40, 60, 80, 160])
@pytest.mark.parametrize("screen", SCREENS)
def test_a_screen_fits_its_terminal_with_nothing_cut(screen, width):
    shown = warmline(*screen.split(), env={"COLUMNS": str(width)}).stdout
    assert max(map(cell_len, shown.splitlines())) <= width
    assert "…" not in shown
    assert " \n" not in shown
