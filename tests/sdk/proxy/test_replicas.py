"""Two real proxies, each with a state folder of its own, behind the example's nginx."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anthropic
import httpx2
import pytest
from aiohttp import web

from tests.support.agents import Agent, AgentApi
from tests.support.client import KEY, PATIENCE_S, wait_for
from tests.support.nginx import EXAMPLE, needs_nginx, nginx_command
from tests.support.proxy import on_a_thread, proxy_process, proxy_to, upstream
from warmline.store.database import reading
from warmline.store.threads import all_threads

LABELS = [f"ticket-{number}" for number in range(8)]


def start_nginx(stack, folder, urls):
    """Returns the path of the socket on which it listens."""
    front, site = folder / "front", EXAMPLE.read_text()
    for old, new in zip(("127.0.0.1:8787", "127.0.0.1:8788"), urls, strict=True):
        site = site.replace(old, new.removeprefix("http://"))
    site = site.replace("127.0.0.1:8080", f"unix:{front}")
    stack.callback(stack.enter_context(subprocess.Popen(nginx_command(folder, site))).kill)

    def is_listening():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(front)) == 0

    wait_for(is_listening)
    return str(front)


@needs_nginx
@pytest.mark.slow
def test_a_conversation_stays_on_its_replica_and_outlives_it(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("nginx")

    def sessions(number):
        monkeypatch.setenv("WARMLINE_HOME", str(folder / str(number)))
        with reading() as db:
            return {each.session: each.request.usage.cache_read for each in all_threads(db)}

    with ExitStack() as stack:
        api, replicas = stack.enter_context(AgentApi()), []
        for number in range(2):
            monkeypatch.setenv("WARMLINE_HOME", str(folder / str(number)))
            replicas.append(stack.enter_context(proxy_process(api.url)))
        front = start_nginx(stack, folder, [url for _, url in replicas])
        http = httpx2.Client(transport=httpx2.HTTPTransport(uds=front))
        options = {"base_url": "http://127.0.0.1", "max_retries": 0, "http_client": http}
        client = stack.enter_context(anthropic.Anthropic(api_key=KEY, **options))
        agents = [Agent(client, extra_headers={"x-warmline-label": name}) for name in LABELS]
        for agent in agents:
            agent.ask()
            agent.answer("Use build.")
        wait_for(lambda: sum(read > 0 for n in (0, 1) for read in sessions(n).values()) == 8)
        assert sorted([*sessions(0), *sessions(1)]) == LABELS

        # The busier replica is killed while the API is working on its requests.
        busier, gate = max((0, 1), key=lambda number: len(sessions(number))), threading.Event()
        api.delay_s = lambda call: not gate.wait(PATIENCE_S)
        with ThreadPoolExecutor(len(agents)) as pool:
            replies = [pool.submit(agent.answer) for agent in agents]
            wait_for(lambda: len(api.calls) == 3 * len(agents))
            replicas[busier][0].kill()
            replicas[busier][0].wait()
            gate.set()
        assert all(each.result().usage.cache_read_input_tokens > 100_000 for each in replies)
        wait_for(lambda: sorted(sessions(1 - busier)) == LABELS)


@needs_nginx
def test_a_file_larger_than_any_message_gets_through(world, tmp_path_factory):
    async def count_bytes(request):
        return web.Response(text=str(sum([len(each) async for each in request.content.iter_any()])))

    with ExitStack() as stack:
        url = stack.enter_context(proxy_to(stack.enter_context(on_a_thread(upstream(count_bytes)))))
        front = start_nginx(stack, tmp_path_factory.mktemp("nginx"), [url, url])
        http = stack.enter_context(httpx2.Client(transport=httpx2.HTTPTransport(uds=front)))
        response = http.post("http://127.0.0.1/v1/files", content=bytes(40_000_000))
    assert response.text == "40000000"
