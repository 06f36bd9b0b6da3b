import csv
import gzip
import io
import time

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config, expired, warm
from tests.support.mod import Mod


def exported(*options):
    result = warmline("export", "--csv", *options)
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_requests_and_collapses_add_up_to_the_audit():
    audit = warmline_json("audit", "--demo")
    requests, collapses = exported("--demo"), exported("--demo", "--table", "collapses")
    assert len(requests) == audit["requests"]
    assert sum(float(row["cost_usd"]) for row in requests) == pytest.approx(audit["bill_usd"])
    assert sum(int(row["cache_read"]) for row in requests) == audit["tokens"]["cache_read"]
    assert sorted((row["cause"], float(row["waste_usd"])) for row in collapses) == sorted(
        (each["cause"], each["cost_usd"]) for each in audit["collapses"]
    )


def test_beats_and_returns_add_up_to_the_log():
    mod = Mod(now=time.time() - 3600)
    mod.request(calls_tool=True)
    mod.beat()
    mod.now += 200
    mod.request(read=150_000)
    ahead = Mod("another")
    ahead.request(calls_tool=True)
    assert ahead.next_beat()

    (beat,), (back,) = exported("--table", "beats"), exported("--table", "returns")
    net_usd = warmline_json("log")["totals"]["net_usd"]
    assert float(back["saved_usd"]) - float(beat["cost_usd"]) == pytest.approx(net_usd)
    assert beat["gap_start"] == back["gap_start"]


def test_an_unpriced_request_has_an_empty_cost():
    warm(model="in-house").save(config())
    assert [row["cost_usd"] for row in exported()] == ["", ""]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("a;+cmd", "a;'+cmd"),
        ("\t=1\r\n", "\ufffd=1\ufffd\ufffd"),
        ('a,"b"-c', 'a,"b"-c'),
    ],
)
def test_no_name_becomes_a_formula(name, cell):
    warm(cwd=name).save(config())
    row = exported("--host", name)[0]
    assert (row["host"], row["project"]) == (cell, cell)


def test_a_file_is_marked_as_utf_8_and_may_be_gzipped(tmp_path):
    expired(cwd="/code/café").save(config())
    for name in ("a.csv", "a.csv.gz"):
        warmline("export", "--csv", "-o", tmp_path / name)
    plain = (tmp_path / "a.csv").read_bytes()
    assert plain == "\ufeff".encode() + warmline("export", "--csv").stdout_bytes
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == plain


@pytest.mark.parametrize(
    ("args", "fix"),
    [
        ((), "one of --csv"),
        (("--csv", "--trace"), "one of --csv"),
        (("--csv", "beats"), "--table beats"),
        (("--csv", "out.csv"), "--output out.csv"),
        (("--csv", "-o", "no/such/folder.csv"), "Cannot write no/such/folder.csv"),
        (("--postgres", "--demo"), "neither"),
    ],
)
def test_a_slip_is_told_its_fix(args, fix):
    result = warmline("export", *args)
    assert (result.exit_code, fix in result.stderr) == (2, True)
