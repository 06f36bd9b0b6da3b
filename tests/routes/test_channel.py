"""The channel server on the wire, with the official MCP client.

The real client refuses channels on a stand-in endpoint, so this process plays the session.
"""

import json
import os
import subprocess
import sys
import time

import anyio
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.extension import NotificationBinding
from pydantic import BaseModel

from tests.support.client import PATIENCE_S
from tests.support.command import warmline
from tests.support.mod import ledger_beats
from warmline.clients.claude_code.open_sessions import entry_path
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.thread import BeatOutcome
from warmline.routes.channel import ChannelDriver as ChannelLoop
from warmline.store.paths import client_config_dirs

CHANNEL = ["-m", "warmline", "channel"]


class Notice(BaseModel):
    content: str
    meta: dict[str, str]


def idle_session(seed, idle_s):
    script = Script(seed, at=time.time() - idle_s, ttl="1h")
    script.prompt(0).reply(150_000).save(client_config_dirs()[0])
    return script


def register(script):
    """As the session of this process, which is the server's parent."""
    path = entry_path(client_config_dirs()[0], os.getpid())
    path.parent.mkdir(exist_ok=True)
    entry = {"pid": os.getpid(), "sessionId": script.session, "cwd": script.cwd, "status": "idle"}
    path.write_text(json.dumps(entry))


async def converse(flags, errors, script=None):
    notices = []

    async def hear(notice):
        notices.append(notice)
        script.at = time.time()
        script.prompt(0, f'<channel source="warmline">\n{notice.content}\n</channel>', isMeta=True)
        script.reply(100).save(client_config_dirs()[0])

    server = StdioServerParameters(
        command=sys.executable, args=CHANNEL + flags, env=dict(os.environ)
    )
    binding = NotificationBinding(
        method="notifications/claude/channel", params_type=Notice, handler=hear
    )
    with anyio.fail_after(PATIENCE_S), errors.open("w") as log:
        async with (
            stdio_client(server, log) as streams,
            ClientSession(*streams, notification_bindings=[binding]) as session,
        ):
            hello = await session.initialize()
            await session.send_ping()
            while script and not any(beat.usage for beat in ledger_beats()):
                await anyio.sleep(0.1)
    return hello, notices


@pytest.mark.slow
def test_a_notice_is_sent_for_its_own_session_and_confirmed_from_usage(tmp_path):
    own, _neighbour = idle_session("own", 56 * 60), idle_session("in the same folder", 10)
    register(own)

    hello, notices = anyio.run(converse, ["--keep-warm=55"], tmp_path / "log", own)

    assert hello.capabilities.experimental == {"claude/channel": {}}
    assert "carry on" in hello.instructions
    assert [notice.meta for notice in notices] == [{"keep_warm": "true"}]
    [beat] = ledger_beats()
    assert (beat.session, beat.route, beat.outcome) == (own.session, "channel", BeatOutcome.HIT)


def test_a_bad_flag_is_reported_and_it_serves_all_the_same(tmp_path):
    hello, _ = anyio.run(converse, ["--keep-warm=soon"], tmp_path / "log")

    assert hello.server_info.name == "warmline"
    assert "Serving without beats" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--keep-warm=4.5"], "whole number"),
        (["--keep-warm"], "whole number"),
        (["--keep-warm", "0"], "whole number"),
        (["--keep-warm=60"], "longer than an hour"),
        (["--keep-warm=55", "--keep-warm-for=55"], "before the first beat"),
        (["--keepwarm=5"], "neither"),
    ],
)
def test_bad_flags_mean_no_beats(monkeypatch, flags, says):
    served = []
    monkeypatch.setattr("warmline.routes.channel_server.serve", served.append)

    result = warmline("channel", *flags)

    assert (result.exit_code, served) == (0, [None])
    assert says in result.stderr


def test_the_ceiling_stops_the_notices():
    register(idle_session("own", 56 * 60))
    notices = []

    keeper = ChannelLoop(55 * 60, 55.5 * 60, notices.append)
    keeper.ancestors = [os.getpid()]
    keeper.tick()
    keeper.tick()

    assert (notices, keeper.driver.decision.reason) == ([], "idle_too_long")


def test_the_probe_for_a_protocol_without_channels_is_refused():
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    probe = {"jsonrpc": "2.0", "id": 1, "method": "server/discover", "params": {"_meta": meta}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *CHANNEL], **pipes) as server:
        print(json.dumps(probe), file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline())

    assert answer["error"]["code"] == -32601
    assert server.returncode == 0
