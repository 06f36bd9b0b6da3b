"""Formats `--help`: commands are grouped by purpose, and examples get their own section."""

from functools import partial
from inspect import cleandoc

import click

SECTIONS = {
    "See what cache misses cost, and why": (
        "summary",
        "audit",
        "show",
        "report",
        "backtest",
        "doctor",
    ),
    "Keep sessions warm": (
        "install",
        "status",
        "top",
        "log",
        "hold",
        "pause",
        "resume",
        "uninstall",
    ),
    "Keep them warm without the plugin": (
        "proxy",
        "watch",
        "service",
        "run",
        "beat",
        "unenrol",
        "channel",
        "probe",
    ),
}
LAST_SECTION = "Set up and connect"
EXAMPLES_MARK = "\n\n\b\n  warmline"


def set_examples_apart(command: click.Command) -> None:
    """Move the examples that end a docstring below the options, where they are last on screen."""
    text, mark, rest = cleandoc(command.help or "").rpartition(EXAMPLES_MARK)
    if mark and "\n\n" not in rest:
        command.help = text
        # Click has no hook for a section after the options but the epilog, which it indents.
        command.format_epilog = partial(_write_examples, f"warmline{rest}")  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            set_examples_apart(subcommand)


def write_commands(commands: dict[str, click.Command], formatter: click.HelpFormatter) -> None:
    visible = {name: command for name, command in commands.items() if not command.hidden}
    placed = {name for names in SECTIONS.values() for name in names}
    sections = {**SECTIONS, LAST_SECTION: tuple(name for name in visible if name not in placed)}
    name_cells = max(map(len, visible))
    for title, names in sections.items():
        rows = [
            (name.ljust(name_cells), visible[name].get_short_help_str(limit=200))
            for name in names
            if name in visible
        ]
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def _write_examples(examples: str, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    with formatter.section("Examples"):
        formatter.write(f"  {examples}\n")
