import sys

import click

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
def command(keep_full_context: bool | None, route: str, ttl: str | None, yes: bool) -> None:
    """Start keeping Claude Code's sessions warm.

    It first shows what that costs, and what it would have saved you. Run it again after you move
    warmline: it repairs the plugin, the status line and the service.

    \b
      warmline install
      warmline install --yes --keep-full-context
      warmline install --ttl auto
      warmline install --route wake
    """
    from warmline.cli import installation
    from warmline.clients.claude_code.installer import install_hook_route, install_plugin
    from warmline.clients.claude_code.plugin_files import is_private_python, setup_launch_path
    from warmline.store.settings import load_settings, settings_path
    from warmline.views import install as view
    from warmline.views.terminal import labelled, plain, show

    if ttl == "auto" and route != "plugin":
        raise click.UsageError("Only the plugin can pick a cache lifetime. Leave out --route.")
    asks = sys.stdin.isatty() and not yes
    route = _usable_route(route, asks)
    settings = load_settings()
    show(view.INTRODUCTION[route], "", labelled(*view.terms(settings.limits)))
    if route == "plugin" and setup_launch_path().exists() and not is_private_python():
        show("", view.REPLACES_SETUP)
    given = {"keep_full_context": keep_full_context, "ttl": ttl == "auto" if ttl else None}
    answers = {key: answer for key, answer in given.items() if answer is not None}
    for question in installation.questions_for(route, settings):
        if question.key in answers:
            continue
        if lines := question.lines if asks else question.unasked_lines:
            show("", *lines)
        if asks:
            is_needed = question.key == "install"
            answers[question.key] = click.confirm(question.text, question.default, abort=is_needed)

    installation.save_answers(answers)
    if route == "plugin":
        install_plugin()
    else:
        install_hook_route(route)
    repairs = installation.repair_launchers()
    installation.seed_forecast()
    show("", *map(plain, repairs), view.INSTALLED[route])
    click.echo(f"Settings: {settings_path()}")
    _warn_of_passing_place()


def _warn_of_passing_place() -> None:
    from warmline.clients.claude_code.launchers import passing_place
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
