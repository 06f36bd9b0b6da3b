"""The workers route: the fleet's own command, with a trivial prompt, renews the head they share.

The pool is one thread. Each request in a worker's transcript counts as a request of that
thread, cut down to the head's tokens.
"""

import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import replace

from warmline.clients.claude_code.behaviour import TURN_BEAT, account_of
from warmline.clients.claude_code.child_process import Child, usage_in
from warmline.clients.claude_code.launch import config_folder, restore
from warmline.clients.claude_code.transcripts.parser import read_tail
from warmline.core.events import Answer
from warmline.core.reasons import Reason
from warmline.core.request import UNNAMED_TOOL, Request, Usage
from warmline.core.thread import RouteFacts, Thread
from warmline.engine.external_driver import Observation, Obstacle, RequestKind, this_process
from warmline.errors import WarmlineError
from warmline.providers.anthropic.models import canonical_model
from warmline.providers.anthropic.rules import TTL_1H
from warmline.providers.registry import rules_of
from warmline.routes.live_session import BEAT_PROMPT, project_folder
from warmline.store.enrolments import Pool, enrolment_path

ROUTE = "workers"
PLACEHOLDER = "{prompt}"
LOOK_S = 20
EXIT_WAIT_S = 20


class WorkerRun(NamedTuple):
    answer: Answer
    model: str
    problem: str  # warmline's own words, which are safe to store
    complaint: str = ""  # the command's output, which may hold private text


def pool_name(folder: str) -> str:
    return f"{crc32(os.fsencode(folder)):08x}-workers"


def run_worker(
    command: list[str], folder: str, env: Mapping[str, str], prompt: str, until: float
) -> WorkerRun:
    """Run a worker and read its final result, since some endpoints report no usage per turn."""
    argv = [word.replace(PLACEHOLDER, prompt) for word in command]
    start = time.time()
    with Child(argv, folder, env, prompt if argv == command else "", until) as child:
        for event in (events := child.events()):
            if event.get("subtype") == "init":
                start = time.time()
            elif event.get("type") == "result":
                usage, status = usage_in(event.get("usage")), event.get("api_error_status")
                answer = Answer(start=start, end=time.time(), usage=usage, status=status)
                problem = f"the API answered {status}" if status else "its result had no usage"
                said = str(event.get("result") or "")[:300] if event.get("is_error") else ""
                child.until = time.time() + EXIT_WAIT_S
                deque(events, maxlen=0)  # let it finish, and clear up after itself
                return WorkerRun(answer, _main_model(event), "" if usage else problem, said)
        problem = "the command hung" if child.is_hung else "the command printed no JSON result"
        return WorkerRun(Answer(start=start, end=time.time()), "", problem, child.complaint())


def _main_model(result: dict[str, object]) -> str:
    models = result.get("modelUsage")
    if not isinstance(models, dict) or not models:
        return ""
    return str(max(models, key=lambda name: models[name].get("costUSD") or 0))


class Workers:
    thread = "head"

    def __init__(self, pool: Pool) -> None:
        self.pool, self.session = pool, pool.session
        self.config = config_folder(pool.environment)
        owner = this_process(ROUTE, self.session, account_of(self.config), lead_s=30)
        self.owner = replace(owner, serves_programs=True)
        self._sizes: dict[Path, int] = {}
        self._problem = ""

    def stamp(self) -> object:
        return time.time() // LOOK_S

    def look(self, since: float, closely: bool) -> Observation:
        pool = self.pool
        requests = sorted(self._new_requests(since), key=lambda request: request.start)
        seen = Observation(
            requests=[(self._as_head_request(each), RequestKind.REAL) for each in requests],
            facts=RouteFacts(
                head_tokens=0, shape=replace(TURN_BEAT, input_tokens=pool.tail_tokens)
            ),
        )
        if not enrolment_path(self.session).exists():
            seen.halt = Obstacle(Reason.CLOSED)
        try:
            restore(pool.environment)
        except WarmlineError as error:
            seen.obstacle = Obstacle(Reason.CANNOT_SEND, str(error))
        return seen

    def send(self, thread: Thread, deadline: float) -> Answer:
        pool, env = self.pool, restore(self.pool.environment)
        run = run_worker(pool.command, pool.folder, env, BEAT_PROMPT, thread.expires_at)
        self._problem = run.problem
        return run.answer

    def explain(self, answer: Answer) -> str:
        return self._problem or "their prompt changed, or did not last; run `warmline probe` again"

    def _new_requests(self, since: float) -> list[Request]:
        """The workers' requests since then. File times serve only to skip old transcripts."""
        since = max(since, time.time() - TTL_1H, self.pool.time)
        folder = project_folder(self.config, self.pool.folder)
        sizes, found = {}, []
        for path in folder.parent.glob(f"{folder.name}*/*.jsonl"):
            with suppress(OSError):
                status = path.stat()
                sizes[path] = status.st_size
                if status.st_size != self._sizes.get(path) and status.st_mtime > since - TTL_1H:
                    found += self._worker_requests(read_tail(path, since).requests, since)
        self._sizes = sizes
        return found

    def _worker_requests(self, requests: list[Request], since: float) -> list[Request]:
        if any(each.is_beat for each in requests):
            return []
        return [
            each
            for each in requests
            if each.start > since and each.is_headless and self._is_on_model(each)
            if Path(each.project).is_relative_to(self.pool.folder)
        ]

    def _is_on_model(self, request: Request) -> bool:
        return canonical_model(request.model) == canonical_model(self.pool.model)

    def _as_head_request(self, request: Request) -> Request:
        """Convert a worker's request to one of the pool's thread, cut down to the head's tokens."""
        head = min(self.pool.head_tokens, request.usage.prompt_tokens)
        read = min(head, request.usage.cache_read)
        return replace(
            request,
            session=self.session,
            thread=self.thread,
            project=self.pool.folder,
            usage=Usage(0, read, *rules_of(request).split_writes(head - read, self.pool.ttl_s)),
            ttl_s=self.pool.ttl_s,
            passes=(),
            tools=UNNAMED_TOOL,  # a program spawns the next worker, whatever a person is doing
        )
