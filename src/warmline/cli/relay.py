"""The mod's entry point: it reads a report on stdin, prints orders, and avoids slow imports."""

import os
import sys
import time
from contextlib import suppress

import msgspec

from warmline.clients.claude_code.plugin_files import refresh_plugin
from warmline.engine.status_snapshots import publish_collapse, verdict_of
from warmline.engine.transaction import transaction
from warmline.routes.plugin import mod
from warmline.routes.plugin.messages import ColdWarning, ModReport, Orders
from warmline.store.status_snapshot import is_shown_since
from warmline.views.notices import (
    TROUBLES,
    cold_send_notice,
    collapse_notice,
    collapse_summary,
    compaction_notice,
    compaction_saving_notice,
    session_line,
)

STATUS_LINE_LAG_S = 60  # the client may not yet have redrawn its status line for a request


def main() -> None:
    report = msgspec.json.decode(sys.stdin.buffer.read(), type=ModReport)
    with transaction(mod.owner_of(report, os.getppid()), time.time) as work:
        exchange = mod.exchange(work, report)
    sys.stdout.buffer.write(msgspec.json.encode(with_words(exchange, report.session)))
    if exchange.is_first:
        refresh_plugin()


def with_words(exchange: mod.Exchange, session: str) -> Orders:
    """Adds the on-screen text to the orders, and saves the last collapse for the status line."""
    orders, main = exchange.orders, exchange.main
    if main and main.decision and not main.thread.has_ended:
        orders.verdict = verdict_of(main.decision)
        orders.is_line_a_warning = main.decision.reason in TROUBLES
        is_repeat = is_shown_since(session, main.thread.request.start - STATUS_LINE_LAG_S)
        if exchange.shows_status and (orders.is_line_a_warning or not is_repeat):
            orders.line = session_line(main.thread, main.decision, exchange.totals, exchange.time)
    orders.notices = [collapse_notice(each, exchange.units) for each in exchange.collapses]
    orders.notices += map(compaction_notice, exchange.compactions)
    orders.notices += map(compaction_saving_notice, exchange.compaction_savings_usd)
    if send := exchange.cold_send:
        orders.cold_warning = ColdWarning(send.since, cold_send_notice(send, exchange.units))
    if exchange.collapse:
        with suppress(OSError):
            publish_collapse(session, collapse_summary(exchange.collapse))
    return orders


if __name__ == "__main__":
    main()
