"""Finds what the daemon keeps warm: open sessions, enrolled agents and worker pools."""

import logging
import time
from pathlib import Path

from warmline.clients.claude_code.open_sessions import entry_paths, read_entry
from warmline.engine.external_driver import ExternalRoute
from warmline.errors import WarmlineError
from warmline.routes.resume import Resume, has_ended
from warmline.routes.terminal import Terminal
from warmline.routes.workers import Workers
from warmline.store.controls import file_stamp
from warmline.store.enrolments import Agent, enrolment_paths, enrolments_path, read_enrolment
from warmline.store.paths import client_config_dirs
from warmline.store.settings import Settings, load_settings

# Between rescans, only new and removed files are noticed. A route checks again before it sends.
RESCAN_S = 120

log = logging.getLogger(__name__)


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
