"""The line under the prompt, the status line and `warmline status` tell one story."""

import time

from tests.support.command import warmline_json
from tests.support.mod import Mod
from warmline.store.status_snapshot import read_snapshot


def test_another_session_s_request_changes_the_verdict_that_this_one_s_mod_watches():
    first = Mod("first", now=time.time() - 20)
    orders = first.request(written=150_000, ttl="1h")
    assert "next beat" in orders.line
    assert read_snapshot("first").verdict == orders.verdict

    Mod("newer").request()

    assert read_snapshot("first").verdict != orders.verdict
    assert read_snapshot("first").next_beat_at is None
    assert "warm until" in first.sync().line
    assert warmline_json("status", "first")["threads"][0]["decision"]["action"] == "stop"


def test_a_session_that_has_ended_has_no_line():
    mod = Mod()
    mod.request()
    assert mod.sync({"kind": "halt", "thread": "main", "reason": "closed"}).line is None


def test_the_status_line_counts_what_a_missed_beat_wrote_as_warm():
    mod = Mod("evicted")
    mod.request()
    beat = mod.beat(read=0, written=150_000)
    assert read_snapshot("evicted").expires_at == beat.at + 300
