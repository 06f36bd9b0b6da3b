"""Files that show API use where there is no traffic: a running proxy, and an unused client."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from warmline.store.paths import home, write_private


class Proxy(Struct, frozen=True):
    pid: int
    started_at: float
    observe_only: bool


@contextmanager
def proxy_listed(proxy: Proxy) -> Iterator[None]:
    """List a proxy while the block runs. It must serve even if nothing can be written."""
    path = home() / "proxies" / f"{proxy.pid}.json"
    with suppress(OSError):
        write_private(path, json.encode(proxy))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def listed_proxies() -> Iterator[Proxy]:
    """A proxy that was killed is still listed."""
    for path in sorted(home().glob("proxies/*.json")):
        with suppress(OSError, DecodeError):
            yield json.decode(path.read_bytes(), type=Proxy)


def unused_client_sign() -> Path:
    """The library writes this file when a program has made no call through `keep_warm`."""
    return home() / "unused-client"
