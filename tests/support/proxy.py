"""The proxy on a thread of the test's process, or as the real command in a process of its own."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from warmline.sdk.proxy.server import ProxyOptions, serving


@contextmanager
def on_a_thread(context):
    """Enters an async context manager on an event loop of its own."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        yield run(stack.enter_async_context(context))
    finally:
        run(stack.aclose())
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@asynccontextmanager
async def upstream(handler):
    server = web.Server(handler, handler_cancellation=True, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def figures_of(text):
    """Each sample of /metrics, by its name and its labels' values in the order of their names."""
    return {
        (
            each.name.removeprefix("warmline_"),
            *dict(sorted(each.labels.items())).values(),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


def proxy_to(upstream, **options):
    """A context manager that gives the proxy's URL. The proxy shares the test's clock."""
    usual = {"host": "127.0.0.1", "port": 0, "max_held_bytes": 2**30, "drain_s": 1}
    return on_a_thread(serving(ProxyOptions(upstream=upstream, **usual | options)))


@contextmanager
def proxy_process(upstream, *flags):
    """Gives the process and its URL."""
    command = [sys.executable, "-m", "warmline", "proxy", "--port", "0", "--upstream", upstream]
    names = ("HOME", "CLAUDE_CONFIG_DIR", "WARMLINE_HOME", "PYTHONPATH")
    env = {name: os.environ[name] for name in names if name in os.environ}
    with subprocess.Popen([*command, *flags], env=env, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            said = proxy.stderr.readline()
            found = re.search(r"ANTHROPIC_BASE_URL=([^\s\"]+)", said)
            assert found, said
            yield proxy, found[1]
        finally:
            proxy.kill()
