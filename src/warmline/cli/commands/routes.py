"""`watch`, `service` and `channel`: keeping sessions warm without the plugin."""

import json
import logging
import os
import re
import signal
from datetime import UTC, datetime
from functools import partial

import click

from warmline.errors import WarmlineError, how_to_add
from warmline.wording.decisions import verdict
from warmline.wording.quantities import printable

LONGEST_INTERVAL_MINUTES = 59
FIRST_BEAT_MINUTES = 4


class _LineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        decision = getattr(record, "decision", None)
        said = record.message + (f" {verdict(decision)}" if decision else "")
        return f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {printable(said)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        return json.dumps(line | getattr(record, "facts", {}))


def log_to_stderr(as_json: bool = False) -> logging.Logger:
    handler, logger = logging.StreamHandler(), logging.getLogger("warmline")
    handler.setFormatter(_JsonFormatter() if as_json else _LineFormatter())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    return logger


@click.command("watch")
@click.option("--until-idle", is_flag=True, help="Exit once there is nothing left to keep warm.")
@click.option(
    "--postgres",
    "dsn",
    metavar="DSN",
    envvar="WARMLINE_POSTGRES",
    help="Also export to this database every 5 minutes, in place of the one in the settings.",
)
def watch_command(until_idle: bool, dsn: str | None) -> None:
    """Keep headless agents, workers and tmux sessions warm.

    It runs until stopped, and follows changes to the settings. It sends nothing until you use
    `warmline run`, `warmline probe --arm` or `warmline install --route terminal`.

    \b
      warmline watch
      warmline service install
    """
    from warmline.engine.service import sole_daemon
    from warmline.export.background import Exporter
    from warmline.routes.daemon import Daemon, Discovery

    log = log_to_stderr()
    with sole_daemon():
        discovery, exporter = Discovery(), Exporter()
        daemon = Daemon(discovery, until_idle)

        def export() -> None:
            if news := exporter.tick(dsn or discovery.settings["postgres"]):
                log.warning("%s", news)

        daemon.chores.append(export)

        # Under nohup, SIGHUP is ignored and must stay so.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: daemon.stop())
        log.info("Watching, as process %d.", os.getpid())
        try:
            daemon.run()
        finally:
            exporter.close()
        log.info("Stopped.")


@click.group("service")
def service_command() -> None:
    """Run `warmline watch` at login, under systemd or launchd.

    \b
      warmline service install
      warmline service uninstall
    """


@service_command.command("install")
@click.option(
    "--linger", is_flag=True, help="Under systemd, also run while you are logged out, from boot."
)
def install(linger: bool) -> None:
    """Write the unit or agent, and start it. Safe to repeat.

    \b
      warmline service install
      warmline service install --linger
    """
    from warmline.engine import service

    if linger:  # this comes first, because it starts the user's systemd if no login has
        service.start_lingering()
    service.install_service()
    click.echo(f"`warmline watch` now runs at login: {service.service_path()}")
    if service.ends_at_logout():
        fix = "sudo loginctl enable-linger $USER" if linger else "warmline service install --linger"
        click.echo(f"systemd will stop it when you log out. To keep it running: {fix}")
        raise SystemExit(1 if linger else 0)


@service_command.command("uninstall")
def uninstall() -> None:
    """Stop it, and remove the unit or agent.

    \b
      warmline service uninstall
    """
    from warmline.engine.service import uninstall_service

    click.echo("Removed the service." if uninstall_service() else "No service is installed.")


@click.command(
    "channel", context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
@click.option(
    "--keep-warm",
    metavar="MIN",
    is_flag=False,
    flag_value="",
    help="Minutes between beats. By default, just inside the cache's lifetime.",
)
@click.option(
    "--keep-warm-for",
    metavar="MIN",
    is_flag=False,
    flag_value="",
    help="No beats after this many idle minutes. By default, for as long as they pay.",
)
@click.pass_context
def channel_command(ctx: click.Context, keep_warm: str | None, keep_warm_for: str | None) -> None:
    """Keep a session warm with channel notices, over MCP.

    \b
      warmline channel --keep-warm=55 --keep-warm-for=480
    """
    from warmline.routes.channel import ChannelDriver

    try:
        from warmline.routes.channel_server import serve
    except ImportError:
        raise WarmlineError(f"This needs an extra. {how_to_add('channel')}") from None

    log = log_to_stderr()
    try:
        driver = partial(ChannelDriver, *_limits(keep_warm, keep_warm_for, ctx.args))
    except WarmlineError as error:
        log.error("%s Serving without beats.", error)  # a server that exits shows only as "failed"
        return serve(None)
    return serve(lambda notify: driver(notify).tick)


def _limits(
    every: str | None, until: str | None, unknown: list[str]
) -> tuple[float | None, float | None]:
    if unknown:
        raise WarmlineError(f"{unknown[0]!r} is neither --keep-warm nor --keep-warm-for.")
    interval, ceiling = _minutes("--keep-warm", every), _minutes("--keep-warm-for", until)
    if interval and interval > LONGEST_INTERVAL_MINUTES:
        raise WarmlineError(f"--keep-warm={interval}: no cache lives longer than an hour.")
    if ceiling and ceiling <= (interval or FIRST_BEAT_MINUTES):
        raise WarmlineError(f"--keep-warm-for={ceiling} ends before the first beat. Raise it.")
    return interval and interval * 60, ceiling and ceiling * 60


def _minutes(flag: str, typed: str | None) -> int | None:
    if typed is not None and not re.fullmatch(r"0*[1-9][0-9]{0,5}", typed):
        raise WarmlineError(f"{flag}={typed!r} is not a whole number of minutes, such as 55.")
    return None if typed is None else int(typed)
