"""Reads the files that changed, on every core when there is enough to read."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from msgspec.msgpack import encode

from warmline.errors import WarmlineError
from warmline.history.client import KEY_BYTES, Transcript
from warmline.history.digest import entry_of
from warmline.history.files import File, cannot_read, parser_of
from warmline.history.index import Record
from warmline.history.packing import pack_transcript, unpack
from warmline.history.projects import settle_projects
from warmline.store.repositories import repository_of

BATCH_BYTES = 8 << 20
# Below this, starting workers costs more than it saves.
PARALLEL_BYTES = (32 if sys.platform == "linux" else 256) << 20
FILE_BYTES = 64 << 10  # any file takes as long as this many more bytes would
MOST_WORKERS = 4  # each takes about 30 MB


class Job(NamedTuple):
    """A file to read, and what the index has of it."""

    file: File
    transcript: bytes | None = None
    cursor: bytes | None = None


class Scanned(NamedTuple):
    size: int
    records: list[Record]  # the file's own is last; before it may be a deleted namesake's
    problems: list[str]


def scan(jobs: list[Job], on_start: Callable[[], None]) -> Iterator[Scanned]:
    """`on_start` is called once no more processes will be forked, so it may start threads."""
    batches = _batches(jobs)
    new_bytes = sum(FILE_BYTES + (0 if job.cursor else job.file.size) for job in jobs)
    workers = min(_cores(), MOST_WORKERS, len(batches))
    pool = None
    if workers > 1 and new_bytes >= PARALLEL_BYTES:
        from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
        from multiprocessing import get_context

        context = get_context("fork" if sys.platform == "linux" else "spawn")
        with suppress(OSError, NotImplementedError):  # a sandbox may have no semaphores
            pool = ProcessPoolExecutor(workers, context, initializer=_prepare_worker)
    if not pool:
        on_start()
        yield from map(scan_file, jobs)
        return
    try:
        # The smallest file is read first and here, so that forked workers inherit a loaded parser.
        smallest = scan_file(batches[-1].pop())
        results = pool.map(_scan_batch, batches)
        on_start()
        yield smallest
        for batch in results:
            yield from batch
    except BrokenProcessPool:
        raise WarmlineError(
            "A process that was reading transcripts was killed, perhaps for lack of memory. "
            "Run the command again: it goes on where it stopped."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def scan_file(job: Job) -> Scanned:
    file, earlier = job.file, unpack(job.transcript, Transcript)
    if earlier:
        earlier.cursor = job.cursor
    try:
        transcript = file.client.read(file.path, earlier if job.cursor else None)
    except OSError as error:
        return Scanned(file.size, [], [cannot_read(file.path, error)])
    settle_projects(transcript.requests + transcript.relayed, repository_of)
    records = []
    if earlier and (ended_at := _ended_before(earlier, transcript)):
        # The old record goes under the file's own path, where no real file can be. Any search of
        # the index that finds the file then finds the old record too.
        records.append(Record(f"{file.path}{os.sep}{ended_at:.0f}", *_packed(earlier)))
    parser = parser_of(file.client)
    records.append(Record(file.path, *_packed(transcript), parser, file.stamp, transcript.cursor))
    return Scanned(file.size, records, [])


def _ended_before(old: Transcript, new: Transcript) -> float:
    """When the old transcript ended, if the new one is its sequel and not a rewrite; otherwise 0.

    A client whose file was deleted makes the file again, with only the rows that come afterwards.
    """
    if old.keys and old.keys[:KEY_BYTES] == new.keys[:KEY_BYTES]:
        return 0
    ended_at = max((request.end for request in old.requests), default=0)
    return ended_at if all(request.end > ended_at for request in new.requests) else 0


def _packed(transcript: Transcript) -> tuple[bytes, bytes]:
    """The transcript is packed first, because making its entry sets the requests' lifetimes."""
    return pack_transcript(transcript), encode(entry_of(transcript))


def _scan_batch(jobs: list[Job]) -> list[Scanned]:
    return [scan_file(job) for job in jobs]


def _batches(jobs: list[Job]) -> list[list[Job]]:
    """The largest files go first, so that no core is left alone with a big file at the end."""
    batches: list[list[Job]] = []
    room = 0
    for job in sorted(jobs, key=lambda job: -job.file.size):
        if room <= 0:
            batches.append([])
            room = BATCH_BYTES
        batches[-1].append(job)
        room -= FILE_BYTES + job.file.size
    return batches


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers quietly
    Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # a scan makes no cycles


def _end_with_parent() -> None:
    """Without this, a killed parent's worker would wait for ever and hold stdout open."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
