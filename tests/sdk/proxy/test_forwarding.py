"""What passes through the proxy, against an upstream that each test writes."""

import asyncio
import gzip
import signal
import socket
import threading
import time
from contextlib import ExitStack

import httpx2
import pytest
from aiohttp import web

from tests.support.client import KEY, PATIENCE_S, wait_for
from tests.support.command import warmline
from tests.support.proxy import on_a_thread, proxy_process, proxy_to, upstream

MESSAGES = "/v1/messages"


@pytest.fixture
def through(world):
    """Gives an HTTP client for a proxy in front of this handler."""
    with ExitStack() as stack:

        def through(handler, prefix=""):
            url = stack.enter_context(on_a_thread(upstream(handler)))
            url = stack.enter_context(proxy_to(url + prefix))
            return stack.enter_context(httpx2.Client(base_url=url, timeout=PATIENCE_S))

        yield through


async def never_called(request):
    raise AssertionError


async def first_chunk(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"first\n")
    return response


def two_chunks(gate):
    async def handler(request):
        response = await first_chunk(request)
        await asyncio.to_thread(gate.wait, PATIENCE_S)
        await response.write(b"second\n")
        return response

    return handler


@pytest.mark.parametrize("status", [200, 307, 429])
@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", f"{MESSAGES}?beta=true", b'{ "messages" : 1 }'),
        ("POST", MESSAGES, b"\xff no JSON"),
        ("PUT", "/v1/files/a%2Fb?x=%20&x=2", b"\x00\xff" * 100_000),
        ("GET", "/v1/models", b""),
    ],
    ids=["malformed", "binary", "upload", "get"],
)
def test_requests_and_responses_pass_unchanged(world, through, status, method, path, body):
    seen, packed = [], gzip.compress(b"The reply.")
    headers = [("content-encoding", "gzip"), ("set-cookie", "a=1"), ("set-cookie", "b=2")]

    async def handler(request):
        got = {name.lower(): value for name, value in request.headers.items()}
        seen.append((request.method, request.raw_path, got, await request.read()))
        return web.Response(status=status, body=packed, headers=[*headers, ("location", "/else")])

    http = through(handler, prefix="/gateway/")
    sent = {"x-api-key": KEY, "anthropic-beta": "one", "accept-encoding": "gzip"}
    response = http.request(method, path, content=body, headers=sent)
    world.settle()

    [(got_method, got_path, got_headers, got_body)] = seen
    assert (got_method, got_path, got_body) == (method, f"/gateway{path}", body)
    expected = dict(response.request.headers) | {"host": got_headers["host"]}
    assert got_headers == {name: value for name, value in expected.items() if name != "connection"}
    assert (response.status_code, response.content) == (status, b"The reply.")
    assert set(headers) <= set(response.headers.multi_items())


def test_a_reply_is_asked_for_in_an_encoding_that_can_be_read(through):
    async def handler(request):
        return web.Response(text=request.headers["accept-encoding"])

    http = through(handler)
    assert http.post(MESSAGES, headers={"accept-encoding": "br, gzip;q=0.5"}).text == "gzip;q=0.5"
    assert http.get("/other", headers={"accept-encoding": "br"}).text == "br"


def test_a_chunk_arrives_before_the_next_is_written(through):
    gate = threading.Event()
    with through(two_chunks(gate)).stream("POST", MESSAGES, json={}) as response:
        lines = response.iter_lines()
        assert next(lines) == "first"
        gate.set()
        assert list(lines) == ["second"]


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_caller_that_hangs_up_cancels_the_upstream_call(through, has_begun):
    arrived, cancelled = threading.Event(), threading.Event()

    async def handler(request):
        if has_begun:
            await first_chunk(request)
        arrived.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with socket.create_connection(("127.0.0.1", through(handler).base_url.port)) as caller:
        caller.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{}")
        assert arrived.wait(PATIENCE_S)
        assert not has_begun or caller.recv(1)
    assert cancelled.wait(PATIENCE_S)


def test_a_reply_that_breaks_off_does_not_look_whole(through):
    async def handler(request):
        response = await first_chunk(request)
        request.transport.close()
        return response

    with pytest.raises(httpx2.RemoteProtocolError):
        through(handler).post(MESSAGES, json={})


def test_an_upstream_that_does_not_answer_is_named(through):
    async def handler(request):
        request.transport.close()
        return web.Response()

    response = through(handler).post(MESSAGES, json={})
    assert response.status_code == 502
    assert "Check --upstream" in response.json()["error"]["message"]


def test_an_oversized_body_is_refused_clearly(through, monkeypatch):
    monkeypatch.setattr("warmline.sdk.proxy.forwarder.MOST_BODY_MB", 1)
    response = through(never_called).post(MESSAGES, content=b"x" * (2**20 + 1))
    assert (response.status_code, response.json()["error"]["type"]) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("headers", "fix"),
    [
        ({"x-warmline-hold": "soon"}, "such as 2h"),
        ({"x-warmline-finish": "yes"}, "true or false"),
        ({"x-warmline-label": "x" * 201}, "up to 200"),
        ({"x-warmline-lable": "one"}, "Use x-warmline-label"),
        ({"x-warmline-hold": "true", "x-warmline-finish": "true"}, "only one"),
    ],
)
def test_a_wrong_header_is_refused_with_the_fix(through, headers, fix):
    response = through(never_called).post(MESSAGES, json={}, headers=headers)
    assert response.status_code == 400
    assert fix in response.json()["error"]["message"]


def test_a_malformed_request_is_not_quoted_in_the_log(through, caplog):
    caplog.set_level("DEBUG", "warmline")
    with socket.create_connection(("127.0.0.1", through(never_called).base_url.port)) as caller:
        caller.sendall(f"POST / HTTP/1.1\r\nx-api-key {KEY}\r\n\r\n".encode())
        assert b" 400 " in caller.recv(100)
    assert "A request failed" in caplog.text
    assert KEY not in caplog.text


@pytest.mark.slow
def test_sigterm_lets_an_open_stream_end():
    gate = threading.Event()
    with (
        on_a_thread(upstream(two_chunks(gate))) as api,
        proxy_process(api) as (proxy, url),
        httpx2.Client(base_url=url, timeout=PATIENCE_S) as http,
    ):
        assert url.startswith("http://127.0.0.1:")
        assert http.get("/healthz").json()["status"] == "ok"
        with http.stream("POST", MESSAGES, json={}) as response:
            proxy.send_signal(signal.SIGTERM)
            assert "Stopping" in proxy.stderr.readline()
            gate.set()
            assert response.read() == b"first\nsecond\n"
        assert proxy.wait(PATIENCE_S) == 0
        [last] = proxy.stderr.readlines()
        assert "Stopped." in last


@pytest.mark.slow
def test_sigterm_lets_an_upload_that_has_begun_end():
    async def echo(request):
        return web.Response(body=await request.read())

    with on_a_thread(upstream(echo)) as api, proxy_process(api) as (proxy, url):
        with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), 10) as caller:
            caller.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{")
            wait_for(lambda: "open_requests 1.0" in httpx2.get(f"{url}/metrics").text)
            proxy.send_signal(signal.SIGTERM)
            assert "Stopping" in proxy.stderr.readline()
            time.sleep(0.2)
            caller.sendall(b"}")
            with caller.makefile("rb") as response:
                assert response.read().endswith(b"{}")
        assert proxy.wait(PATIENCE_S) == 0


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("127.0.0.1:1", "is not a URL"),
        ("http://me:secret@127.0.0.1:1", "no key of its own"),
        ("http://127.0.0.1:1/v1/", "Leave it off"),
        ("http://127.0.0.1:{port}", "the proxy itself"),
        ("http://127.0.0.1:1", "another --port"),
    ],
)
def test_a_proxy_that_cannot_start_says_why(world, monkeypatch, url, fix):
    monkeypatch.setattr("warmline.cli.commands.routes.log_to_stderr", lambda as_json: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = warmline("proxy", "--port", port, "--upstream", url.format(port=port))
    assert result.exit_code == 2
    assert fix in " ".join(result.stderr.split())
    assert "secret" not in result.stderr
