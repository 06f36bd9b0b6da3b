"""The proxies that are running on this machine."""

from warmline.engine.processes import began_by, process_start
from warmline.store.api_signs import Proxy, listed_proxies


def running_proxies() -> list[Proxy]:
    return [each for each in listed_proxies() if began_by(process_start(each.pid), each.started_at)]
