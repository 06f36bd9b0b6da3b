"""The connection to the API: its address, a company's forward proxy and certificates, keepalive."""

import os
import socket
import ssl
from enum import StrEnum
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from aiohttp import ClientSession, ClientTimeout
from yarl import URL

from warmline.errors import WarmlineError
from warmline.sdk.proxy.headers import HEADER_LIMITS

# A reply may take as long as its caller will wait.
UPSTREAM_TIMEOUT = ClientTimeout(total=None, sock_connect=60)
# A firewall drops a connection that is silent for some minutes, as one is while the model thinks.
# macOS calls the first option TCP_KEEPALIVE.
KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
READ_BUFFER_BYTES = 16 * 1024  # of each connection, in which it waits for a slower other side


class Failure(StrEnum):
    """How a call to the API went wrong."""

    NO_ANSWER = "no_answer"
    CERTIFICATE = "certificate"
    FORWARD_PROXY = "forward_proxy"
    BROKE_OFF = "broke_off"
    RATE_LIMITED = "rate_limited"
    SERVER_ERROR = "server_error"


def checked_upstream(typed: str, own_host: str, own_port: int) -> URL:
    """No message repeats the URL, which may have a password in it."""
    if not (url := _http_url(typed)):
        raise WarmlineError("--upstream is not a URL. Give one like https://api.anthropic.com.")
    if url.user or url.password or url.query_string or url.fragment:
        raise WarmlineError(
            "--upstream has a login, a query or a fragment. The proxy has no key of its own, so "
            "give only the host and path, and have each program send its key."
        )
    if url.path.rstrip("/").endswith("/v1"):
        raise WarmlineError("--upstream ends in /v1, which each request adds. Leave it off.")
    if url.port == own_port and url.host in (own_host, "localhost", "127.0.0.1"):
        raise WarmlineError("--upstream is the proxy itself. Give the API's URL.")
    return url


def open_session(upstream: URL) -> ClientSession:
    forward_proxy, trust = _forward_proxy(upstream), _trust()
    return ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=trust, socket_factory=_keepalive_socket),
        proxy=forward_proxy,  # `trust_env` would also add a login from ~/.netrc to requests
        cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookie must not go out with another's
        timeout=UPSTREAM_TIMEOUT,
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        read_bufsize=READ_BUFFER_BYTES,
        **HEADER_LIMITS,
    )


def explain(error: Exception, upstream: URL) -> tuple[Failure, str]:
    """The error's own text is left out, because it can quote the forward proxy's password."""
    variable = f"{upstream.scheme.upper()}_PROXY"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "").rstrip(".")
        return Failure.CERTIFICATE, (
            f"The certificate of {error.host} is not trusted ({why}). If your company signs it, "
            "add the company's CA to the system's trust store, or set SSL_CERT_FILE to the CA's "
            "file. Then restart the proxy."
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Failure.FORWARD_PROXY, (
            f"The forward proxy refused a connection to {upstream.host} ({error.status}). "
            f"Check the login in {variable}, and that the forward proxy allows this host."
        )
    own = upstream.raw_host, upstream.port
    if isinstance(error, aiohttp.ClientConnectorError) and (error.host, error.port) != own:
        return Failure.FORWARD_PROXY, (
            f"No answer from the forward proxy at {error.host}:{error.port}. Check {variable}."
        )
    return Failure.NO_ANSWER, (
        f"No answer from {upstream} ({type(error).__name__}). "
        f"Check --upstream, and whether your network needs {variable}."
    )


def _http_url(typed: str) -> URL | None:
    try:
        url = URL(typed)
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def _forward_proxy(upstream: URL) -> URL | None:
    proxies = getproxies()
    scheme = upstream.scheme if upstream.scheme in proxies else "all"
    typed = proxies.get(scheme, "").strip()
    if not typed or proxy_bypass(f"{upstream.host}:{upstream.port}"):
        return None
    if url := _http_url(typed if "://" in typed else f"http://{typed}"):
        return url
    raise WarmlineError(
        f"{scheme.upper()}_PROXY is not an HTTP proxy's URL. Give one like "
        f"http://proxy.example.com:3128, or add {upstream.host} to NO_PROXY."
    )


def _trust() -> ssl.SSLContext:
    """The certificates that Anthropic's SDK trusts."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise WarmlineError(
            f"SSL_CERT_FILE is {os.environ.get('SSL_CERT_FILE')}, which cannot be read as PEM "
            f"certificates ({error.strerror}). Give your CA's file, or unset it."
        ) from error


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
