import json

import click
from click.testing import CliRunner

from warmline.cli.main import cli


def warmline(*args, **options):
    """Run the command line in this process. A traceback fails the test."""
    return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False, **options)


def warmline_json(*args):
    result = warmline(*args, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_float=_no_epoch_time)


def _no_epoch_time(text):
    assert not 1.6e9 < float(text) < 2.2e9, f"{text} is a time: give its field the type Time"
    return float(text)


def parse(words, command=cli):
    """Check the names of a command line's subcommands and options. No file need exist."""
    if isinstance(command, click.Group) and words and not words[0].startswith("-"):
        subcommand = command.get_command(click.Context(command), words[0])
        assert subcommand, words
        return parse(words[1:], subcommand)
    context = click.Context(command, **command.context_settings)
    return command.make_parser(context).parse_args(words)
