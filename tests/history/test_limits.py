import pytest

from tests.support.command import warmline
from tests.support.histories import audited, expired, warm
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
