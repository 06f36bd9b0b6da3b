"""The `warmline` command: finds the subcommands, and turns problems into messages."""

import pkgutil
import sqlite3
import sys
from importlib import import_module
from typing import Any

import click

from warmline import __version__
from warmline.cli import commands
from warmline.cli.help import set_examples_apart, write_commands
from warmline.cli.options import with_times_joined
from warmline.errors import WarmlineError


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(commands.__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = cmd_name.replace("-", "_")
        command: click.Command = import_module(f"{commands.__name__}.{module}").command
        set_examples_apart(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        write_commands({name: each for name, each in found.items() if each}, formatter)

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
    if ctx.invoked_subcommand is None:
        ctx.invoke(import_module(f"{commands.__name__}.summary").command, as_json=as_json)


set_examples_apart(cli)
