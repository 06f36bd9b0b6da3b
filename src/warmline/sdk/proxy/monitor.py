"""What the proxy shows of itself: its metrics, and each state in which it is degraded."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum

from msgspec import to_builtins
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from warmline.core.request import Request, Usage
from warmline.errors import WarmlineError
from warmline.sdk.faults import log
from warmline.sdk.metrics import FIGURES
from warmline.sdk.proxy.held_requests import MemoryCap
from warmline.sdk.proxy.upstream import Failure
from warmline.sdk.worker import current_worker
from warmline.store.api_log import service_name
from warmline.store.api_traffic import api_totals
from warmline.store.controls import copy_pauses
from warmline.store.database import LedgerBusyError, ledger_path, reading, writing
from warmline.store.settings import load_settings

# Each service adds series to the metrics and files to the log, so those past this many are pooled.
MOST_SERVICES = 100
OTHER_SERVICES = "other"
STATUSES = ("2xx", "3xx", "4xx", "5xx", "cancelled")
BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
CHECK_S = 5
LOCK_WAIT_S = 2
LASTS_S = 60  # how long an event keeps its state on


class Degraded(StrEnum):
    """In each of these states the proxy still takes requests."""

    LEDGER = "ledger_unwritable"
    LOG = "log_unwritable"
    SETTINGS = "settings_invalid"
    MEMORY_FULL = "memory_full"
    SHEDDING = "shedding"
    LATE_BEATS = "beats_late"
    UPSTREAM = "upstream_unreachable"
    EXPORT = "export_failing"


class Health:
    def __init__(self) -> None:
        self.lasting: dict[Degraded, str | None] = dict.fromkeys(Degraded)
        self.dsn: str | None = None  # from the last settings that were valid
        self._events: dict[Degraded, tuple[float, str, int]] = {}  # the last one, and the count
        self._logged: dict[Degraded, str] = {}

    def note(self, state: Degraded, problem: str, times: int = 1) -> None:
        _, _, count = self._events.get(state, (0, "", 0))
        self._events[state] = time.monotonic(), problem, count + times

    def problems(self) -> dict[Degraded, str]:
        now, worker = time.monotonic(), current_worker()
        found = self.lasting | {Degraded.LOG: worker.log_problem}
        checked = found[Degraded.LEDGER] and f"No beats are sent. {found[Degraded.LEDGER]}"
        found[Degraded.LEDGER] = checked or worker.ledger_problem
        for state, (at, problem, _) in self._events.copy().items():
            found[state] = problem if now - at < LASTS_S else None
        return {state: problem for state, problem in found.items() if problem}

    def log_changes(self, is_last: bool = False) -> None:
        before, self._logged = self._logged, self.problems()
        for state in Degraded:
            problem, facts = self._logged.get(state), dict[str, object](state=state)
            if problem and state not in before:
                log.warning("Degraded (%s): %s", state, problem, extra={"facts": facts})
            if (is_last or not problem) and (event := self._events.pop(state, None)):
                ended = "Ended (%s). Requests or beats affected: %d."
                log.info(ended, state, event[2], extra={"facts": {**facts, "count": event[2]}})
            elif state in before and not problem:
                log.info("Ended (%s).", state, extra={"facts": facts})

    def keep_checking(self, checked: threading.Event, stop: threading.Event) -> None:
        """Try the settings and the ledger, so that a fault shows before any traffic meets it.

        This has a thread of its own, because the wait for a locked ledger is long.
        """
        was_locked = False
        while not stop.is_set():
            try:
                self.dsn, self.lasting[Degraded.SETTINGS] = load_settings()["postgres"], None
            except (WarmlineError, OSError) as error:
                self.lasting[Degraded.SETTINGS] = f"No beats are sent. {error}"
            try:
                with writing(LOCK_WAIT_S) as db:
                    copy_pauses(db, time.time())  # an older release may have made them
                self.lasting[Degraded.LEDGER], was_locked = None, False
            except LedgerBusyError:
                if was_locked:  # once, it may have been the proxy's own busy worker
                    problem = f"{ledger_path()} is locked. End the process that holds it."
                    self.lasting[Degraded.LEDGER] = problem
                was_locked = True
            except Exception as error:  # whatever it is, the checks must go on
                self.lasting[Degraded.LEDGER] = str(error)
            checked.set()
            stop.wait(CHECK_S)


class Monitor:
    """Counts this process's traffic. Every series is there from zero."""

    def __init__(self, memory: MemoryCap) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.health, self._memory = Health(), memory
        self._registry = registry = CollectorRegistry()
        registry.register(_LedgerFigures())

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"warmline_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"warmline_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(f"warmline_{name}", about, buckets=BUCKETS_S, registry=registry)

        self.requests = counter("requests", "Requests that have ended.", "service", "status")
        self.failures = counter("upstream_errors", "Calls to the API that went wrong.", "kind")
        self.first_byte_s = histogram("first_byte_seconds", "From a request to its reply's start.")
        self.duration_s = histogram("request_seconds", "From a request to its reply's end.")
        self.open_requests = 0
        gauge("open_requests", "Requests under way.").set_function(lambda: self.open_requests)
        self._tokens = counter("tokens", "Tokens billed, apart from beats.", "service", "kind")
        self._waste = counter("waste_dollars", "Waste that shows as a request ends.", "service")
        self._shed = counter("shed_requests", "Requests of which only the usage was logged.")
        self._no_room = counter("no_room_requests", "Requests denied beats for lack of memory.")
        self._late = counter("late_beats", "Beats that were due and could not go in time.")
        self._degraded = gauge("degraded", "1 while the proxy is in this state.", "state")
        self._held = gauge("held_bytes", "Requests that this proxy has in memory.")
        gauge("tracking_bytes", "All else, estimated.").set_function(lambda: memory.object_bytes)
        self._services: set[str] = set()
        self._worker_counts = 0, 0
        self.admit_service("")
        for kind in Failure:
            self.failures.labels(kind)

    def admit_service(self, name: str) -> str:
        """The name under which a service is counted."""
        if name not in self._services:
            name = name if len(self._services) <= MOST_SERVICES else OTHER_SERVICES
            self._services.add(name)
            for status in STATUSES:
                self.requests.labels(name, status)
            self._count_usage(name, Usage(), 0)
        return name

    def count_answer(self, request: Request, waste_usd: float, is_shed: bool) -> None:
        """The worker calls this, on its own thread."""
        for each in request.billed_passes:
            self._count_usage(service_name(request.project), each.usage, waste_usd)
            waste_usd = 0
        if is_shed:
            self._shed.inc()
            problem = (
                "Some requests are forwarded with no beats, and only their usage is logged. "
                "Raise --max-held-mb, or add a replica."
            )
            self.health.note(Degraded.SHEDDING, problem)

    def count_no_room(self, requests: int = 1) -> None:
        self._no_room.inc(requests)
        problem = "Some requests get no beats. Raise --max-held-mb, or add a replica."
        self.health.note(Degraded.MEMORY_FULL, problem, requests)

    def measure(self) -> None:
        self._memory.measure_objects()
        worker, (late_before, away_before) = current_worker(), self._worker_counts
        self._worker_counts = late, away = worker.late_beats, worker.turned_away
        if late > late_before:
            self._late.inc(late - late_before)
            problem = "Some beats could not go in time. Give the proxy more CPU, or add a replica."
            self.health.note(Degraded.LATE_BEATS, problem, late - late_before)
        if away > away_before:
            self.count_no_room(away - away_before)

    async def render(self) -> bytes:
        self._held.set(self._memory.held_bytes)
        problems = self.health.problems()
        for state in Degraded:
            self._degraded.labels(state).set(state in problems)
        return await asyncio.to_thread(generate_latest, self._registry)

    def _count_usage(self, service: str, usage: Usage, waste_usd: float) -> None:
        for kind, tokens in to_builtins(usage).items():
            self._tokens.labels(service, kind).inc(tokens)
        self._waste.labels(service).inc(max(0, waste_usd))


class _LedgerFigures(Collector):
    """These are left out while the ledger cannot be read, since a zero would look like a reset."""

    def collect(self) -> Iterator[Metric]:
        totals = None
        with suppress(WarmlineError, OSError), reading() as db:
            totals = api_totals(db, time.time())
        if totals is None:
            return
        for figure in FIGURES:
            kind = CounterMetricFamily if figure.label else GaugeMetricFamily
            names = [figure.label] if figure.label else []
            family = kind(f"warmline_{figure.name}", figure.about, labels=names)
            for labels, value in figure.values(totals):
                family.add_metric(list(labels.values()), value)
            yield family
