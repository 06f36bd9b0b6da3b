"""The state folder is a small file system of its own, in a private mount namespace."""

import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.histories import config, expired
from tests.support.mod import Mod, client_usage
from warmline.store.paths import home


class Disk:
    def __init__(self, holder):
        self._enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        self.folder = Path(f"/proc/{holder.pid}/root{home()}")

    def run(self, *argv, stdin=None):
        return subprocess.run([*self._enter, *argv], input=stdin, text=True, capture_output=True)

    def warmline(self, *args):
        return self.run(sys.executable, "-m", "warmline", *args)

    def relay(self, report):
        return self.run(sys.executable, "-m", "warmline.cli.relay", stdin=json.dumps(report))

    def outcomes(self):
        return [
            beat["outcome"] for beat in json.loads(self.warmline("log", "--json").stdout)["beats"]
        ]

    def fill(self, but_bytes=0):
        with (self.folder / "ballast").open("wb", buffering=0) as file:
            file.write(bytes(4 << 20))
            with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
                file.write(bytes(4096))
            file.truncate(file.tell() - but_bytes)

    def free(self):
        (self.folder / "ballast").unlink()


@pytest.fixture
def disk():
    if not shutil.which("unshare"):
        pytest.skip("unshare is not installed")
    home().mkdir()
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && echo && cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", mount, home()], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("unshare may not mount a file system here")
        yield Disk(holder)


def unreported_answer(disk):
    """The report of a beat that the disk's ledger has booked."""
    mod = Mod(now=time.time() - 400)
    mod.request(calls_tool=True)
    answer = mod.answer_event(mod.next_beat(), usage=client_usage(read=150_000))
    shutil.copytree(home(), disk.folder, dirs_exist_ok=True)
    return mod.report(answer)


@pytest.mark.parametrize("free_bytes", [0, 40_960], ids=["at the start", "in the commit"])
def test_a_full_disk_orders_no_beat_and_loses_no_answer(disk, free_bytes):
    report = unreported_answer(disk)
    disk.fill(free_bytes)

    refused = disk.relay(report)
    assert (refused.returncode != 0, refused.stdout) == (True, "")
    assert "disk not full" in refused.stderr
    assert disk.outcomes() == ["unconfirmed"]

    disk.free()
    assert disk.relay(report).returncode == 0
    assert disk.outcomes() == ["hit"]
    assert not list(disk.folder.glob("damaged-*"))


def test_a_first_ledger_that_does_not_fit_leaves_nothing_in_the_way(disk):
    disk.fill(8192)
    refused = disk.warmline("pause")
    assert (refused.returncode, "disk not full" in refused.stderr) == (2, True)
    disk.free()
    assert disk.warmline("pause").returncode == 0


def test_settings_and_an_earlier_export_survive(disk):
    expired().save(config())
    disk.warmline("config", "set", "daily_budget_usd", "3")
    (disk.folder / "out.csv").write_text("the last export")
    disk.fill()
    before = {path.name: path.read_bytes() for path in disk.folder.iterdir()}

    for args, name in (
        (("config", "set", "max_beats", "2"), "config.toml"),
        (("export", "--csv", "-o", home() / "out.csv"), "out.csv"),
    ):
        refused = disk.warmline(*args)
        assert refused.returncode == 2
        assert "No space left" in refused.stderr
        assert name in refused.stderr
    assert {name: (disk.folder / name).read_bytes() for name in before} == before


def test_an_audit_is_whole_and_is_indexed_once_there_is_room(disk):
    expired().save(config())
    disk.fill()
    cramped = json.loads(disk.warmline("audit", "--json").stdout)
    disk.free()
    roomy = json.loads(disk.warmline("audit", "--json").stdout)
    assert "Cannot write" in cramped["warnings"][0]
    assert (roomy, roomy["requests"]) == (cramped | {"warnings": []}, 4)


def test_a_read_only_folder_can_still_be_read(disk):
    unreported_answer(disk)
    assert disk.run("mount", "-o", "remount,bind,ro", home()).returncode == 0
    assert disk.outcomes() == ["unconfirmed"]
    assert disk.warmline("pause").returncode == 2
