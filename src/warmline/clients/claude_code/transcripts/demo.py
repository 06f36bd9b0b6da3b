"""Writes made-up transcripts in the client's format, for the demo, tests and benchmarks.

The demo is a week of work, with one collapse of each common kind.
"""

import json
import time
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any
from uuid import UUID

from warmline.core.events import Answer, FactsReported
from warmline.core.request import MAIN, Request, Usage
from warmline.core.thread import Owner, RouteFacts
from warmline.engine.transaction import Transaction
from warmline.store.database import writing

Record = dict[str, Any]
REPLY_S = 4


HOUR_S, DAY_S = 3600, 86_400
HEAD_TOKENS = 16_000
BREAKS_H = ([1.2], [2.5, 1.4], [1.5], [1.3, 7], [2.2], [1.7])  # by day
TOOL_BYTES = {
    "Bash": 4100,
    "Edit": 1000,
    "Read": 2100,
    "Skill": 1800,
    "Workflow": 5900,
    "ScheduleWakeup": 4800,
    "mcp__tracker__search": 2600,
    "mcp__tracker__create": 3400,
}


class Script:
    """One thread's rows. Unless told otherwise, each reply reads all that the last one cached."""

    def __init__(
        self,
        seed: object = 0,
        *,
        at: float = 1_798_000_000,
        cwd: str = "/code/app",
        model: str = "claude-opus-5-6",
        ttl: str = "1h",
        parent: "Script | None" = None,
    ) -> None:
        self.random = Random(str(seed))
        self.at, self.cwd, self.model, self.ttl = at, cwd, model, ttl
        self.version = "2.1.358"
        self.session: str = parent.session if parent else self.new_id()
        self.agent = f"a{self.random.getrandbits(64):016x}" if parent else None
        self.rows: list[Record] = []
        self.tip: str | None = None
        self.cached_tokens = 0
        self._wire_id: str | None = None
        self._shapes: set[str] = set()

    def new_id(self) -> str:
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def add(self, kind: str, **fields: Any) -> Record:
        """Adds a row to the chain."""
        row: Record = {"parentUuid": self.tip, "isSidechain": bool(self.agent)}
        row |= {"agentId": self.agent} if self.agent else {}
        row |= {"type": kind, **fields, "uuid": self.new_id(), "timestamp": self._timestamp()}
        row |= {"cwd": self.cwd, "sessionId": self.session, "version": self.version}
        self.rows.append(row)
        self.tip = row["uuid"]
        return row

    def prompt(self, after_s: float = 20, text: str = "go on", **fields: Any) -> "Script":
        self.at += after_s
        self.add("user", message={"role": "user", "content": text}, **fields)
        return self

    def tool_result(self, after_s: float = 2, text: str = "done", **fields: Any) -> "Script":
        self.at += after_s
        block = {"tool_use_id": "toolu_1", "type": "tool_result", "content": text}
        self.add("user", message={"role": "user", "content": [block]}, **fields)
        return self

    def compact(self, to_tokens: int = 15_000) -> "Script":
        self.tip, self.cached_tokens = None, to_tokens
        self.add("system", subtype="compact_boundary")
        return self

    def send(self, shape: Record, tail: list[str], params: Record, **fields: Any) -> "Script":
        """Adds the rows in which a current client records the request that it is about to make."""
        name = f"{Random(json.dumps(shape)).getrandbits(256):064x}"
        common = {"timestamp": self._timestamp(), "version": self.version, "shapeHash": name}
        if name not in self._shapes:
            self._shapes.add(name)
            self.rows.append({"type": "api-request-shape", **common, "shape": shape})
        self._wire_id = self.new_id()
        body = {"params": {"model": self.model, **params}, "keep": 0, "tail": tail, **fields}
        self.rows.append({"type": "api-request", "id": self._wire_id, **common, **body})
        return self

    def reply(
        self,
        adds: int = 1000,
        *,
        read: int | None = None,
        content: list[Record] | None = None,
        label: str | None = None,
        usage: Record | None = None,
        **fields: Any,
    ) -> "Script":
        """Adds a row for each block of `content`. A `read` under the prefix makes a collapse."""
        read = self.cached_tokens if read is None else read
        self.cached_tokens += adds
        written = self.cached_tokens - read
        split = {
            f"ephemeral_{ttl}_input_tokens": written * (ttl == self.ttl) for ttl in ("5m", "1h")
        }
        counts = {
            "input_tokens": 2,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
            "output_tokens": 300,
            "cache_creation": split,
            **(usage or {}),
        }
        name = f"{self.random.getrandbits(96):024x}"
        message: Record = {"model": self.model, "id": f"msg_{name}", "type": "message"}
        message |= {"role": "assistant", "stop_reason": None, "stop_sequence": None}
        message |= {"diagnostics": {"cache_miss_reason": {"type": label}}} if label else {}
        fields = {"requestId": f"req_{name}", **fields}
        fields |= {"requestRef": self._wire_id} if self._wire_id else {}
        self._wire_id = None
        for block in content or [{"type": "text", "text": "ok"}]:
            self.at += REPLY_S
            self.add(
                "assistant", message={**message, "content": [block], "usage": counts}, **fields
            )
        return self

    def text(self) -> str:
        lines = (json.dumps(row, separators=(",", ":"), ensure_ascii=False) for row in self.rows)
        return "".join(f"{line}\n" for line in lines)

    def save(self, config: Path) -> Path:
        folder = config / "projects" / self.cwd.replace("/", "-")
        name = f"{self.session}/subagents/agent-{self.agent}" if self.agent else self.session
        path = folder / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.text().encode())
        return path

    def _timestamp(self) -> str:
        moment = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")
        return moment.replace("+00:00", "Z")


def tool_call(name: str, **arguments: Any) -> Record:
    return {"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments}


class _Session(Script):
    tools: tuple[str, ...] = tuple(TOOL_BYTES)
    effort = "high"

    def turn(self, after_s: float = 90, read: int | None = None, calls: int = 6) -> None:
        """Adds a prompt, and the tool loop that answers it."""
        self.prompt(after_s)
        tools = [
            {"name": name, "description": "x" * TOOL_BYTES.get(name, 900)} for name in self.tools
        ]
        shape = {"system": "You are a demo. " * 700, "tools": tools}
        for step in range(calls + 1):
            self.send(shape, [], {"output_config": {"effort": self.effort}})
            adds = self.random.randint(600, 5000) + (0 if self.cached_tokens else 24_000)
            content = [tool_call(self.tools[step % 3])] if step < calls else None
            self.reply(adds, read=None if step else read, content=content)
            if content:
                self.tool_result(self.random.randint(1, 20))

    def take_a_break(self, length_s: float, has_warmline: bool) -> None:
        """Adds a break and the turn after it, which finds the cache only if beats have kept it."""
        if not has_warmline:
            return self.turn(length_s, read=HEAD_TOKENS)
        owner, back_at = Owner(id=self.session, route="plugin"), self.at + length_s
        with writing() as db:
            work = Transaction(db, owner, self.at)
            thread = work.record_request(self._request(self.at - REPLY_S, self.cached_tokens - 1))
            plan = work.review(work.apply(thread, FactsReported(RouteFacts(is_known_open=True))))
            while plan.send or (plan.wake and plan.wake.at < back_at):
                if plan.send:
                    beat = plan.send.beat
                    usage = Usage(cache_read=beat.expected_tokens, output=1)
                    work.settle(beat, Answer(start=beat.time, end=beat.time, usage=usage))
                elif plan.wake:
                    work = Transaction(db, owner, plan.wake.at)
                plan = work.review(work.thread(self.session, MAIN) or thread)
            read = self.cached_tokens if back_at < plan.thread.expires_at else HEAD_TOKENS
            Transaction(db, owner, back_at).record_request(self._request(back_at, read))
        return self.turn(length_s, read=read)

    def _request(self, at: float, read: int) -> Request:
        usage = Usage(cache_read=read, cache_write_long=self.cached_tokens - read)
        return Request(
            self.session, MAIN, at, at, self.model, usage, "anthropic", project=self.cwd, ttl_s=3600
        )


def write_demo(config: Path, now: float, has_beats: bool = False) -> None:
    """With `has_beats`, warmline runs on the last three days, and writes to the ledger."""
    # A fixed hour, since the policy weighs the time of day.
    today = time.mktime((*time.localtime(now)[:3], 13, 0, 0, 0, 0, -1))
    for day, project in enumerate(("shop", "shop", "billing", "docs", "billing", "shop")):
        session = _Session(day, at=today - (6 - day) * DAY_S, cwd=f"/demo/{project}")
        for _ in range(4):
            session.turn()
        for hours in BREAKS_H[day]:
            session.take_a_break(hours * HOUR_S, has_warmline=has_beats and day >= 3)
            session.turn()
        if project == "shop":
            session.tools += ("mcp__db__query",)
            session.turn(read=0)
        if project == "billing":
            session.effort = "low"
            session.turn(read=HEAD_TOKENS)
        if day % 2:
            session.add(
                "attachment", attachment={"type": "hook_success", "hookEvent": "SessionStart"}
            )
            session.turn(after_s=600, read=HEAD_TOKENS)
        session.turn()
        session.compact().prompt(text="The story so far.", isCompactSummary=True)
        session.turn(calls=12)
        session.save(config)
