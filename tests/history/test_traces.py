import gzip

import pytest
from msgspec.structs import replace

from tests.support.people import MIDNIGHT, busy_person, row, saved_as_trace
from warmline.errors import WarmlineError
from warmline.history import traces
from warmline.history.traces import read_trace

HEADER = ",".join(traces.COLUMNS)
LINE = "a,main,2026-01-05T00:00:00.000Z,2026-01-05T00:00:05.000Z,prompt,user,claude-opus-5-6,0,149500,0,500,200,0,,0"  # noqa: E501


def read(tmp_path, text, name="trace.csv"):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_trace(path)


def backwards(line):
    return ",".join(reversed(line.split(",")))


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{LINE}\n",
        f"{HEADER}\n{LINE}\n".replace(",", ";"),
        f"{HEADER}\n{LINE}\n".replace(",", "\t"),
        f"{HEADER}\n{LINE}\n{LINE}\n",
        f"sep=,\nMy trace,2026\n{HEADER}\n{LINE}\n",
        f"\ufeff{HEADER}\r\n{LINE}",
        f"\n{HEADER.upper()}\n\n{LINE}\n,,,\n  \n",
        f"{HEADER}\n{LINE}\n".replace(",", " , "),
        f"{backwards(HEADER)},note\n{backwards(LINE)},mine\n",
        f"{HEADER}\n{LINE}\n".replace("T00:00:0", "T01:00:0").replace(".000Z", "+01:00"),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [row("a", MIDNIGHT)]


def test_a_gzipped_trace_is_read(tmp_path):
    data = gzip.compress(f"{HEADER}\n{LINE}\n".encode())
    assert read(tmp_path, data, "trace.csv.gz") == [row("a", MIDNIGHT)]
    with pytest.raises(WarmlineError, match="Cannot read"):
        read(tmp_path, data[:-12], "trace.csv.gz")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a trace"),
        (HEADER.replace(",cut", ""), "does not for cut"),
        (f"{HEADER}\n{LINE}\n{LINE[:40]}", "line 3: 4 values for 15 columns"),
        (f"{HEADER}\n{LINE.replace('Z', '')}", "line 2: start is .* with its zone"),
        (f"{HEADER}\n{LINE.replace('2026', '9999')}", "line 2: start is"),
        (f"{HEADER}\n{LINE.replace('149500', '-1')}", "cache_read is '-1'"),
        (f"{HEADER}\n{LINE.replace('149500', '149.5')}", "cache_read is '149.5'"),
        (f"{HEADER}\n{LINE.replace('user', 'boss')}", "Write tool or user"),
        (f"{HEADER}\n{LINE.replace('main', 'main.')}", "thread is 'main.'"),
        (f"{HEADER}\n\x1b[1m{LINE}", "no control character"),
        (b"\xff\xfe\x00", "UTF-8"),
        ("x" * 20_000, "far too long"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(WarmlineError, match=message):
        read(tmp_path, text)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "MOST_ROWS", 2)
    with pytest.raises(WarmlineError, match="over 2 rows"):
        read(tmp_path, "\n".join([HEADER, LINE, LINE, LINE]))


def test_what_is_written_reads_back_under_other_names(tmp_path):
    rows = busy_person(1, 300)
    again = read_trace(saved_as_trace(rows, tmp_path / "trace.csv"))
    names = {new.request.session: old.request.session for old, new in zip(rows, again, strict=True)}
    assert not names.keys() & names.values()
    assert rows == [
        replace(each, request=replace(each.request, session=names[each.request.session]))
        for each in again
    ]


def test_a_model_s_name_cannot_become_a_formula_or_an_escape(tmp_path):
    path = saved_as_trace([row("a", MIDNIGHT, model="\x1b=cmd()")], tmp_path / "trace.csv")
    assert ",'=cmd()," in path.read_text()
