"""Sessions for the report to show, saved in the test's config folder."""

import os
import time
from pathlib import Path

from tests.support.mod import Mod
from tests.support.other_clients import Turn, codex_rows, pi_rows, save_codex, save_pi
from warmline.clients.claude_code.transcripts.demo import Script

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(2)<{{7*7}}`a`&amp;\u202e\x1b[2J"


def save(script):
    script.save(Path(os.environ["CLAUDE_CONFIG_DIR"]))
    return script


def named_session(seed, name="shop", at=None):
    """One collapse by expiry, and one by a new tool. The project and the tool take the name."""
    script = Script(seed, at=at or time.time() - 86_400, cwd=f"/code/{name}")
    for after_s, tools, read in ((0, [], None), (5000, [], 16_000), (20, [name], 0)):
        shape = {"system": "", "tools": [{"name": tool} for tool in ("Bash", *tools)]}
        script.prompt(after_s).send(shape, [], {}).reply(50_000, read=read)
    return save(script)


def other_agents():
    """Codex wastes more than pi, and than one of Claude Code's named sessions."""
    codex_turns = [Turn(n * 7200, 200_000, 0, "gpt-5.4") for n in range(9)]
    save_codex(codex_rows(codex_turns))
    save_pi(pi_rows([Turn(n * 7200, 30_000, 0, "claude-opus-4-6") for n in range(2)]))


def beaten_session(project="/code/shop"):
    """Away for 90 minutes on a 1h TTL, and back to a cache that one beat kept warm."""
    script = Script("beaten", at=time.time() - 6000, cwd=project)
    mod = Mod(script.session, project, script.at)
    script.prompt(0).reply(150_000)
    mod.request(written=150_000, ttl="1h", calls_tool=True)
    mod.beat()
    mod.now = script.prompt(5400).at
    script.reply(1000)
    mod.request(read=150_000, written=1000, ttl="1h")
    return save(script)
