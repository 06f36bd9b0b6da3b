"""`config`: showing and changing the settings."""

import click

from warmline.cli.options import json_option, setting_names


@click.group("config", invoke_without_command=True)
@json_option
@click.pass_context
def config_command(ctx: click.Context, as_json: bool) -> None:
    """Show the settings and where each comes from, or change them.

    \b
      warmline config
      warmline config set active_hours 08:00-22:00
      warmline config set prices.my-gateway-model claude-opus-5-6
      warmline config unset active_hours
    """
    if ctx.invoked_subcommand:
        return
    from warmline.store.settings import load_settings, settings_path
    from warmline.views.json import show_json
    from warmline.views.settings import render_settings
    from warmline.views.terminal import show

    settings = load_settings()
    if as_json:
        show_json(settings.shown() | {"origins": settings.origins, "overruled": settings.overruled})
    else:
        show(render_settings(settings, settings_path()))


@config_command.command("get")
@click.argument("key", shell_complete=setting_names)
def get(key: str) -> None:
    """Print one setting.

    \b
      warmline config get daily_budget_usd
    """
    from warmline.store.setting_keys import check_key
    from warmline.store.settings import load_settings
    from warmline.views.settings import as_typed

    check_key(key)
    table, _, model = key.partition(".")
    value = load_settings().shown()[table]
    click.echo(as_typed(value.get(model, "") if model else value))


@config_command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key", shell_complete=setting_names)
@click.argument("value", nargs=-1, required=True)
def set_(key: str, value: tuple[str, ...]) -> None:
    """Change one setting. A bad value is refused, and nothing is saved.

    \b
      warmline config set daily_budget_usd 10
      warmline config set max_idle off
    """
    from warmline.store.settings import load_settings
    from warmline.store.settings_editor import set_setting
    from warmline.views.settings import describe_change

    set_setting(key, " ".join(value))
    click.echo(describe_change(load_settings(), key), err=True)


@config_command.command("unset")
@click.argument("key", shell_complete=setting_names)
def unset(key: str) -> None:
    """Return one setting to its default.

    \b
      warmline config unset daily_budget_usd
    """
    from warmline.store.settings_editor import unset_setting

    unset_setting(key)
    click.echo(f"Unset {key}.", err=True)


@config_command.command("path")
def path() -> None:
    """Print where the settings file is, and create it if need be.

    \b
      warmline config path
    """
    from warmline.store.settings import settings_path
    from warmline.store.settings_editor import create_settings

    create_settings()
    click.echo(settings_path())
