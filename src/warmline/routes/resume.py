"""The resume route: a throwaway `claude -p --resume` reads a headless session's cache.

Its command resends the session's prefix, saves nothing and runs nothing.
"""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from msgspec.structs import replace

from warmline.clients.claude_code import launch
from warmline.clients.claude_code.behaviour import account_of
from warmline.clients.claude_code.child_process import Child, clear_leftovers, usage_in
from warmline.clients.claude_code.open_sessions import live_entries
from warmline.clients.claude_code.program import parse_version
from warmline.clients.claude_code.transcripts.parser import TranscriptTail, read_tail
from warmline.core.events import Answer
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Request
from warmline.core.thread import Thread
from warmline.engine.external_driver import Observation, Obstacle, this_process
from warmline.engine.processes import began_by, process_start
from warmline.errors import WarmlineError
from warmline.routes.live_session import BEAT_PROMPT, find_transcript, observe
from warmline.store.controls import file_stamp
from warmline.store.enrolments import Agent, enrolment_path, read_enrolment, save_enrolment

STREAMING = ("--output-format", "stream-json", "--verbose", "--include-partial-messages")

ROUTE = "resume"
FIRST_TOKEN_S = 90
CLOCK_SLACK_S = 20  # between the client's times and this process's


@contextmanager
def probe_command(
    agent: Agent, sent_with: Mapping[str, str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the command's arguments, and the variables to add to the session's environment."""
    program, *args = agent.command
    flags, variables = launch.parse_flags(args), {}
    argv = [program, "-p", "--resume", agent.session, *launch.repeated(flags, but=("--settings",))]
    argv += ["--no-session-persistence", "--max-turns", "1", *STREAMING]
    if launch.has_flag(flags, "--permission-prompt-tool"):
        argv += ["--permission-prompts", "none"]
    # In 2.1.358 a run that prints no stream omits thinking, which is part of the cache key.
    if sent_with.get("thinking display") == "omitted":
        argv += ["--thinking-display", "omitted"]
        variables["CLAUDE_CODE_THINKING_DISPLAY_UPDATES"] = "0"
    # The settings go in a private file, since they may hold secrets that `ps` would show.
    with NamedTemporaryFile("w", prefix="warmline-", suffix=".json") as file:
        json.dump(
            _without_tools_or_hooks(Path(agent.folder), launch.values_of(flags, "--settings")), file
        )
        file.flush()
        yield [*argv, "--settings", file.name], variables


def _without_tools_or_hooks(folder: Path, given: list[str]) -> dict[str, Any]:
    text = given[-1].lstrip() if given else "{}"
    try:
        settings = json.loads(text if text.startswith("{") else (folder / text).read_bytes())
        # A rule to deny would take tools out of the prefix. A rule to ask, with nobody there to
        # answer, leaves them in and lets none run, however late the kill comes.
        permissions = {**settings.get("permissions", {}), "ask": ["*"]}
    except (ValueError, TypeError, AttributeError):
        raise WarmlineError("its --settings is not a JSON object") from None
    return {**settings, "disableAllHooks": True, "permissions": permissions}


class Resume:
    thread = MAIN

    def __init__(self, agent: Agent, is_enrolled: bool = True) -> None:
        self.agent, self.session, self.is_enrolled = agent, agent.session, is_enrolled
        self.config = launch.config_folder(agent.environment)
        owner = this_process(ROUTE, self.session, account_of(self.config), lead_s=25)
        self.owner = replace(owner, serves_programs=True)
        self.complaint = ""
        self._transcript: Path | None = None
        self._tail = TranscriptTail()
        self._problem = ""
        self._is_running = True
        # The launch's time, and a time by which that launch had ended.
        self._launch_ended: tuple[float, float] | None = None

    def stamp(self) -> object:
        self._is_running = self._is_running and self._runs_a_turn()
        transcript = self._transcript and not self._is_running and file_stamp(self._transcript)
        return self._is_running, transcript, file_stamp(enrolment_path(self.session))

    def look(self, since: float, closely: bool) -> Observation:
        is_over = self._has_ended()
        self._is_running = self._runs_a_turn()
        self._transcript = find_transcript(self.config, self.session, self.agent.folder)
        self._tail = read_tail(self._transcript, since) if self._transcript else TranscriptTail()
        seen = observe(self._tail, self.config, self.agent.folder)
        if is_over:
            seen.halt = Obstacle(Reason.CLOSED)
        elif self._is_running:
            seen.is_working = True
        elif seen.is_working:
            seen.is_working = False
            seen.halt = Obstacle(Reason.PREFIX_CHANGED, "its last turn did not finish")
        elif self._ran_unrecorded():
            detail = "its last turn was not launched with `warmline run`"
            seen.halt = Obstacle(Reason.PREFIX_CHANGED, detail)
        elif self._tail.requests:
            seen.obstacle = self._obstacle(self._tail.requests[-1], closely)
        return seen

    def send(self, thread: Thread, deadline: float) -> Answer | Obstacle:
        if self._has_ended():
            return Obstacle(Reason.CLOSED)
        env, began = launch.restore(self.agent.environment), time.time()
        try:
            with probe_command(self.agent, self._tail.settings) as (argv, variables):
                child = Child(argv, self.agent.folder, env | variables, BEAT_PROMPT, deadline)
                with child:
                    return self._first_usage(child, began)
        finally:
            clear_leftovers(self.config, self.session, began)

    def explain(self, answer: Answer) -> str:
        if answer.usage is None:
            return self._problem
        differing = launch.changed(self.agent, self.agent.prefix, None) if self.is_enrolled else []
        part = "the messages or the thinking settings" if answer.usage.cache_read else "the tools"
        suspects = self._problem or ", ".join(differing) or "no recorded flag or file"
        missed = f"the prefix differed from {part} on; changed since the launch: {suspects}"
        if self.is_enrolled and not self._has_ended():
            save_enrolment(replace(self.agent, missed=missed))
        return missed

    def _first_usage(self, child: Child, began: float) -> Answer:
        """Wait for the first usage in the stream. By then the cache has been renewed."""
        start, status, self._problem = None, None, ""
        for event in child.events():
            inner = event.get("event") or {}
            if event.get("subtype") == "init":  # the request follows at once
                start, child.until = time.time(), time.time() + FIRST_TOKEN_S
            # Some gateways send zeros at first, and the usage only at the end.
            message = inner.get("message") or {}
            if message.get("model") not in (None, self._tail.requests[-1].model):
                self._problem = f"the model, to {message['model']}"
            if usage := usage_in(message.get("usage") or inner.get("usage")):
                return Answer(start=start or began, end=time.time(), usage=usage)
            status = event.get("api_error_status") or status
        self.complaint = child.complaint()
        if not status:
            self._problem = "the client hung" if child.is_hung else "the client gave no usage"
        return Answer(start=start or began, end=time.time(), status=status, unsent=start is None)

    def _obstacle(self, last: Request, closely: bool) -> Obstacle | None:
        agent, version = self.agent, parse_version(last.version or "") or ()
        if agent.missed:
            return Obstacle(Reason.MISSED, agent.missed)
        if not last.is_headless:
            return Obstacle(Reason.UNMAPPED, "its last turn was interactive, which a probe is not")
        if last.start < agent.time and self.is_enrolled:
            return Obstacle(Reason.PREFIX_CHANGED, "its latest launch made no request")
        try:
            launch.restore(agent.environment)
        except WarmlineError as error:
            return Obstacle(Reason.CANNOT_SEND, str(error))
        if not closely:
            return None
        if any(entry.session_id == self.session for entry in live_entries(self.config)):
            return Obstacle(Reason.IN_USE, "another process has it open")
        if self.is_enrolled:
            differing = launch.changed(agent, agent.prefix, version)
        else:
            differing = launch.written_since(agent, last.start, version)
        if version < launch.FIRST_THAT_APPENDS and _day(agent.time) != _day(time.time()):
            differing.append("the date")
        detail = f"since its last turn began, this changed: {', '.join(differing)}"
        return Obstacle(Reason.PREFIX_CHANGED, detail) if differing else None

    def _ran_unrecorded(self) -> bool:
        """Whether a request came after the recorded launch ended, perhaps with other flags."""
        if not self._launch_ended or self._launch_ended[0] != self.agent.time:
            self._launch_ended = self.agent.time, time.time()
        ended_by = self._launch_ended[1] + CLOCK_SLACK_S
        return any(request.start > ended_by for request in self._tail.requests)

    def _runs_a_turn(self) -> bool:
        return self.is_enrolled and began_by(process_start(self.agent.pid), self.agent.time)

    def _has_ended(self) -> bool:
        if not self.is_enrolled:
            return False
        agent = read_enrolment(enrolment_path(self.session))
        if not isinstance(agent, Agent):
            return True
        self.agent = agent
        return has_ended(agent)


def has_ended(agent: Agent) -> bool:
    is_orphan = agent.while_pid and not began_by(process_start(agent.while_pid), agent.time)
    return bool(is_orphan) or time.time() > agent.ends_at


def _day(at: float) -> tuple[int, ...]:
    return time.localtime(at)[:3]
