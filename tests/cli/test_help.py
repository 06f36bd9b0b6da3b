"""What holds for every command: its help, NO_COLOR, and narrow terminals."""

import re
import shlex

import click
import pytest
from rich.cells import cell_len

from tests.support.command import warmline
from tests.support.mod import Mod
from warmline.cli.main import SECTIONS, cli

SCREENS = [
    *(f"{name} --demo" for name in ("summary", "audit", "backtest", "show")),
    "audit --demo --by project",
    "doctor --demo",
    "status",
    "log",
    "config",
]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]|10)[0-8](?:;\d+)*m")


def visible(group=cli, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not command.hidden:
            yield " ".join((*path, name))
            if isinstance(command, click.Group):
                yield from visible(command, (*path, name))


def parse(command, words):
    """As far as the names of options and subcommands, so that no file need exist."""
    if isinstance(command, click.Group) and words and not words[0].startswith("-"):
        subcommand = command.get_command(click.Context(command), words[0])
        assert subcommand, words
        return parse(subcommand, words[1:])
    context = click.Context(command, **command.context_settings)
    return command.make_parser(context).parse_args(words)


@pytest.mark.parametrize("name", ["", *visible()])
def test_help_ends_with_examples_that_the_command_accepts(name):
    _, _, section = warmline(*name.split(), "--help").stdout.partition("\nExamples:\n")
    examples = re.findall(r"^  warmline\b([^|>#&\n]*)", section, re.MULTILINE)
    assert examples
    for example in examples:
        parse(cli, shlex.split(example))


def test_the_top_help_lists_each_command_once_and_uncut():
    shown = warmline("--help").stdout
    listed = re.findall(r"^  (\w[\w-]*)  +[A-Z]", shown, re.MULTILINE)
    assert sorted(listed) == [name for name in visible() if " " not in name]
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
