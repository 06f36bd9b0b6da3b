"""Generates a Claude Code history of any size.

The mix of row types, their fields and the rows per request follow 38 public sessions from clients
1.0.29 to 2.1.237. Those have their text removed, so its amount is derived from their usage: a
request adds about 1,500 tokens, and a tool's result is logged twice. A third of the sessions also
have the api-request rows of current clients, and one in ten is forked.
"""

import json
import os
import re
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from random import Random

from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.core.timing import DAY_S

TEMPLATE_BYTES = 100_000_000
COMMON = {"userType": "external", "entrypoint": "cli", "gitBranch": "main", "slug": "calm-otter"}
# Rows of each kind for each request.
HOOK_PROGRESS, ATTACHMENTS, NOTES, SYSTEM_ROWS = 0.84, 0.93, 0.8, 0.16
MODELS = ["claude-opus-4-6", "claude-opus-4-8", "claude-fable-5", "claude-sonnet-4-5-20250929"]
USAGE = {
    "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    "service_tier": "standard",
    "inference_geo": "not_available",
    "speed": "standard",
}
PARAMS = {
    "betas": [f"some-beta-feature-{number}-2026-07-01" for number in range(8)],
    "max_tokens": 128_000,
    "thinking": {"type": "adaptive", "display": "updates"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "medium"},
}
MARKERS = [{"path": ["system", number], "value": {"type": "ephemeral"}} for number in range(3)]
_ID = re.compile(rb'(?<="msg_)[0-9a-f]{4}|(?<=")[0-9a-f]{4}(?=[0-9a-f]{4}-[0-9a-f]{4}-4)')
_DAY = re.compile(rb'"timestamp":"(.{10})')


def _source_code():
    """Real prose and code, with its quotes and newlines to escape."""
    return "".join(path.read_text() for path in sorted(Path(json.__file__).parent.glob("*.py"))) * 9


class Session(Script):
    code = _source_code()
    shape = {  # noqa: RUF012
        "system": [{"type": "text", "text": code[:9000]}],
        "tools": [{"name": f"Tool{n}", "description": _source_code()[n:2400]} for n in range(12)],
    }

    def __init__(self, seed, text_scale, **options):
        super().__init__(seed, **options)
        self.text_scale = text_scale
        self.records_requests = self.random.random() < 1 / 3
        self.base, self.messages = None, 0

    def add(self, kind, **fields):
        return super().add(kind, **fields, **COMMON)

    def words(self, median):
        size = min(200_000, int(self.random.lognormvariate(0, 1.3) * median * self.text_scale))
        start = self.random.randrange(40_000)
        return self.code[start : start + size + 8]

    def work(self, requests):
        chance = self.random.random
        for number in range(requests):
            read = None
            if number == 0 or chance() < 0.11:
                is_away = chance() < 0.11
                self.prompt(5000 if is_away else 60, self.words(150), permissionMode="default")
                read = min(16_000, self.cached_tokens) if is_away or chance() < 0.11 else None
            else:
                output = self.words(1900)
                result = {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
                ids = {"promptId": self.session, "sourceToolAssistantUUID": self.tip}
                self.tool_result(3, output, toolUseResult=result, **ids)
            self.chatter()
            self.answer(read)
            if self.cached_tokens > 400_000:
                self.compact()
        return self

    def answer(self, read):
        chance = self.random.random
        if self.records_requests:
            tail = [f"{self.random.getrandbits(256):064x}" for _ in range(2)]
            kept = {"base": self.base, "keep": self.messages} if self.base else {}
            self.send(self.shape, tail, PARAMS, cacheControl=MARKERS, requestDigest=tail[0], **kept)
            self.base, self.messages = self.rows[-1]["id"], self.messages + 2
        content = [tool_call("Bash", command=self.words(250))]
        if chance() < 0.55:
            content.insert(0, {"type": "text", "text": self.words(150)})
        if chance() < 0.5:
            thought = {"thinking": self.words(200), "signature": "Eq0B" * len(self.words(100))}
            content.insert(0, {"type": "thinking", **thought})
        adds = self.random.randint(200, 2800) + (0 if self.cached_tokens else 20_000)
        self.reply(adds, read=read, content=content, usage=USAGE)
        if chance() < 0.6:
            usage = self.rows[-1]["message"]["usage"]
            usage["iterations"] = [
                {k: usage[k] for k in usage.keys() - USAGE} | {"type": "message"}
            ]

    def chatter(self):
        chance = self.random.random
        hook = {"hookEvent": "PostToolUse", "hookName": "PostToolUse:Bash", "command": "lint"}
        if chance() < HOOK_PROGRESS:
            self.add("progress", data={"type": "hook_progress", **hook}, toolUseID=self.new_id())
        if chance() < ATTACHMENTS:
            self.add(
                "attachment", attachment={"type": "hook_success", **hook, "stdout": self.words(150)}
            )
        if chance() < NOTES:
            self.rows.append(
                {"type": "last-prompt", "lastPrompt": self.words(60), "sessionId": self.session}
            )
        if chance() < SYSTEM_ROWS:
            self.add("system", subtype="turn_duration", durationMs=5000, isMeta=False)


def _templates(text_scale):
    """Distinct sessions, as paths, last times and bytes."""
    random, size = Random(1), 0
    while size < TEMPLATE_BYTES:
        options = {
            "at": 1_795_000_000 + random.randrange(30 * DAY_S),
            "cwd": f"/code/project-{random.randrange(20)}",
            "model": random.choice(MODELS),
        }
        main = Session(size, text_scale, **options)
        main.work(min(2000, int(random.lognormvariate(3.7, 1.2)) + 1))
        files = {main.session: (main.text(), main.at)}
        while random.random() < 0.3:
            agent = Session(random.random(), text_scale, **options, ttl="5m", parent=main)
            name = f"{main.session}/subagents/agent-{agent.agent}"
            files[name] = (agent.work(12).text(), agent.at)
        if random.random() < 0.1:
            original, main.session = main.session, main.new_id()
            files[main.session] = (main.work(20).text().replace(original, main.session), main.at)
        for name, (text, ended_at) in files.items():
            size += len(text)
            yield main.cwd.replace("/", "-"), name, ended_at, _ID.split(text.encode())


def _earlier(rows, days):
    @cache
    def moved(day):
        return f'"timestamp":"{date.fromisoformat(day.decode()) - timedelta(days)}'.encode()

    return _DAY.sub(lambda found: moved(found[1]), rows)


def generate(config: Path, size: int, text_scale: float = 1) -> None:
    """Past the first 100 MB, sessions repeat under new ids, each time a day earlier."""
    templates, written = list(_templates(text_scale)), 0
    for copy in range(0x10000):
        stamp = f"{copy:04x}"
        for folder, name, ended_at, pieces in templates:
            path = config / "projects" / folder / f"{stamp}{name[4:]}.jsonl"
            path.parent.mkdir(parents=True, exist_ok=True)
            written += path.write_bytes(_earlier(stamp.encode().join(pieces), copy))
            os.utime(path, (ended_at - copy * DAY_S,) * 2)
            if written >= size:
                return
