import os
import signal

import click


@click.command("watch")
@click.option("--until-idle", is_flag=True, help="Exit once there is nothing left to keep warm.")
@click.option(
    "--postgres",
    "dsn",
    metavar="DSN",
    envvar="WARMLINE_POSTGRES",
    help="Also export to this database every 5 minutes, in place of the one in the settings.",
)
def command(until_idle: bool, dsn: str | None) -> None:
    """Keep headless agents, workers and tmux sessions warm.

    It runs until stopped, and follows changes to the settings. It sends nothing until you use
    `warmline run`, `warmline probe --arm` or `warmline install --route terminal`.

    \b
      warmline watch
      warmline service install
    """
    from warmline.cli.logs import log_to_stderr
    from warmline.engine.daemon.instance import sole_daemon
    from warmline.engine.daemon.loop import Daemon
    from warmline.export.background import Exporter
    from warmline.routes.discovery import Discovery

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
