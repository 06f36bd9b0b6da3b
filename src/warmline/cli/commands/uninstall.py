import click


@click.command("uninstall")
@click.option(
    "--route",
    type=click.Choice(["plugin", "wake", "terminal"]),
    help="Remove only this way of sending beats.",
)
def command(route: str | None) -> None:
    """Stop all beats, and remove what warmline added.

    That is the plugin, the status line and the service. Your settings and savings stay.

    \b
      warmline uninstall
      warmline uninstall --route terminal
    """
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


def _uninstall_everything() -> bool:
    """Stops beats first. The service and status line go even if removing a route fails."""
    from warmline.clients.claude_code.installer import uninstall_routes
    from warmline.clients.claude_code.status_line import remove_status_line
    from warmline.engine.daemon.service import uninstall_service
    from warmline.store.enrolments import enrolment_paths

    enrolments = enrolment_paths()
    for path in enrolments:
        path.unlink(missing_ok=True)
    try:
        had_routes = uninstall_routes(["plugin", "wake", "terminal"])
    finally:
        had_others = [uninstall_service(), remove_status_line()]
    return any([had_routes, *had_others, *enrolments])
