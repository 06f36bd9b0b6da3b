"""Every route behind one interface, on a clock that the test moves.

The routes are the real ones. What stands in is the client: a transcript that the test writes, a
script that prints a client's events, and a pane that echoes.
"""

import json
import os
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import anthropic
import httpx2
import msgspec

from tests.support.agents import Agent, settle_library
from tests.support.api import tool_call
from tests.support.mod import Mod, client_usage, ledger_beats
from warmline.clients.claude_code.launch import record
from warmline.clients.claude_code.open_sessions import entry_path, read_entry
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.engine.external_driver import ExternalDriver
from warmline.routes import terminal
from warmline.routes.channel import Channel
from warmline.routes.enrolment import enrol
from warmline.routes.hooks import SMALLEST_REPLY, TurnNote, read_turn, write_turn
from warmline.routes.live_session import BEAT_PROMPT
from warmline.routes.resume import Resume
from warmline.routes.terminal import Screen
from warmline.routes.wake import Wake
from warmline.routes.workers import Workers, pool_name
from warmline.sdk import conversation, keep_warm, worker
from warmline.store import threads
from warmline.store.controls import orders_stamp
from warmline.store.database import reading
from warmline.store.enrolments import Pool, enrolment_path, read_enrolment, save_enrolment
from warmline.store.paths import client_config_dirs

TOKENS = 150_000
MODEL = "claude-opus-5-6"
SECRET_WORDS = "the merger closes on Friday"


class World(ExitStack):
    """Takes over `time.time`, and holds a project folder."""

    def __init__(self, monkeypatch, folder):
        super().__init__()
        self.monkeypatch, self.folder, self.now = monkeypatch, folder, time.time()
        self.project, self.config = folder / "shop", client_config_dirs()[0]
        self.project.mkdir(exist_ok=True)
        monkeypatch.chdir(self.project)
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.set_back_s = 0
        monkeypatch.setattr("warmline.engine.transaction.clock_skew", lambda: -self.set_back_s)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)

    @property
    def just_now(self):
        """A transcript's rounding must not put a row ahead of a clock that stands still."""
        return self.now - 0.002


class Driver:
    answer = "hit"  # what the next beats get: also "miss", or "nothing"

    def __init__(self, world):
        self.world, self.sent = world, []

    @property
    def read_tokens(self):
        return {"hit": TOKENS, "miss": 0}[self.answer]

    @property
    def thread(self):
        with reading() as db:
            return next(k for k in threads.all_threads(db) if k.session == self.session)

    @property
    def beats(self):
        return [beat for beat in ledger_beats() if beat.route == self.name]


class PluginDriver(Driver):
    name = "plugin"

    def __init__(self, world, session="5e551011-0000-4000-8000-000000000000"):
        super().__init__(world)
        self.session = session
        self.mod = Mod(session, str(world.project), world.now)

    def request(self, by_person=True, read=0):
        self.mod.now = self.world.now
        self.mod.request(by_person=by_person, read=read, written=TOKENS - read + 1)

    def idle(self, seconds):
        world, mod = self.world, self.mod
        until, mod.now = world.now + seconds, world.now
        notes = [{"kind": "halt", "thread": "main", "reason": "clock_jumped"}]
        orders = mod.sync(*notes * bool(world.set_back_s))  # the mod watches the clock itself
        while (at := orders.beats[0].at if orders.beats else orders.review_at) and at <= until:
            world.now = mod.now = at
            events = []
            if orders.beats:
                self.sent.append(at)
                usage = None
                if self.answer != "nothing":
                    usage = client_usage(self.read_tokens, TOKENS - self.read_tokens, output=1)
                events = [mod.answer_event(orders.beats[0], usage=usage)]
            orders = mod.sync(*events)
        world.now = until

    def restart(self):
        """Its process is a new one at every report."""

    def close(self):
        self.mod.sync({"kind": "halt", "thread": "main", "reason": "closed"})


class TendedDriver(Driver):
    entrypoint = "cli"

    def __init__(self, world, script=None):
        super().__init__(world)
        self.script = script or Script(cwd=str(world.project), at=world.now, ttl="5m")
        self.session = self.script.session
        self.prepare()
        self.restart()

    def restart(self):
        self.driver = ExternalDriver(self.new_route())

    def request(self, by_person=True, read=0):
        self.script.at, self.script.cached_tokens = self.world.just_now, max(read, TOKENS)
        origin = {"kind": "human" if by_person else "task-notification"}
        self.script.prompt(0, SECRET_WORDS, origin=origin)
        self.reply(read)
        self.tick()

    def reply(self, read, **options):
        usage = {"output_tokens": 5}
        self.script.reply(1, read=read, usage=usage, entrypoint=self.entrypoint, **options)
        self.save()

    def save(self):
        written = self.script.save(self.world.folder / "drafts")
        folder = (
            self.world.config
            / "projects"
            / "".join(each if each.isalnum() else "-" for each in self.script.cwd)
        )
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(written, (self.world.now, self.world.now))
        written.replace(folder / written.name)

    def idle(self, seconds, beside=()):
        until, drivers = self.world.now + seconds, (self, *beside)
        while self.world.now < until:
            for driver in drivers:
                driver.tick()
            timers = (each.driver.wake.at for each in drivers)
            self.world.now = max(self.world.now + 0.01, min(until, self.world.now + 20, *timers))

    def tick(self):
        if self.driver.needs_step(orders_stamp()):
            self.driver.step()


class LiveDriver(TendedDriver):
    def prepare(self):
        self.entry_path = entry_path(self.world.config, os.getpid())
        self.entry_path.parent.mkdir(exist_ok=True)
        self.entry = {"pid": os.getpid(), "sessionId": self.session, "cwd": self.script.cwd}
        self.register(startedAt=(self.world.now - 1) * 1000, status="idle")

    def register(self, **fields):
        self.entry |= fields
        self.entry["padding"] = self.entry.get("padding", "") + "."  # so that its size changes
        self.entry_path.write_text(json.dumps(self.entry))

    def close(self):
        self.register(sessionId="after-a-clear")

    def take_up(self):
        """The client makes a turn of the beat."""
        self.sent.append(self.world.now)
        if self.answer != "nothing":
            self.script.at = self.world.just_now
            self.write_beat()
            self.reply(self.script.cached_tokens if self.answer == "hit" else 0)


class WakeDriver(LiveDriver):
    name = "wake"

    def new_route(self):
        return Wake(self.world.config, read_entry(self.entry_path))

    def tick(self):
        super().tick()
        if self.driver.route.notice:
            self.take_up()
            self.restart()

    def write_beat(self):
        summary = "<task-notification>\n<summary>warmline beat</summary>\n</task-notification>"
        text = f"{summary}\n<system-reminder>\n{BEAT_PROMPT}\n</system-reminder>"
        self.script.prompt(0, text, origin={"kind": "task-notification"})


class ChannelDriver(LiveDriver):
    name = "channel"

    def new_route(self):
        return Channel(self.world.config, read_entry(self.entry_path), lambda text: self.take_up())

    def write_beat(self):
        text = f'<channel source="warmline" keep_warm="true">\n{BEAT_PROMPT}\n</channel>'
        self.script.prompt(0, text, isMeta=True)


class TerminalDriver(LiveDriver):
    """It is its own pane."""

    name = "terminal"
    typed = ""
    problem = None
    is_inserting = False

    def prepare(self):
        super().prepare()
        self.keys = []
        write_turn(self.session, TurnNote("socket", "%0"))
        pane = terminal.Pane
        self.world.monkeypatch.setattr(pane, "read", lambda _, pid: self.read())
        self.world.monkeypatch.setattr(pane, "type", lambda _, text: self.type(text))
        self.world.monkeypatch.setattr(pane, "press", lambda _, *key: self.press(*key))

    def new_route(self):
        return terminal.Terminal(self.world.config, read_entry(self.entry_path))

    def read(self):
        return Screen(self.problem, self.typed, self.is_inserting)

    def request(self, by_person=True, read=0):
        write_turn(self.session, read_turn(self.session)._replace(beat=""))  # as its hook does
        super().request(by_person, read)

    def type(self, text):
        self.keys.append(text)
        self.typed += text

    def press(self, key, times=1):
        self.keys.append(key)
        if key == "Enter":
            self.take_up()
        self.typed = self.typed[:-times] if key == "BSpace" else ""

    def write_beat(self):
        self.script.prompt(0, self.typed, origin={"kind": "human"})
        context = {"type": "hook_additional_context", "hookEvent": "UserPromptSubmit"}
        self.script.add("attachment", attachment={**context, "content": [SMALLEST_REPLY]})


class ChildDriver(TendedDriver):
    entrypoint = "sdk-cli"

    def __init__(self, world, script=None, program="claude"):
        self.program = world.folder / program
        super().__init__(world, script)

    def prepare(self):
        self.program.write_text('#!/bin/sh\necho "$@" >> "$0.calls"\n. "$0.does"\n')
        self.program.chmod(0o755)
        self.calls, self.does = Path(f"{self.program}.calls"), None
        self.calls.touch()

    def tick(self):
        events = [{"type": "system", "subtype": "init"}]
        if self.answer != "nothing":
            events.append(self.event(client_usage(self.read_tokens, TOKENS - self.read_tokens)))
        prints = "".join(f"echo '{json.dumps(event)}'\n" for event in events)
        Path(f"{self.program}.does").write_text(self.does or prints)
        super().tick()
        self.sent += [self.world.now] * (len(self.calls.read_text().splitlines()) - len(self.sent))

    def close(self):
        enrolment_path(self.session).unlink()


class ResumeDriver(ChildDriver):
    name = "resume"
    flags = ()

    def prepare(self):
        super().prepare()
        self.launch()

    def launch(self, for_s=86_400, while_pid=None):
        self.world.now -= 0.01  # a launch comes just before its request
        enrol([str(self.program), "-p", "-r", self.session, *self.flags], for_s, while_pid)
        self.world.now += 0.01
        agent = read_enrolment(enrolment_path(self.session))
        save_enrolment(msgspec.structs.replace(agent, pid=dead_pid()))

    def request(self, by_person=True, read=0):
        self.launch()
        super().request(by_person, read)

    def new_route(self):
        return Resume(read_enrolment(enrolment_path(self.session)))

    def event(self, usage):
        message = {"model": MODEL, "usage": usage}
        return {"type": "stream_event", "event": {"type": "message_start", "message": message}}


class WorkersDriver(ChildDriver):
    name = "workers"

    def prepare(self):
        super().prepare()
        self.session = pool_name(str(self.world.project))
        pool = Pool(
            session=self.session,
            folder=str(self.world.project),
            command=[str(self.program), "{prompt}"],
            environment=record(os.environ),
            time=self.world.now - 1,
            model=MODEL,
            ttl_s=300,
            head_tokens=TOKENS,
            tail_tokens=100,
        )
        save_enrolment(pool)

    def request(self, by_person=True, read=0):
        self.script = Script(self.world.now, cwd=str(self.world.project / "worktrees" / "a"))
        super().request(by_person, read)
        self.driver.step()

    def new_route(self):
        return Workers(read_enrolment(enrolment_path(self.session)))

    def event(self, usage):
        return {"type": "result", "usage": usage, "modelUsage": {MODEL: {}}}


class LibraryDriver(Driver):
    """The real SDK, on a transport that answers at once."""

    name, session = "sdk", "ticket-42"

    def __init__(self, world):
        super().__init__(world)
        worker.restart()
        world.callback(worker.current_worker().close)
        http = httpx2.Client(transport=httpx2.MockTransport(self.respond))
        client = keep_warm(anthropic.Anthropic(api_key="made-up", http_client=http))
        self.agent = Agent(world.enter_context(client), say=SECRET_WORDS)
        self.block = ExitStack()
        self.block.enter_context(conversation(self.session))
        world.callback(self.block.close)

    def respond(self, request):
        is_beat = not json.loads(request.content)["max_tokens"]
        if is_beat:
            self.sent.append(self.world.now)
            if self.answer == "nothing":
                raise httpx2.ReadTimeout("no answer")
        read = self.read_tokens if is_beat else self.read
        usage = client_usage(read, TOKENS - read + (not is_beat), output=5 * (not is_beat))
        content = [] if is_beat else [tool_call("build")]
        message = {"id": f"msg_{uuid.uuid4().hex}", "model": MODEL, "content": content}
        return httpx2.Response(200, json=message | {"usage": usage})

    def request(self, by_person=True, read=0):
        self.read = read
        self.agent.answer() if hasattr(self.agent, "reply") else self.agent.ask()
        settle_library()

    def idle(self, seconds):
        until = self.world.now + seconds
        while (at := min(settle_library(), until)) > self.world.now:
            self.world.now = at

    def restart(self):
        """Its conversations live and end with its process."""

    def close(self):
        self.block.close()


def dead_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


DRIVERS = [
    PluginDriver,
    WakeDriver,
    ChannelDriver,
    TerminalDriver,
    ResumeDriver,
    WorkersDriver,
    LibraryDriver,
]
