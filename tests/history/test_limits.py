import tracemalloc

import pytest

from tests.support.command import warmline
from tests.support.histories import audited, expired, warm
from tests.support.other_clients import save, zstd
from warmline.history import lines


@pytest.mark.parametrize(
    ("limit", "words"), [("MOST_LINE_BYTES", "a line is"), ("MOST_FILE_BYTES", "it is")]
)
def test_a_file_over_a_limit_is_named_and_the_rest_is_audited(limit, words, monkeypatch):
    monkeypatch.setattr(lines, limit, 1 << 20)
    audit = audited(expired(), warm(1).prompt(text="x" * (1 << 20)))
    assert audit["requests"] == 4
    assert f"{words} over the limit of 1 MB" in audit["warnings"][0]
    assert warmline("audit", "--fail-over", "100").exit_code == 1


@pytest.mark.parametrize("limit", ["MOST_HISTORY_BYTES", "MOST_HISTORY_FILES"])
def test_a_history_over_a_limit_is_refused(limit, monkeypatch):
    audited(expired(), warm(1))
    monkeypatch.setattr(lines, limit, 1)
    result = warmline("audit")
    assert (result.exit_code, "Give a PATH to a part of it" in result.stderr) == (2, True)


def test_a_compressed_file_that_expands_beyond_reason_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "FREE_CONTENT_BYTES", 1 << 20)
    path = save(".codex/sessions/rollout-a.jsonl.zst", zstd.compress(b"{}\n" * (8 << 20)))
    audit = audited(expired())
    assert audit["requests"] == 4
    assert "what it expands to is over the limit" in audit["warnings"][0]
    assert warmline("audit", path).exit_code == 2


def test_a_file_of_little_but_damage_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "MOST_DAMAGED_LINES", 10)
    save(".codex/sessions/rollout-a.jsonl", b"x\n" * 11)
    assert "over 10 of its lines are no records" in audited(expired())["warnings"][0]


def test_a_line_over_the_limit_is_refused_before_room_is_made_for_it(tmp_path):
    with (tmp_path / "long").open("w+b", buffering=0) as file:
        file.truncate(300 << 20)
        tracemalloc.start()
        with pytest.raises(OSError, match="a line is over"):
            list(lines.blocks(file))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 4 << 20


def test_a_file_that_memory_cannot_hold_is_named(monkeypatch):
    def refuse(file):
        raise MemoryError

    monkeypatch.setattr(lines, "_line_bytes", refuse)
    audit = audited(expired(), warm(1).prompt(text="x" * (1 << 20)))
    assert (audit["requests"], "memory ran out" in audit["warnings"][0]) == (4, True)
