"""`proxy`: keeping the caches of any API program warm."""

import click

from warmline.cli.options import Duration
from warmline.errors import WarmlineError, how_to_add


@click.command("proxy")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8787,
    show_default=True,
    help="The port to listen on. 0 picks a free one.",
)
@click.option(
    "--upstream",
    metavar="URL",
    default="https://api.anthropic.com",
    show_default=True,
    help="The one API that every request goes to.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Keys arrive unencrypted, so put TLS in front of any other.",
)
@click.option(
    "--observe-only",
    is_flag=True,
    help="Send no beats; only log for audit and backtest. Also WARMLINE_OBSERVE_ONLY=1.",
)
@click.option(
    "--repair",
    is_flag=True,
    help="Replace cache markers and TTLs, keep tools in order, and stagger parallel calls.",
)
@click.option(
    "--max-held-mb",
    type=click.IntRange(min=128),
    metavar="MB",
    default=1024,
    show_default=True,
    help="Memory for all that the proxy holds. Near it, only a request's usage is logged.",
)
@click.option(
    "--drain",
    "drain_s",
    type=Duration(),
    default="2m",
    show_default=True,
    help="How long open requests may go on after SIGTERM or Ctrl-C.",
)
@click.option("--json-logs", is_flag=True, help="Write each line of the log as a JSON object.")
def proxy_command(
    port: int,
    upstream: str,
    host: str,
    observe_only: bool,
    repair: bool,
    max_held_mb: int,
    drain_s: float,
    json_logs: bool,
) -> None:
    """Keep the caches of any program on the API warm.

    Point the program's ANTHROPIC_BASE_URL here. Its requests pass through with its own key. While
    it waits on a tool, the proxy repeats its last request just before the cache expires (a beat),
    for as long as that is expected to pay.

    \b
      warmline proxy
      warmline proxy --observe-only
      warmline proxy --repair
      warmline proxy --port 9000 --upstream https://gateway.example.com/anthropic
    """
    from warmline.cli.commands.routes import log_to_stderr
    from warmline.export.background import Exporter

    try:
        from warmline.sdk.intents import is_told_to_observe
        from warmline.sdk.proxy.server import ProxyOptions, run
    except ImportError:
        raise WarmlineError(f"This needs an extra. {how_to_add('proxy')}") from None

    log_to_stderr(json_logs)
    run(
        ProxyOptions(
            upstream=upstream,
            host=host,
            port=port,
            max_held_bytes=max_held_mb * 2**20,
            drain_s=drain_s,
            observe_only=observe_only or is_told_to_observe(),
            repair=repair,
            exporter=Exporter(),
        )
    )
