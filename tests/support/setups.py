"""Made-up sessions with the rows that doctor reads: recorded tools, hook text, a snapshot."""

import os
import time

from warmline.clients.claude_code.transcripts.demo import Script, tool_call

CORE = ("Bash", "Edit", "Read", "Write")
DEFERRABLE = ("CronCreate", "CronDelete", "CronList", "Monitor", "TaskStop", "WebFetch")
TOOL_TOKENS = 1000
HEAD_TOKENS = 16_000


class Work(Script):
    """A healthy session on claude-opus-4-6 and 1h: a read is $0.50 a million, a write $10."""

    def __init__(self, seed=0, version="2.1.358", headless=False, snapshot=True, **options):
        super().__init__(seed, **{"model": "claude-opus-4-6", "at": time.time() - 7200, **options})
        self.version, self.entrypoint = version, "sdk-cli" if headless else "cli"
        self.tools, self.system, self.messages = [*CORE, "ToolSearch"], "Be of use.", []
        self.records_requests = True
        self.attach("session_context")
        if snapshot:
            self.attach("prompt_snapshot")

    def attach(self, kind, **fields):
        self.add("attachment", attachment={"type": kind, **fields})
        return self

    def hook(self, event, tokens):
        return self.attach("hook_additional_context", hookEvent=event, content=["x" * tokens * 4])

    def lists(self, skills=(), agents=(), instructions=(), memory_tokens=0):
        """Each skill, agent and server's instructions comes to TOOL_TOKENS."""
        text = "x" * TOOL_TOKENS * 4
        content = "\n".join(f"- {name}: {text}" for name in skills)
        self.attach("skill_listing", content=content, names=list(skills))
        self.attach("agent_listing_delta", addedTypes=agents, addedLines=[text] * len(agents))
        blocks = [text] * len(instructions)
        self.attach("mcp_instructions_delta", addedNames=instructions, addedBlocks=blocks)
        memory = {"path": "/code/app/CLAUDE.md", "content": "x" * memory_tokens * 4}
        return self.attach("instructions", files=[memory])

    def works(self, requests, growth=100, window=400_000, reread=12_000, **call):
        """A tool loop, compacted as the client would. A compaction keeps 18,000 tokens."""
        self.prompt().ask(adds=0 if self.cached_tokens else 20_000, **call)
        rereads = 0
        for _ in range(requests - 1):
            if self.cached_tokens >= window - 33_000:
                self.compact(HEAD_TOKENS).prompt(text="So far.", isCompactSummary=True)
                self.ask("Read", adds=22_000)
                rereads = 3
            for _ in range(rereads):
                self.tool_result().ask("Read", adds=reread // 3)
            self.tool_result().ask("Bash", adds=growth)
            rereads = 0
        return self

    def ask(self, calls=None, arguments=None, **reply):
        self.messages.append(str(len(self.messages)))
        if self.records_requests:
            # Each tool comes to TOOL_TOKENS exactly, at four bytes a token.
            tools = [
                {"name": name, "description": "x" * (TOOL_TOKENS * 4 - 28 - len(name))}
                for name in self.tools
            ]
            self.send({"system": self.system, "tools": tools}, list(self.messages), {})
        reply.setdefault("adds", 1000 if self.cached_tokens else 100_000)
        content = [tool_call(calls, **arguments or {})] if calls else None
        return self.reply(content=content, entrypoint=self.entrypoint, **reply)

    def turn(self, after_s=20, calls=None, **reply):
        self.prompt(after_s).ask(calls, **reply)
        return self.tool_result().ask() if calls else self


def put_client_on_path(folder, monkeypatch, version="2.1.358", plugins="[]"):
    """A `claude` that only answers doctor's two questions. Nothing else is left on PATH."""
    script = folder / "claude"
    script.write_text(
        f"#!/bin/sh\n[ $1 = --version ] && echo '{version} (Claude Code)' || echo '{plugins}'\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(folder))
