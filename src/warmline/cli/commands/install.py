import sys

import click


@click.command("install")
@click.option(
    "--keep-full-context/--let-compact",
    default=None,
    help="Keep 200k+ sessions warm in full, or let Claude Code compact them when idle (default).",
)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing.")
def command(keep_full_context: bool | None, yes: bool) -> None:
    """Add the plugin that keeps sessions warm. Safe to repeat.

    \b
      warmline install
      warmline install --yes --keep-full-context
    """
    from warmline.routes.installer import install_plugin, require_current_client
    from warmline.store.settings import load_settings, settings_path
    from warmline.store.settings_editor import create_settings, set_setting
    from warmline.views.install import FULL_CONTEXT_OFFER, render_terms
    from warmline.views.terminal import show

    require_current_client()
    settings = load_settings()
    show(render_terms(settings.limits))
    is_undecided = keep_full_context is None and "keep_full_context" not in settings.written
    if sys.stdin.isatty() and not yes:
        click.confirm("Install?", default=True, abort=True)
        if is_undecided:
            show("", f"{FULL_CONTEXT_OFFER}.")
            keep_full_context = click.confirm("Keep their full context warm instead?")
    elif is_undecided:
        show(f"{FULL_CONTEXT_OFFER}: `warmline install --keep-full-context` keeps them whole.", "")

    create_settings()
    if keep_full_context is not None:
        set_setting("keep_full_context", str(keep_full_context).lower())
    install_plugin()
    show("Installed. Sessions started from now on are kept warm; `warmline status` shows them.")
    click.echo(f"Settings: {settings_path()}")
