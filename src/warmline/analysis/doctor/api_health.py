"""Checks that the library and the proxy see traffic, and can keep it warm."""

import os
from collections.abc import Iterator
from contextlib import suppress

from warmline.analysis.doctor.health import Check, LedgerRows, Verdict, check_last_beat, check_store
from warmline.clients.api.parser import read_log
from warmline.clients.claude_code.doctor.week import WEEK_S, Week
from warmline.clients.claude_code.hook_files import installed_hook_routes
from warmline.clients.claude_code.plugin_files import marketplace_path
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.processes import is_running
from warmline.engine.proxies import running_proxies
from warmline.errors import WarmlineError
from warmline.store.api_log import CACHEABLE_TOKENS, log_files
from warmline.store.api_signs import unused_client_sign
from warmline.store.api_totals import latest_api_threads
from warmline.store.database import reading
from warmline.wording.quantities import count, duration, first_few

MOST_PROCESSES = 5


def check_api(now: float) -> Iterator[Check]:
    """Checks the library and the proxy, if either has been used on this machine."""
    latest: list[Thread] = []
    times = []
    with suppress(WarmlineError, OSError), reading() as db:  # `check_store` reports the error
        latest = latest_api_threads(db)
        times += [thread.requested_at for thread in latest]
    with suppress(OSError):
        times += [path.stat().st_mtime for path in log_files()]
    observes = {t.owner.pid: t.halt is Reason.OBSERVING for t in latest if is_running(t)}
    observes |= {proxy.pid: proxy.observe_only for proxy in running_proxies()}
    pids = [f"pid {pid}" + " (only observing)" * only for pid, only in observes.items()]
    detail = (
        f"Following {first_few(pids, MOST_PROCESSES)}" if pids else "No process has a conversation"
    )
    if times:
        ago = duration(max(0, now - max(times)))
        yield Check("api", Verdict.OK, f"{detail}; last active {ago} ago")
    elif pids:
        yield Check("api", Verdict.OK, f"{detail}, a proxy that has had no request yet")
    with suppress(OSError):
        yield from _check_caching(now)
    with suppress(OSError):
        if unused_client_sign().stat().st_mtime > max([now - WEEK_S, *times]):
            detail = "A program called keep_warm, but made no call through it."
            fix = "Use the copy that it returns: `client = keep_warm(client)`."
            yield Check("api", Verdict.WARN, detail, fix)


def _check_caching(now: float) -> Iterator[Check]:
    """Reads only the file of the request log that was written last, since each can be large."""
    path = max(log_files(), key=os.path.getmtime, default=None)
    requests = read_log(str(path)).requests if path else []
    usages = [request.usage for request in requests if request.start > now - WEEK_S]
    is_cacheable = any(usage.input >= CACHEABLE_TOKENS for usage in usages)
    if is_cacheable and not any(usage.cached_tokens for usage in usages):
        detail = (
            f"Nothing is cached, so nothing can be kept warm ({count(len(usages), 'request')})."
        )
        fix = 'Add `cache_control={"type": "ephemeral"}` to your requests.'
        yield Check("api", Verdict.WARN, detail, fix)


def checks_for_api_alone(week: Week, now: float) -> list[Check]:
    """All the checks for a machine that has API traffic and does not use Claude Code, or none."""
    uses_claude = week.runs or marketplace_path().exists() or installed_hook_routes()
    if uses_claude or not (api := list(check_api(now))):
        return []
    return [*api, check_last_beat(LedgerRows((), now), now, can_try=False), *check_store()]
