"""Starts the proxy's server, answers its own two paths, and drains it."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from warmline import __version__
from warmline.errors import WarmlineError
from warmline.sdk.conversations import EndCause
from warmline.sdk.faults import log, logging_errors
from warmline.sdk.proxy.forwarder import Forwarder
from warmline.sdk.proxy.headers import HEADER_LIMITS, keep_header_bytes
from warmline.sdk.proxy.held_requests import MODEL_SHARE, MemoryCap
from warmline.sdk.proxy.monitor import Degraded, Monitor
from warmline.sdk.proxy.upstream import READ_BUFFER_BYTES, checked_upstream, open_session
from warmline.sdk.worker import current_worker
from warmline.store.api_traffic import Proxy, list_proxy, unlist_proxy

READ_BYTES = 48 * 1024
WATCH_S = 1
DRAIN_POLL_S = 0.05
BEATS_S = 10  # how long beats in flight may delay the stop


class Exporter(Protocol):
    """Sends the history to PostgreSQL, if that is set."""

    problem: str | None

    def tick(self, dsn: str | None) -> object: ...

    def finish(self, dsn: str | None) -> None: ...


class ProxyOptions(Struct, frozen=True, kw_only=True):
    upstream: str
    host: str
    port: int
    max_held_bytes: int
    drain_s: float
    observe_only: bool = False
    repair: bool = False
    exporter: Exporter | None = None


def run(options: ProxyOptions) -> None:
    """Serve until SIGTERM or SIGINT."""

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(options) as url:
            sends = "Requests are repaired. " if options.repair else ""
            sends = "No beats are sent, and nothing is changed. " if options.observe_only else sends
            log.info("Forwarding to %s. %sSet ANTHROPIC_BASE_URL=%s", options.upstream, sends, url)
            await stop.wait()
            log.info("Stopping. Open requests have %g seconds to end.", options.drain_s)

    _allow_many_sockets()
    # asyncio reads 256 kB at a time, which hundreds of new connections would take all at once.
    asyncio.selector_events._SelectorTransport.max_size = READ_BYTES  # type: ignore[attr-defined]
    asyncio.run(serve())


@asynccontextmanager
async def serving(options: ProxyOptions) -> AsyncIterator[str]:
    """Serve while the block runs, and then drain. Gives the proxy's own URL."""
    upstream = checked_upstream(options.upstream, options.host, options.port)
    memory = MemoryCap(options.max_held_bytes)
    monitor = Monitor(memory)
    keep_header_bytes()
    async with open_session(upstream) as session:
        forwarder = Forwarder(
            session, upstream, memory, monitor, options.observe_only, options.repair
        )
        runner = web.AppRunner(
            _application(forwarder),
            handler_cancellation=True,
            shutdown_timeout=0.1,
            auto_decompress=False,
            read_bufsize=READ_BUFFER_BYTES,
            access_log=None,
            logger=_server_log(),
            **HEADER_LIMITS,
        )
        await runner.setup()
        worker = current_worker()
        worker.on_request = monitor.count_answer
        worker.limit_model(int(MODEL_SHARE * memory.most_bytes))
        worker.start()  # so that no request waits for it to start
        await _listen(runner, options)
        async with _watching(monitor, options):
            try:
                yield str(URL.build(scheme="http", host=options.host, port=runner.addresses[0][1]))
            finally:
                await _drain(runner, forwarder, options.drain_s)
                dropped = await asyncio.to_thread(worker.close, EndCause.PROXY_STOPPED, BEATS_S)
        facts = {"facts": {"dropped": dropped}}
        log.info("Stopped. Waiting conversations that get no more beats: %d.", dropped, extra=facts)


@asynccontextmanager
async def _watching(monitor: Monitor, options: ProxyOptions) -> AsyncIterator[None]:
    """Keep the proxy's health known, logged and listed, and export at intervals and at the end."""
    health, checked, stop = monitor.health, threading.Event(), threading.Event()
    exporter, listed = options.exporter, Proxy(os.getpid(), time.time(), options.observe_only)
    list_proxy(listed)
    threading.Thread(target=health.keep_checking, args=(checked, stop), daemon=True).start()
    await asyncio.to_thread(checked.wait, WATCH_S)

    def look(is_last: bool = False) -> None:
        health.lasting[Degraded.EXPORT] = exporter.problem if exporter else None
        monitor.measure()
        health.log_changes(is_last)

    async def watch() -> None:
        nonlocal listed
        while True:
            await asyncio.sleep(WATCH_S)
            with logging_errors("check its health"):
                if exporter:
                    exporter.tick(health.dsn)
                look()
                if (problems := tuple(health.problems().values())) != listed.problems:
                    list_proxy(listed := replace(listed, problems=problems))

    task = asyncio.create_task(watch())
    try:
        yield
    finally:
        task.cancel()
        stop.set()
        unlist_proxy(listed)
        if exporter:
            await asyncio.to_thread(exporter.finish, health.dsn)
        look(is_last=True)


def _application(forwarder: Forwarder) -> web.Application:
    async def health(request: web.Request) -> web.Response:
        """Always a 200, so that a proxy that still forwards stays in service."""
        problems = forwarder.monitor.health.problems()
        status = "degraded" if problems else "ok"
        return web.json_response({"status": status, "problems": problems, "version": __version__})

    async def metrics(request: web.Request) -> web.Response:
        text = await forwarder.monitor.render()
        return web.Response(body=text, headers={"content-type": "text/plain; version=0.0.4"})

    application = web.Application()
    application.router.add_get("/healthz", health)
    application.router.add_get("/metrics", metrics)
    application.router.add_route("*", "/{path:.*}", forwarder.handle)
    return application


async def _drain(runner: web.AppRunner, forwarder: Forwarder, drain_s: float) -> None:
    """aiohttp's own drain stops reading, and so would fail each request that is still arriving."""
    forwarder.is_draining = True
    for site in runner.sites:
        await site.stop()
    ends_at = time.monotonic() + drain_s
    await asyncio.sleep(DRAIN_POLL_S)  # for the connections that have only just been accepted
    while forwarder.monitor.open_requests and time.monotonic() < ends_at:
        await asyncio.sleep(DRAIN_POLL_S)
    if cut := forwarder.monitor.open_requests:
        said = "Open requests cut off: %d. The audit may lack their usage. Raise --drain."
        log.warning(said, cut, extra={"facts": {"cut_off": cut}})
    await runner.cleanup()


async def _listen(runner: web.AppRunner, options: ProxyOptions) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, backlog=1024).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise WarmlineError(
            f"Cannot listen on {options.host}:{options.port}: {why}. Give another --port or --host."
        ) from error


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
