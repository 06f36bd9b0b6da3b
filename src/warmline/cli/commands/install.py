"""`install`, `uninstall`, `statusline` and `completion`: adding warmline to a machine."""

import sys
import time

import click

from warmline.cli.options import json_option, require_posix
from warmline.errors import WarmlineError


@click.command("install")
@click.option(
    "--keep-full-context/--let-compact",
    default=None,
    help="Keep idle sessions of 200k+ tokens whole, or let Claude Code compact them (default).",
)
@click.option(
    "--route",
    type=click.Choice(["plugin", "wake", "terminal"]),
    default="plugin",
    help="How beats are sent. Where the plugin cannot run, wake (a hook) and terminal (tmux) send "
    "them as small turns that you see.",
)
@click.option(
    "--ttl",
    type=click.Choice(["auto", "default"]),
    help="Let warmline pick each new session's cache lifetime, or leave that to Claude Code.",
)
@click.option("-y", "--yes", is_flag=True, help="Install without asking.")
def install_command(keep_full_context: bool | None, route: str, ttl: str | None, yes: bool) -> None:
    """Start keeping Claude Code's sessions warm.

    It first shows what that costs, and what it would have saved you. Run it again after you move
    warmline: it repairs the plugin, the status line and the service.

    \b
      warmline install
      warmline install --yes --keep-full-context
      warmline install --ttl auto
      warmline install --route wake
    """
    from warmline.cli import setup
    from warmline.clients.claude_code.installer import install_hook_route, install_plugin
    from warmline.clients.claude_code.plugin_files import is_private_python, setup_launch_path
    from warmline.store.settings import load_settings, settings_path
    from warmline.views import install as view
    from warmline.views.terminal import labelled, plain, show

    if ttl == "auto" and route != "plugin":
        raise click.UsageError("Only the plugin can pick a cache lifetime. Leave out --route.")
    if route != "plugin":
        require_posix(f"`--route {route}`")
    asks = sys.stdin.isatty() and not yes
    route = _usable_route(route, asks)
    settings = load_settings()
    show(view.INTRODUCTION[route], "", labelled(*view.terms(settings.limits)))
    if route == "plugin" and setup_launch_path().exists() and not is_private_python():
        show("", view.REPLACES_SETUP)
    given = {"keep_full_context": keep_full_context, "ttl": ttl == "auto" if ttl else None}
    answers = {key: answer for key, answer in given.items() if answer is not None}
    for question in setup.questions_for(route, settings):
        if question.key in answers:
            continue
        if lines := question.lines if asks else question.unasked_lines:
            show("", *lines)
        if asks:
            is_needed = question.key == "install"
            answers[question.key] = click.confirm(question.text, question.default, abort=is_needed)

    setup.save_answers(answers)
    if route == "plugin":
        install_plugin()
    else:
        install_hook_route(route)
    repairs = setup.repair_launchers()
    setup.seed_forecast()
    show("", *map(plain, repairs), view.INSTALLED[route])
    click.echo(f"Settings: {settings_path()}")
    _warn_of_passing_place()


def _warn_of_passing_place() -> None:
    from warmline.clients.claude_code.installer import passing_place
    from warmline.clients.claude_code.plugin_files import is_private_python
    from warmline.views.install import passing_place_warning
    from warmline.views.terminal import plain, show

    if not is_private_python() and (place := passing_place(sys.executable)):
        show(plain(f"Warning: {passing_place_warning(sys.prefix, place)}"), stderr=True)


def _usable_route(route: str, asks: bool) -> str:
    from warmline.clients.claude_code import installer
    from warmline.clients.claude_code.program import client_version

    if route == "wake" and not installer.can_wake():
        raise WarmlineError("This Claude Code cannot be woken by a hook. Run `claude update`.")
    try:
        if route == "plugin":
            installer.require_current_client(client_version())
    except installer.OldClientError as error:
        if not installer.can_wake():
            raise
        other = f"{error} Or beats can be small, visible turns: `warmline install --route wake`."
        if not asks:
            raise WarmlineError(other) from None
        click.confirm(f"{other}\nUse those now?", abort=True)
        return "wake"
    return route


@click.command("uninstall")
@click.option(
    "--route",
    type=click.Choice(["plugin", "wake", "terminal"]),
    help="Remove only this way of sending beats.",
)
def uninstall_command(route: str | None) -> None:
    """Stop all beats, and remove what warmline added.

    That is the plugin, the status line and the service. Your settings and savings stay.

    \b
      warmline uninstall
      warmline uninstall --route terminal
    """
    from warmline.clients.claude_code.doctor.edits import own_fixes
    from warmline.clients.claude_code.installer import uninstall_routes
    from warmline.store.paths import home

    if uninstall_routes([route]) if route else _uninstall_everything():
        stopped = f"{route.capitalize()} beats" if route else "Beats"
        click.echo(f"Uninstalled. {stopped} have stopped, in open sessions too.")
        click.echo(f"Your settings and savings stay in {home()}.")
    elif route:
        click.echo(f"`--route {route}` is not installed here.")
    else:
        click.echo("warmline is not installed here.")
    if not route and own_fixes():
        click.echo("Doctor's fixes stay in Claude Code's settings until `warmline doctor --undo`.")


def _uninstall_everything() -> bool:
    """Stops beats first. The service and status line go even if removing a route fails."""
    from warmline.clients.claude_code.installer import uninstall_routes
    from warmline.clients.claude_code.status_line import remove_status_line
    from warmline.engine.service import uninstall_service
    from warmline.store.enrolments import enrolment_paths

    enrolments = enrolment_paths()
    for path in enrolments:
        path.unlink(missing_ok=True)
    try:
        had_routes = uninstall_routes(["plugin", "wake", "terminal"])
    finally:
        had_others = [uninstall_service(), remove_status_line()]
    return any([had_routes, *had_others, *enrolments])


@click.command("statusline")
@click.option("--after", default="", metavar="COMMAND", help="Print this status line first.")
@click.option("--install", is_flag=True, help="Add it to Claude Code, after any line of your own.")
@click.option("--uninstall", is_flag=True, help="Take it out, and leave your own line as it was.")
@json_option
def statusline_command(after: str, install: bool, uninstall: bool, as_json: bool) -> None:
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
        from warmline.views.json import iso_time, show_json

        try:
            cache = statusline.current_cache_state(statusline.read_input(), time.time())
        except (ValueError, TypeError, AttributeError) as error:
            raise click.UsageError(f"This is not a status line's input: {error}.") from None
        next_at, collapse = cache.next_beat_at, cache.collapse
        collapse = collapse and collapse | {"time": iso_time(collapse["time"])}
        show_json(
            vars(cache) | {"next_beat_at": next_at and iso_time(next_at), "collapse": collapse}
        )
    else:
        statusline.print_line(after)


def _edit_settings(install: bool) -> None:
    from warmline.clients.claude_code import status_line
    from warmline.clients.claude_code.settings import user_settings_path
    from warmline.views.terminal import plain, show

    path = user_settings_path()
    if install:
        require_posix("`warmline statusline --install`")
        theirs = status_line.add_status_line()
        show(
            plain(f"Added the status line to {path}{', after your own' if theirs else ''}."),
            "`warmline statusline --uninstall` takes it out.",
        )
    elif status_line.remove_status_line():
        show(plain(f"Took warmline out of the status line in {path}."))
    else:
        show(plain(f"`warmline statusline --install` has added nothing to {path}."))


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(ctx: click.Context, shell: str) -> None:
    """Print the script for Tab completion in your shell.

    It completes commands, options, session ids and settings. Save it once, as below, and open a
    new shell. Bash must be 4.4 or later, and zsh must have run compinit.

    \b
      warmline completion bash >> ~/.bashrc
      warmline completion zsh >> ~/.zshrc
      warmline completion fish > ~/.config/fish/completions/warmline.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(ctx.find_root().command, {}, "warmline", "_WARMLINE_COMPLETE").source()
    click.echo(f"\n{script}")  # the file that it is appended to may not end its last line
