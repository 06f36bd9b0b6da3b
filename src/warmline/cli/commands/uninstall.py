import click


@click.command("uninstall")
def command() -> None:
    """Remove the plugin. Settings and the ledger are kept."""
    from warmline.routes.installer import uninstall_plugin
    from warmline.store.paths import home

    if uninstall_plugin():
        click.echo(f"Uninstalled; open sessions stop beating too. Your data stays in {home()}.")
    else:
        click.echo("warmline is not installed in this Claude Code.")
