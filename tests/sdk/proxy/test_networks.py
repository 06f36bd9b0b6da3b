"""The proxy in a company's network: an HTTPS API, a private CA, a forward proxy, odd headers."""

import asyncio
import base64
import socket
import ssl
import subprocess
from contextlib import ExitStack, asynccontextmanager, suppress

import anthropic
import httpx2
import pytest

from tests.support.agents import PERIOD_S, Agent, AgentApi
from tests.support.client import KEY, PATIENCE_S
from tests.support.proxy import on_a_thread, proxy_to
from warmline.errors import WarmlineError
from warmline.sdk.proxy import upstream

LOGIN = "me:marzipan"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ca")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=company"
        " -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
        " -keyout key.pem -out ca.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@pytest.fixture
def stack(world, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "ssl_cert_file"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def api(stack, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    listener = context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    api = stack.enter_context(AgentApi(listener=listener))
    api.url = api.url.replace("http:", "https:")
    return api


@asynccontextmanager
async def serving(handle):
    async def handle_and_close(reader, writer):
        with suppress(ConnectionError):
            await handle(await reader.readuntil(b"\r\n\r\n"), reader, writer)
        writer.close()

    async with await asyncio.start_server(handle_and_close, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def forward_proxy(tunnels):
    async def copy(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.close()

    async def handle(head, reader, writer):
        if base64.b64encode(LOGIN.encode()) not in head:
            return writer.write(b"HTTP/1.1 407 Log in\r\ncontent-length: 0\r\n\r\n")
        tunnels.append(head)
        port = int(head.split()[1].removeprefix(b"127.0.0.1:"))
        from_api, to_api = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return await asyncio.gather(copy(reader, to_api), copy(from_api, writer))

    return on_a_thread(serving(handle))


def agent_behind(stack, api):
    url = stack.enter_context(proxy_to(api.url))
    http = httpx2.Client(trust_env=False)
    client = anthropic.Anthropic(api_key=KEY, base_url=url, max_retries=0, http_client=http)
    return Agent(stack.enter_context(client))


@pytest.mark.parametrize(
    ("variables", "is_tunnelled"),
    [
        ({}, False),
        ({"HTTPS_PROXY": "http://{}"}, True),
        ({"all_proxy": "{}"}, True),
        ({"HTTP_PROXY": "http://{}"}, False),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": "example.com, 127.0.0.1"}, False),
    ],
)
def test_requests_and_beats_reach_an_https_api_by_the_way_that_the_environment_gives(
    world, stack, api, certificate, monkeypatch, variables, is_tunnelled
):
    address = stack.enter_context(forward_proxy(tunnels := []))
    for name, value in {**variables, "SSL_CERT_FILE": str(certificate)}.items():
        monkeypatch.setenv(name, value.format(f"{LOGIN}@{address}"))
    agent = agent_behind(stack, api)
    agent.ask()
    httpx2.get(str(agent.client.base_url.join("/healthz")), trust_env=False)
    world.sleep(PERIOD_S)
    assert [beat.outcome for beat in world.beats] == ["hit"]
    assert bool(tunnels) == is_tunnelled
    assert not any(KEY.encode() in head for head in tunnels)
    assert not any("proxy-authorization" in call.headers for call in api.calls)


@pytest.mark.parametrize(
    ("variable", "fix"),
    [
        ("", "set SSL_CERT_FILE"),
        ("http://me:marzipan2@{}", "(407). Check the login in HTTPS_PROXY"),
        ("http://me:marzipan@127.0.0.1:1", "forward proxy at 127.0.0.1:1. Check HTTPS_PROXY"),
    ],
)
def test_a_call_that_cannot_get_through_names_the_fix(stack, api, monkeypatch, variable, fix):
    monkeypatch.setenv("HTTPS_PROXY", variable.format(stack.enter_context(forward_proxy([]))))
    agent = agent_behind(stack, api)
    with pytest.raises(anthropic.APIStatusError) as caught:
        agent.ask()
    health = httpx2.get(str(agent.client.base_url.join("/healthz")), trust_env=False)
    assert (caught.value.status_code, api.calls) == (502, [])
    assert fix in health.json()["problems"]["upstream_unreachable"] in str(caught.value)
    assert "marzipan" not in health.text


@pytest.mark.parametrize(
    ("name", "value"), [("HTTPS_PROXY", "socks5://me:marzipan@a"), ("SSL_CERT_FILE", "no.pem")]
)
def test_a_variable_that_cannot_work_is_refused_at_the_start(stack, api, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(WarmlineError, match=name) as caught:
        agent_behind(stack, api)
    assert "marzipan" not in str(caught.value)


def test_a_connection_to_the_api_has_keepalive(world, stack, monkeypatch):
    made, make = [], upstream._keepalive_socket

    def watched(address):
        made.append((each := make(address)).getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        return each

    monkeypatch.setattr(upstream, "_keepalive_socket", watched)
    agent_behind(stack, world.api).ask()
    assert list(map(bool, made)) == [True]


@pytest.mark.parametrize(
    "value",
    ["José Müller".encode("latin-1"), "José Müller".encode(), b"x" * 30_000],
    ids=["latin-1", "utf-8", "long"],
)
def test_a_header_passes_byte_for_byte_in_both_directions(stack, value):
    line, heads = b"x-user: " + value + b"\r\n", []

    async def handle(head, reader, writer):
        heads.append(head)
        await reader.readexactly(2)
        writer.write(b"HTTP/1.1 200 OK\r\n" + line + b"content-length: 0\r\n\r\n")

    url = stack.enter_context(
        proxy_to(f"http://{stack.enter_context(on_a_thread(serving(handle)))}")
    )
    with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), PATIENCE_S) as caller:
        caller.sendall(
            b"POST /v1/messages HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 2\r\n"
            + (b"x-warmline-label: " + value[:100] + b"\r\n" + line + b"\r\n{}")
        )
        with caller.makefile("rb") as response:
            assert line in response.read()
    assert line in heads[0]
