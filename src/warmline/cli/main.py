"""The `warmline` command: finds the subcommands, lays out help, and words problems as errors."""

import sqlite3
import sys
from functools import partial
from importlib import import_module
from inspect import cleandoc
from typing import Any

import click

from warmline import __version__
from warmline.cli.options import require_posix, with_times_joined
from warmline.errors import WarmlineError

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
# Each module under cli/commands defines its commands as `<name>_command`.
MODULES = {
    "agents": ("run", "beat", "unenrol", "probe"),
    "audit": ("summary", "audit", "show"),
    "backtest": ("backtest",),
    "config": ("config",),
    "doctor": ("doctor",),
    "export": ("export",),
    "holds": ("hold", "pause", "resume"),
    "install": ("install", "uninstall", "statusline", "completion"),
    "is_beat": ("is-beat",),
    "proxy": ("proxy",),
    "report": ("report",),
    "routes": ("watch", "service", "channel"),
    "status": ("status", "top", "log"),
}
POSIX_ONLY = ("watch", "service", "run", "beat", "probe")  # they use signals and process groups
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


def load_command(name: str) -> click.Command:
    home = next(module for module, names in MODULES.items() if name in names)
    module = import_module(f"warmline.cli.commands.{home}")
    command: click.Command = getattr(module, f"{name.replace('-', '_')}_command")
    set_examples_apart(command)
    return command


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Imports only the module of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in MODULES.values() for name in names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_commands({name: load_command(name) for name in self.list_commands(ctx)}, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_times_joined(args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click handles a closed pipe without a message
        except (WarmlineError, OSError, sqlite3.OperationalError) as error:
            if sys.stdout:
                sys.stdout.flush()  # if stdout is the cause, this fails too, and is reported once
            raise BadInput(str(error)) from error
        except UnicodeEncodeError as error:
            near = error.object[: error.end].rpartition("\n")[2][-80:]
            raise BadInput(
                f"{near!a} ends in a byte that is not UTF-8. Rename the file or folder."
            ) from error
        except RuntimeError as error:
            if "home directory" not in str(error):  # pathlib has no error class for this
                raise
            raise BadInput("A home folder was not found. Set HOME, or write ~ in full.") from error


@click.group(
    cls=Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.pass_context
def cli(ctx: click.Context, as_json: bool) -> None:
    """Keep a Claude Code session's prompt cache warm while that pays, and explain each miss.

    A beat is a one-token request that keeps the cache from expiring. None is sent until you
    install. With no command, prints a summary. Every command has its own --help, with examples.

    \b
      warmline summary --demo
      warmline audit --since 7d
      warmline install
    """
    if ctx.invoked_subcommand in POSIX_ONLY:
        require_posix(f"`warmline {ctx.invoked_subcommand}`")
    if ctx.invoked_subcommand is None:
        ctx.invoke(load_command("summary"), as_json=as_json)


set_examples_apart(cli)
