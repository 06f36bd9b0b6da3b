import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, causes, config, expired, warm
from warmline.clients.claude_code.doctor.week import Run
from warmline.clients.claude_code.transcripts.client import ClaudeCode
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.clients.claude_code.transcripts.rows import DECODER
from warmline.clients.registry import open_history
from warmline.history import collapses, digest, files, index
from warmline.history.collapses import Series
from warmline.history.index import index_path

pytestmark = pytest.mark.usefixtures("with_cursors")


@pytest.fixture
def bytes_parsed(monkeypatch):
    sizes, decode = [], DECODER.decode
    monkeypatch.setattr(
        DECODER, "decode", lambda b, damage: sizes.append(len(b)) or decode(b, damage)
    )
    return sizes


def test_a_repeat_reads_nothing_and_an_append_only_what_is_new(bytes_parsed):
    script = warm()
    for _ in range(50):
        script.prompt().reply(0)
    first, size = audited(script), len(script.text())
    bytes_parsed.clear()
    assert (audited(), bytes_parsed) == (first, [])
    assert causes(audited(script.prompt(2 * HOUR_S).reply(read=0))) == [("expired", 0.95)]
    assert bytes_parsed == [len(script.text()) - size]


@pytest.mark.parametrize("edit", [(b":300", b":301"), (b":300", b":3000"), (b":300", b":3")])
def test_a_rewritten_file_is_noticed_even_with_its_time_kept(edit):
    path = expired().save(config())
    audited()
    before = path.stat()
    draft = path.with_suffix(".tmp")
    draft.write_bytes(path.read_bytes().replace(*edit))
    os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
    draft.replace(path)
    assert audited()["tokens"]["output"] == 4 * int(edit[1][1:])


def test_history_outlives_its_transcripts():
    script = expired()
    before = audited(script)
    script.save(config()).unlink()
    after = audited()
    assert (after["collapses"], after["tokens"]) == (before["collapses"], before["tokens"])
    assert after["deleted_transcripts"] == 1
    assert warmline_json("show", script.session[:6])["requests"] == 4


def test_a_moved_transcript_counts_once():
    script = warm()
    audited(script)
    script.save(config()).unlink()
    script.cwd = "/code/moved"
    assert audited(script.prompt().reply())["requests"] == 3


def test_other_folders_and_given_paths_stay_out_of_a_result(tmp_path, monkeypatch):
    audited(expired(1))
    run = tmp_path / "run"
    gone = expired(2).save(run)
    assert warmline_json("audit", run)["requests"] == 4
    gone.unlink()
    warm(3).save(run)
    assert warmline_json("audit", run)["requests"] == 2
    assert audited()["requests"] == 4
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{config()}2")
    assert audited()["requests"] == 0


def test_several_config_folders_and_links_to_them_count_once(tmp_path, monkeypatch):
    warm(1).save(config())
    warm(2).save(tmp_path / "other")
    (tmp_path / "link").symlink_to(config())
    (config() / "projects" / "loop").symlink_to(config() / "projects")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{config()},{tmp_path}/other,{tmp_path}/link")
    assert (audited()["requests"], audited()["transcripts"]) == (4, 2)


def test_the_index_is_private_and_has_sizes_but_no_text():
    shape = {"system": "secret", "tools": [{"name": "Read", "description": "secret"}]}
    script = Script().prompt(text="secret").send(shape, [], {"metadata": "secret"})
    path = script.reply(content=[{"type": "text", "text": "secret"}]).save(config())
    audited()
    assert b"secret" not in index_path().read_bytes()
    assert index_path().stat().st_mode & 0o777 == 0o600
    with open_history() as history:
        series = Series(history.transcript(os.path.realpath(path)))
    (tool,) = Run.of(series, [0]).shape.tools
    assert (tool.name, tool.size) == ("Read", 38)


@pytest.mark.parametrize("loss_of_cursors", ["deleted", "garbled", "new parser"])
def test_without_its_cursor_a_file_is_read_again_and_no_request_is_lost(
    loss_of_cursors, bytes_parsed, monkeypatch
):
    kept, gone = expired(1), expired(2).save(config())
    audited(kept)
    gone.unlink()
    with closing(sqlite3.connect(index_path())) as db, db:
        if loss_of_cursors == "deleted":
            db.execute("DELETE FROM cursors")
        elif loss_of_cursors == "garbled":
            db.execute("UPDATE cursors SET cursor = x'c1', stamp = ''")
        else:
            monkeypatch.setattr(ClaudeCode, "parser_version", 99)
    bytes_parsed.clear()
    for _ in range(2):
        assert (audited()["requests"], audited()["transcripts"]) == (8, 2)
        assert bytes_parsed == [len(kept.text())]


def test_a_fixed_rule_reaches_deleted_transcripts_and_opens_no_file(bytes_parsed, monkeypatch):
    def every_cache_lasts_a_day(requests):
        for request in requests:
            request.ttl_s = 24 * HOUR_S

    gone = expired(1).save(config())
    audited(expired(2))
    gone.unlink()
    bytes_parsed.clear()
    monkeypatch.setattr(collapses, "settle_ttls", every_cache_lasts_a_day)
    assert causes(audited()) == [("expired", 0.95)] * 2
    monkeypatch.setattr(digest, "RULES_VERSION", digest.RULES_VERSION + 1)
    assert (causes(audited()), bytes_parsed) == ([("unexplained", 0.95)] * 2, [])
    monkeypatch.delattr(index.Index, "transcript")  # the new digests were stored
    assert causes(audited()) == [("unexplained", 0.95)] * 2


def test_stored_requests_hold_what_was_logged_and_no_inferred_lifetime():
    path = warm().prompt().reply(usage={"cache_creation": None}).save(config())
    with open_history() as history:
        settled = list(history.requests())[-1]
        logged = history.transcript(os.path.realpath(path)).requests[-1]
    assert (settled.ttl_s, settled.usage.cache_write_long) == (HOUR_S, 1000)
    assert (logged.ttl_s, logged.usage.cache_write_long) == (None, 0)


@pytest.mark.parametrize("harm", ["DELETE FROM digests", "UPDATE digests SET entry = x'c1'"])
def test_lost_digests_are_rebuilt_from_the_stored_requests(harm):
    script = expired()
    before = audited(script)
    script.save(config()).unlink()
    with closing(sqlite3.connect(index_path())) as db, db:
        db.execute(harm)
    assert warmline_json("show", script.session)["collapses"] == before["collapses"]
    assert audited()["collapses"] == before["collapses"]


def test_a_digest_keeps_the_requests_around_each_pause_and_the_last_request():
    script = warm().prompt(200).reply().prompt(300).reply().prompt().reply()
    script.save(config())
    with open_history() as history:
        (pauses,) = (each.pauses() for each in history.digests())
    sides = [(before.prefix_tokens, after and after.prefix_tokens) for before, after in pauses]
    assert sides == [(101_000, 102_000), (103_000, None)]


def test_an_index_of_a_newer_release_is_named_and_left_alone():
    audited(warm(1))
    with closing(sqlite3.connect(index_path())) as db:
        db.execute("PRAGMA user_version = 99")
    before = index_path().read_bytes()
    expired(2).save(config())
    result = warmline("audit")
    assert (result.exit_code, index_path().read_bytes()) == (0, before)
    assert "6 requests" in result.stdout
    assert "Upgrade" in result.stderr


def test_a_report_needs_no_state_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARMLINE_HOME", str(tmp_path / "file" / "state"))
    script = expired()
    script.save(config())
    audit = warmline_json("audit", "--until", "2026-12-23T06:00Z")
    assert audit["requests"] == 2
    assert "Cannot write" in audit["warnings"][0]


def test_an_index_that_cannot_be_written_still_gives_a_transcripts_earlier_life(monkeypatch):
    script = warm()
    audited(script)
    script.rows.clear()
    monkeypatch.setattr(index, "LOCK_WAIT_S", 0)
    with closing(sqlite3.connect(index_path())) as other:
        other.execute("BEGIN IMMEDIATE")
        audit = audited(script.prompt(2 * HOUR_S).reply(read=0))
    assert (audit["requests"], causes(audit)) == (3, [("expired", 0.95)])
    assert [warning[:12] for warning in audit["warnings"]] == ["Cannot write"]


def test_workers_end_with_a_parent_that_is_killed():
    for seed in range(2):
        warm(seed).save(config())
    killed_mid_scan = """
import os
from warmline.clients.registry import open_history
from warmline.history import files
files.PARALLEL_BYTES, files.MOST_BATCH_BYTES, files._cores = 0, 1, lambda: 2
open_history(progress=lambda done, total: done and os.kill(os.getpid(), 9)).__enter__()
"""
    # The output is read to its end, which comes only once no worker holds it open.
    ended = subprocess.run([sys.executable, "-c", killed_mid_scan], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (-9, b"")


# The command forks before it starts a thread, but the test runner has threads of its own.
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_workers_give_what_one_process_does(monkeypatch):
    for seed in range(6):
        expired(seed).save(config())
    alone = audited()
    index_path().unlink()
    monkeypatch.setattr(files, "PARALLEL_BYTES", 0)
    monkeypatch.setattr(files, "MOST_BATCH_BYTES", 1)
    monkeypatch.setattr(files, "_cores", lambda: 2)
    assert audited() == alone
