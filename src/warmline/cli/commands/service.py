import click


@click.group("service")
def command() -> None:
    """Run `warmline watch` at login, under systemd or launchd.

    \b
      warmline service install
      warmline service uninstall
    """


@command.command("install")
@click.option(
    "--linger", is_flag=True, help="Under systemd, also run while you are logged out, from boot."
)
def install(linger: bool) -> None:
    """Write the unit or agent, and start it. Safe to repeat.

    \b
      warmline service install
      warmline service install --linger
    """
    from warmline.engine.daemon import service

    if linger:  # this comes first, because it starts the user's systemd if no login has
        service.start_lingering()
    service.install_service()
    click.echo(f"`warmline watch` now runs at login: {service.service_path()}")
    if service.ends_at_logout():
        fix = "sudo loginctl enable-linger $USER" if linger else "warmline service install --linger"
        click.echo(f"systemd will stop it when you log out. To keep it running: {fix}")
        raise SystemExit(1 if linger else 0)


@command.command("uninstall")
def uninstall() -> None:
    """Stop it, and remove the unit or agent.

    \b
      warmline service uninstall
    """
    from warmline.engine.daemon.service import uninstall_service

    click.echo("Removed the service." if uninstall_service() else "No service is installed.")
