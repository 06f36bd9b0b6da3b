"""`warmline watch`: finds the threads to keep warm from outside, and drives them in one loop.

Those are sessions in tmux, enrolled agents and pools of workers.
"""

import logging
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from pathlib import Path

from warmline.clients.claude_code.open_sessions import entry_paths, read_entry
from warmline.core.reasons import Reason
from warmline.engine.external_driver import ExternalDriver, ExternalRoute
from warmline.errors import WarmlineError
from warmline.routes.resume import Resume, has_ended
from warmline.routes.terminal import Terminal
from warmline.routes.workers import Workers
from warmline.store.controls import file_stamp, orders_stamp
from warmline.store.enrolments import Agent, enrolment_paths, enrolments_path, read_enrolment
from warmline.store.paths import client_config_dirs
from warmline.store.settings import Settings, load_settings

# Between rescans, only new and removed files are noticed. A route checks again before it sends.
RESCAN_S = 120

log = logging.getLogger(__name__)

POLL_S = 8  # for changes only, since each beat has its own timer
RETRY_S = 30  # after a step has raised
IDLE_EXIT_S = 60


class Discovery:
    def __init__(self) -> None:
        self.settings = Settings({})
        self._configs = client_config_dirs()
        self._routes: dict[str, ExternalRoute] = {}
        self._stamp: object = None
        self._logged_warnings: set[str] = set()
        self._warnings: set[str] = set()

    @property
    def is_needed(self) -> bool:
        """Whether the daemon has work even with no thread to drive."""
        return bool(self.settings["terminal"] or self.settings["postgres"])

    def routes(self, orders: object) -> dict[str, ExternalRoute]:
        """The routes by owner id. A route stays the same object while its thread is the same."""
        listed = [sorted(entry_paths(each)) for each in self._configs if self.settings["terminal"]]
        stamp = (orders, time.time() // RESCAN_S, file_stamp(enrolments_path()), listed)
        if stamp != self._stamp:
            self._stamp, self._warnings = stamp, set()
            self._reload_settings()
            found = [
                *self._enrolled_routes(),
                *(self._terminal_routes() if self.settings["terminal"] else ()),
            ]
            self._routes = {route.owner.id: route for route in found}
            for warning in sorted(self._warnings - self._logged_warnings):
                log.warning("%s", warning)
            self._logged_warnings = self._warnings
        return self._routes

    def _reload_settings(self) -> None:
        try:
            self.settings = load_settings()
        except WarmlineError as error:
            self._warnings.add(f"{error} No beats are sent until it is fixed.")

    def _terminal_routes(self) -> list[ExternalRoute]:
        routes: list[ExternalRoute] = []
        for config in self._configs:
            for path in sorted(entry_paths(config)):
                entry = read_entry(path)
                if entry is None or entry.is_stale:
                    why = "is stale: its process has gone" if entry else "cannot be read"
                    self._warnings.add(f"Skipping {path}, which {why}.")
                elif not entry.is_headless:
                    known = self._routes.get(f"terminal:{entry.session_id}")
                    is_same = isinstance(known, Terminal) and known.entry.pid == entry.pid
                    routes.append(known if known and is_same else Terminal(config, entry))
        return routes

    def _enrolled_routes(self) -> list[ExternalRoute]:
        routes = []
        for path in enrolment_paths():
            try:
                if route := self._route_for(path):
                    routes.append(route)
            except (WarmlineError, OSError) as error:
                self._warnings.add(str(error))
        return routes

    def _route_for(self, path: Path) -> ExternalRoute | None:
        enrolment = read_enrolment(path)
        if isinstance(enrolment, Agent):
            if has_ended(enrolment):
                path.unlink(missing_ok=True)
                return None
            return self._routes.get(f"resume:{enrolment.session}") or Resume(enrolment)
        known = self._routes.get(f"workers:{path.stem}")
        if isinstance(known, Workers) and known.pool == enrolment:
            return known
        return Workers(enrolment) if enrolment else None


class Daemon:
    def __init__(self, discovery: Discovery, exits_when_idle: bool = False) -> None:
        self.exits_when_idle = exits_when_idle
        self.discovery = discovery
        self.drivers: dict[str, ExternalDriver] = {}
        self.chores: list[Callable[[], None]] = []  # run after each round; they must not block
        self._sending: dict[str, threading.Thread] = {}
        self._problems: dict[str, str] = {}
        self._wake_reader, self._wake_writer = os.pipe()
        self._is_stopping = False

    def stop(self) -> None:
        """Ask the loop to end. This is safe to call from a signal handler."""
        if not self._is_stopping:
            self._is_stopping = True
            os.write(self._wake_writer, b".")

    def run(self) -> None:
        """Loop until stopped, then wait for beats under way so that their answers are recorded."""
        needed_at = time.time()
        while not self._is_stopping:
            wake_at = self.round()
            if self.drivers or self.discovery.is_needed:
                needed_at = time.time()
            elif self.exits_when_idle and time.time() - needed_at > IDLE_EXIT_S:
                break
            wait_s = min(POLL_S, max(0, wake_at - time.time()))
            if select.select([self._wake_reader], [], [], wait_s)[0]:
                os.read(self._wake_reader, 4096)
        self.close()

    def round(self) -> float:
        """Step each thread that needs it. Returns when the next timer is due."""
        orders = orders_stamp()
        self._sending = {name: each for name, each in self._sending.items() if each.is_alive()}
        with self._isolated("Looking for sessions"):
            self._follow(orders)
        wake_at = inf
        for name, driver in self.drivers.items():
            if name in self._sending:
                continue
            if driver.needs_step(orders):
                if driver.is_due:  # a child or tmux may hang, which must hold up no other thread
                    self._sending[name] = threading.Thread(target=self._step, args=(name, driver))
                    self._sending[name].start()
                    continue
                self._step(name, driver)
            wake_at = min(wake_at, driver.wake.at)
        for chore in self.chores:
            with self._isolated("A chore"):
                chore()
        return min(wake_at, time.time() + 1) if self._sending else wake_at

    def close(self) -> None:
        self._is_stopping = True
        for thread in self._sending.values():
            thread.join()
        os.close(self._wake_reader)
        os.close(self._wake_writer)

    def _follow(self, orders: object) -> None:
        routes = self.discovery.routes(orders)
        for name in self.drivers.keys() - self._sending.keys():
            if routes.get(name) is not self.drivers[name].route:
                driver = self.drivers.pop(name)
                with self._isolated(name):
                    driver.halt(Reason.CLOSED)
                self._problems.pop(name, None)
        for name in routes.keys() - self.drivers.keys():
            self.drivers[name] = ExternalDriver(routes[name])

    def _step(self, name: str, driver: ExternalDriver) -> None:
        with self._isolated(name, partial(driver.rest, RETRY_S)):
            driver.step()

    @contextmanager
    def _isolated(self, name: str, recover: Callable[[], None] | None = None) -> Iterator[None]:
        """Log a fault once, and go on with everything else."""
        try:
            yield
        except Exception as error:
            if self._problems.get(name) != str(error):
                is_bug = not isinstance(error, WarmlineError | OSError)
                log.error("%s: %s", name, error, exc_info=is_bug)
            self._problems[name] = str(error)
            if recover:
                recover()
        else:
            self._problems.pop(name, None)
