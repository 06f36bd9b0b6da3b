"""Enrols a headless session as its turn is launched, so that a probe can repeat that launch."""

import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from warmline.clients.claude_code import launch
from warmline.clients.claude_code.launch import (
    Flag,
    has_flag,
    holds_secret,
    parse_flags,
    record,
    repeated,
    values_of,
)
from warmline.clients.claude_code.program import find_client
from warmline.clients.claude_code.transcripts.parser import read_tail
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.timing import RETRY_S
from warmline.engine.external_driver import ExternalDriver
from warmline.errors import WarmlineError
from warmline.routes.resume import Resume
from warmline.store.controls import announce_change
from warmline.store.database import writing
from warmline.store.enrolments import (
    Agent,
    enrolment_path,
    enrolment_paths,
    read_enrolment,
    save_enrolment,
)
from warmline.store.paths import client_config_dirs
from warmline.store.threads import save_name
from warmline.wording.quantities import short_id

QUEUE_TRIES = 5
_CLIENT = re.compile(r"(\S*/)?claude(-code(@\S+|/cli\.js)?)?")
_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/\w+)/fd/\d+")
_FILE_FLAGS = (
    *("--mcp-config", "--settings", "--agents"),
    *("--system-prompt-file", "--append-system-prompt-file"),
)


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return os.path.abspath(path)
    raise WarmlineError(f"There is no program {name!r}. Write: warmline run claude -p ...")


def enrol(argv: list[str], for_s: float, while_pid: int | None) -> list[str]:
    """Enrol a launch. Returns the command to run, with a session id added if it had none."""
    program, *args = argv
    if not Path(program).name.startswith("claude") and any(map(_CLIENT.fullmatch, args)):
        name = Path(program).name
        raise WarmlineError(f"Put `warmline run` after `{name}`, right before `claude`.")
    flags = parse_flags(args)
    if not has_flag(flags, "-p", "--print") or has_flag(flags, "--no-session-persistence"):
        raise WarmlineError("Only a saved, headless session (-p) can be kept warm.")
    session = _named_session(flags)
    if session is None:
        session = str(uuid.uuid4())
        argv = [program, "--session-id", session, *args]
    try:
        agent = _launch(session, os.getcwd(), program, flags)
    except WarmlineError:
        enrolment_path(session).unlink(missing_ok=True)  # it describes an earlier launch
        raise
    agent = replace(agent, ends_at=agent.time + for_s, while_pid=while_pid)
    with suppress(WarmlineError):  # a damaged record is replaced
        before = read_enrolment(enrolment_path(session))
        if isinstance(before, Agent) and _is_same_launch(before, agent):
            agent = replace(agent, missed=before.missed)
    save_enrolment(agent)
    if names := values_of(flags, "-n", "--name"):
        with suppress(WarmlineError), writing() as db:
            save_name(db, session, names[-1].encode(errors="replace").decode())
    return argv


def find_agent(name: str, args: list[str]) -> tuple[Agent, bool]:
    """Find a session by the start of its id. Also returns whether it is enrolled.

    A session that is not enrolled is assumed to have been launched from here, with these flags.
    """
    transcripts = {
        path.stem: path
        for config in client_config_dirs()
        for path in config.glob("projects/*/*.jsonl")
    }
    sessions = {*transcripts, *(path.stem for path in enrolment_paths())}
    matches = sorted(session for session in sessions if name and session.startswith(name))
    if len(matches) != 1:
        many = f"{name!r} could be any of {', '.join(matches[:5])}. Give more of the id."
        raise WarmlineError(many if matches else f"No session is called {name!r}.")
    [session] = matches
    if isinstance(agent := read_enrolment(enrolment_path(session)), Agent):
        if args:
            raise WarmlineError(
                f"`warmline run` recorded the flags of {short_id(session)}. Give none."
            )
        return agent, True
    return _as_launched_here(session, transcripts.get(session), parse_flags(args)), False


def _as_launched_here(session: str, transcript: Path | None, flags: list[Flag]) -> Agent:
    requests = read_tail(transcript).requests if transcript else []
    if not requests:
        raise WarmlineError(f"{session} has made no request, so it has no cache.")
    last = requests[-1]
    agent = _launch(session, last.project, find_client(), flags)
    return replace(agent, time=last.start)


def _launch(session: str, folder: str, program: str, flags: list[Flag]) -> Agent:
    for name, values in flags:
        if any(_may_hold_secret(name, value) for value in values):
            raise WarmlineError(f"Inline {name} may hold a secret. Put it in a file.")
        if name in _FILE_FLAGS and any(map(_is_pipe, values)):
            raise WarmlineError(f"{name} is a pipe, which only one reader gets. Put it in a file.")
    agent = Agent(
        session=session,
        folder=folder,
        command=[program, *repeated(flags)],
        environment=record(os.environ),
        time=time.time(),
        pid=os.getpid(),
        prefix={},
        ends_at=0,
    )
    return replace(agent, prefix=launch.digests(agent))


def _may_hold_secret(flag: str, value: str) -> bool:
    if flag == "--plugin-url":
        return "?" in value or holds_secret([value])
    if not value.lstrip().startswith("{"):
        return False
    if flag == "--settings":
        return holds_secret([value]) or '"env"' in value
    return flag == "--mcp-config" or (flag == "--agents" and '"mcpServers"' in value)


def _is_pipe(value: str) -> bool:
    is_special = os.path.exists(value) and not os.path.isfile(value)
    return is_special or bool(_DESCRIPTOR.fullmatch(value))


def _named_session(flags: list[Flag]) -> str | None:
    """The session id that the flags name, or None if they start a session with no id yet."""
    named = values_of(flags, "--session-id")
    if not named and has_flag(flags, "--fork-session"):
        return None
    resuming = ("-r", "--resume", "-c", "--continue", "--from-pr", "--teleport")
    if not named and not has_flag(flags, *resuming):
        return None
    named = named or values_of(flags, "-r", "--resume")
    if not named or not re.fullmatch(r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}", named[-1]):
        raise WarmlineError("Name the session by its id: --resume ID.")
    return named[-1]


def _is_same_launch(one: Agent, other: Agent) -> bool:
    same_command = (one.command, one.folder) == (other.command, other.folder)
    return same_command and one.environment.plain == other.environment.plain


class BeatResult(Struct, frozen=True, kw_only=True):
    session: str
    sent: bool
    hit: bool
    usage: Usage | None
    decision: Decision  # the decision after the beat
    client_said: str


def beat_now(session: str, flags: list[str]) -> BeatResult:
    """Send one beat on demand, under every guard but the forecast of a return."""
    route = Resume(*find_agent(session, flags))
    driver = ExternalDriver(route)
    driver.step(at_once=True)
    for _ in range(QUEUE_TRIES):  # other beats' answers, or a team's grant, make room in seconds
        if driver.decision and driver.decision.reason is Reason.QUEUED:
            time.sleep(RETRY_S)
            driver.step(at_once=True)
    decision, answer = driver.decision, driver.answer
    if decision and decision.action is Action.BEAT:
        driver.step(may_send=False)
        decision = driver.decision
    announce_change()  # so that a running daemon takes the thread back
    usage = answer.usage if answer else None
    return BeatResult(
        session=route.session,
        sent=answer is not None and not answer.unsent,
        hit=bool(usage and driver.thread and not driver.thread.halt),
        usage=usage,
        decision=decision or Decision(Action.STOP, Reason.COLD),
        client_said=route.complaint,
    )
