"""Starts the proxy's server, answers its own two paths, and drains it."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector, web
from msgspec import Struct
from yarl import URL

from warmline import __version__
from warmline.errors import WarmlineError
from warmline.sdk.faults import log
from warmline.sdk.lines import EndCause
from warmline.sdk.proxy.forwarder import MOST_BODY_MB, Forwarder
from warmline.sdk.proxy.held_requests import MemoryCap
from warmline.sdk.proxy.metrics import render_metrics
from warmline.sdk.worker import current_worker
from warmline.store.api_traffic import Proxy, proxy_listed

# A reply may take as long as its caller will wait.
UPSTREAM_TIMEOUT = ClientTimeout(total=None, sock_connect=10)


class ProxyOptions(Struct, frozen=True, kw_only=True):
    upstream: str
    host: str
    port: int
    max_held_bytes: int
    drain_s: float
    observe_only: bool = False


def run(options: ProxyOptions) -> None:
    """Serve until SIGTERM or SIGINT."""

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(options) as url:
            sends = "No beats are sent. " if options.observe_only else ""
            log.info("Forwarding to %s. %sSet ANTHROPIC_BASE_URL=%s", options.upstream, sends, url)
            await stop.wait()
            log.info("Stopping. Open requests have %g seconds to end.", options.drain_s)

    _allow_many_sockets()
    asyncio.run(serve())


@asynccontextmanager
async def serving(options: ProxyOptions) -> AsyncIterator[str]:
    """Serve while the block runs, and then drain. Gives the proxy's own URL."""
    upstream, memory = _checked_upstream(options), MemoryCap(options.max_held_bytes)
    async with ClientSession(
        connector=TCPConnector(limit=0),
        cookie_jar=DummyCookieJar(),  # one caller's cookie must not go out with another's request
        timeout=UPSTREAM_TIMEOUT,
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    ) as session:
        runner = web.AppRunner(
            _application(Forwarder(session, upstream, memory, options.observe_only), memory),
            handler_cancellation=True,
            shutdown_timeout=options.drain_s / 2,  # aiohttp waits this long twice
            auto_decompress=False,
            access_log=None,
            logger=_server_log(),
        )
        await runner.setup()
        current_worker().post(lambda traffic: None)  # so that no request waits for it to start
        try:
            await _listen(runner, options)
            with proxy_listed(Proxy(os.getpid(), time.time(), options.observe_only)):
                yield str(URL.build(scheme="http", host=options.host, port=runner.addresses[0][1]))
        finally:
            await runner.cleanup()
            await asyncio.to_thread(current_worker().close, EndCause.PROXY_STOPPED)


def _application(forwarder: Forwarder, memory: MemoryCap) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "version": __version__})

    async def metrics(request: web.Request) -> web.Response:
        try:
            text = await asyncio.to_thread(render_metrics, memory.held_bytes)
        except (WarmlineError, OSError):
            return web.Response(status=503, text="Cannot read the ledger. Run `warmline doctor`.")
        return web.Response(body=text, headers={"content-type": "text/plain; version=0.0.4"})

    application = web.Application(client_max_size=MOST_BODY_MB * 2**20)
    application.router.add_get("/healthz", health)
    application.router.add_get("/metrics", metrics)
    application.router.add_route("*", "/{path:.*}", forwarder.handle)
    return application


async def _listen(runner: web.AppRunner, options: ProxyOptions) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, backlog=1024).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise WarmlineError(
            f"Cannot listen on {options.host}:{options.port}: {why}. Give another --port or --host."
        ) from error


def _checked_upstream(options: ProxyOptions) -> URL:
    """No message repeats the URL, which may have a password in it."""
    try:
        url = URL(options.upstream)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise WarmlineError("--upstream is not a URL. Give one like https://api.anthropic.com.")
    if url.user or url.password or url.query_string or url.fragment:
        raise WarmlineError(
            "--upstream has a login, a query or a fragment. The proxy has no key of its own, so "
            "give only the host and path, and have each program send its key."
        )
    if url.path.rstrip("/").endswith("/v1"):
        raise WarmlineError("--upstream ends in /v1, which each request adds. Leave it off.")
    if url.port == options.port and url.host in (options.host, "localhost", "127.0.0.1"):
        raise WarmlineError("--upstream is the proxy itself. Give the API's URL.")
    return url


def _without_details(record: logging.LogRecord) -> bool:
    """The error for a malformed request quotes it, and so could quote a key."""
    kind = record.exc_info[0] if record.exc_info else None
    record.msg = f"A request failed ({kind.__name__ if kind else 'malformed'})."
    record.args, record.exc_info = (), None
    return True


def _server_log() -> logging.Logger:
    logger = log.getChild("proxy")
    logger.addFilter(_without_details)
    return logger


def _allow_many_sockets() -> None:
    """Each open stream takes two sockets, and the usual limit is 1,024 or less."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
