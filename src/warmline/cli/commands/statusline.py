import time

import click

from warmline.cli.options import json_option


@click.command("statusline")
@click.option("--after", default="", metavar="COMMAND", help="Print this status line first.")
@click.option("--install", is_flag=True, help="Add it to Claude Code, after any line of your own.")
@click.option("--uninstall", is_flag=True, help="Take it out, and leave your own line as it was.")
@json_option
def command(after: str, install: bool, uninstall: bool, as_json: bool) -> None:
    """Print the cache's state for a status line.

    It says warm or cold, the time left, what a cold return costs extra, beats and the last miss.
    It reads Claude Code's status line input; with none, it shows the latest session.

    \b
      warmline statusline --install
      warmline statusline --after ~/.claude/my-line.sh
      warmline statusline --json
    """
    from warmline.cli import statusline

    if bool(after) + install + uninstall + as_json > 1:
        raise click.UsageError("Give only one of --after, --install, --uninstall and --json.")
    if install or uninstall:
        _edit_settings(install)
    elif as_json:
        from warmline.views.json import show_json

        try:
            cache = statusline.current_cache_state(statusline.read_input(), time.time())
        except (ValueError, TypeError, AttributeError) as error:
            raise click.UsageError(f"This is not a status line's input: {error}.") from None
        show_json(vars(cache))
    else:
        statusline.print_line(after)


def _edit_settings(install: bool) -> None:
    from warmline.clients.claude_code import status_line
    from warmline.views.terminal import plain, show

    path = status_line.client_settings_path()
    if install:
        theirs = status_line.add_status_line()
        show(
            plain(f"Added the status line to {path}{', after your own' if theirs else ''}."),
            "`warmline statusline --uninstall` takes it out.",
        )
    elif status_line.remove_status_line():
        show(plain(f"Took warmline out of the status line in {path}."))
    else:
        show(plain(f"`warmline statusline --install` has added nothing to {path}."))
