"""Finds the clients' history files, and reads those that changed, on every core if need be."""

import gc
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import replace

from warmline.core.request import Request
from warmline.errors import WarmlineError
from warmline.history import lines
from warmline.history.client import KEY_BYTES, Client, Transcript, pack_transcript, unpack
from warmline.history.collapses import settle_projects
from warmline.history.digest import entry_of
from warmline.history.index import Record
from warmline.store.paths import repository_of

CANNOT_READ = "Cannot read"
OPENING_BYTES = 1 << 16

LEAST_BATCH_BYTES, MOST_BATCH_BYTES = 4 << 20, 48 << 20
# Below this, starting workers costs more than it saves.
PARALLEL_BYTES = (32 if sys.platform == "linux" else 256) << 20
FILE_BYTES = 64 << 10  # any file takes as long as this many more bytes would
MOST_WORKERS = 4  # each takes about 30 MB


class File(Struct, frozen=True, gc=False):
    path: str
    client: Client
    size: int
    stamp: str  # changes whenever the bytes, or the parser that reads them, may have changed
    modified_at: float


def default_places(client: Client) -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, client.default_places())))


def given_places(clients: Sequence[Client], paths: Sequence[Path]) -> list[str]:
    places = []
    for given in paths:
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if not path.exists():
            raise WarmlineError(
                f"{given} does not exist. Give a transcript ({clients[0].suffix}), or a folder of "
                "them."
            )
        if not path.is_dir() and not path.is_file():
            raise WarmlineError(f"{given} is not a regular file. Save it to one, and give that.")
        meanings = (client.places_for(path) for client in clients)
        places += next((each for each in meanings if each != [path]), [path])
    return list(dict.fromkeys(map(str, places)))


def find_files(clients: Sequence[Client], places: Iterable[str], warnings: list[str]) -> list[File]:
    """Each file once, however many links lead to it, with the client that owns it.

    A file that is named as a place goes to the first client if none owns or recognises it.
    """
    files: list[File] = []
    parsers = {client: parser_of(client) for client in clients}
    visited, pending = set(), [(place, owner_of(place, clients, True)) for place in places][::-1]
    while pending:
        path, client = pending.pop()
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino or path)
            if identity in visited:
                continue
            visited.add(identity)
            is_file, is_folder = stat.S_ISREG(status.st_mode), stat.S_ISDIR(status.st_mode)
            if client and (is_file or is_folder) and (parts := client.parts(path)) is not None:
                files += (
                    File(
                        os.path.join(path, each.name),
                        client,
                        0,
                        f"{parsers[client]} {each.stamp}",
                        each.modified_at,
                    )
                    for each in parts
                )
            elif is_file:
                client, size = client or clients[0], status.st_size
                if size > lines.MOST_FILE_BYTES:
                    raise lines.too_large("it", lines.MOST_FILE_BYTES)
                stamp = f"{parsers[client]} {size} {status.st_mtime_ns} {status.st_ctime_ns}"
                files.append(File(path, client, size, stamp, status.st_mtime))
            elif is_folder:
                with os.scandir(path) as entries:
                    found = [
                        (e.path, c)
                        for e in entries
                        if (c := owner_of(e.path, clients)) or e.is_dir()
                    ]
                pending += sorted(found, reverse=True)
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not is_gone or os.path.islink(path):
                warnings.append(cannot_read(path, error))
    return files


def owner_of(path: str, clients: Sequence[Client], is_named: bool = False) -> Client | None:
    """Where several clients own a file, its name decides, or else its first bytes.

    A file that the user named can have any name, and so all clients are asked about it.
    """
    if len(clients) == 1:
        is_own = clients[0].owns(path) or (is_named and os.path.isfile(path))
        return clients[0] if is_own else None
    owners = [client for client in clients if client.owns(path)]
    if len(owners) == 1 or not (owners or is_named):
        return next(iter(owners), None)
    name = os.path.basename(path)
    for client in owners:
        if client.usual_name and client.usual_name.fullmatch(name):
            return client
    return recognised_by(path, owners or clients) or next(iter(owners), None)


def recognised_by(path: str, clients: Sequence[Client]) -> Client | None:
    """The client whose format a file opens with. The first client has the loosest test."""
    start = _opening(path)
    return next((c for c in reversed(clients) if c.opening and c.opening.search(start)), None)


def has_unknown_format(path: str, clients: Sequence[Client]) -> bool:
    """A file whose first line is unfinished cannot be judged yet."""
    return b"\n" in _opening(path) and not recognised_by(path, clients)


def _opening(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would wait for its writer
            with open(path, "rb") as file:
                return file.read(OPENING_BYTES)
    return b""


def check_size(files: list[File]) -> None:
    size = sum(file.size for file in files)
    if len(files) > lines.MOST_HISTORY_FILES or size > lines.MOST_HISTORY_BYTES:
        raise WarmlineError(
            f"This history has {len(files):,} files and {size >> 30:,} GB, and the limit is "
            f"{lines.MOST_HISTORY_FILES:,} files or {lines.MOST_HISTORY_BYTES >> 30} GB. Give "
            "a PATH to a part of it, or move old transcripts away."
        )


def parser_of(client: Client) -> str:
    return f"{client.name} {client.parser_version}"


def cannot_read(path: str, error: OSError) -> str:
    return f"{CANNOT_READ} {path}: {error.strerror}."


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
    except MemoryError:
        problem = f"{CANNOT_READ} {file.path}: memory ran out. Allow more, or move the file away."
        return Scanned(file.size, [], [problem])
    if earlier and file.client.deletes_requests:
        transcript.requests = _with_deleted(transcript.requests, earlier.requests)
    settle_projects(transcript.requests + transcript.relayed, repository_of)
    records = []
    if earlier and (ended_at := _ended_before(earlier, transcript)):
        # The old record goes under the file's own path, where no real file can be. Any search of
        # the index that finds the file then finds the old record too.
        records.append(Record(f"{file.path}{os.sep}{ended_at:.0f}", *_packed(earlier, file.client)))
    parser = parser_of(file.client)
    records.append(
        Record(file.path, *_packed(transcript, file.client), parser, file.stamp, transcript.cursor)
    )
    return Scanned(file.size, records, [])


def _with_deleted(requests: list[Request], earlier: list[Request]) -> list[Request]:
    """Puts back the billed requests that a session has lost, with their places in its chain."""
    kept = {each.message_id for each in requests}
    if all(each.message_id in kept for each in earlier):
        return requests
    old_links, new_links = _links(earlier), _links(requests)
    links = old_links | new_links | {id_: to for id_, to in old_links.items() if to not in kept}
    merged = [each for each in earlier if each.message_id not in kept] + requests
    merged.sort(key=lambda each: each.start)
    positions = {each.message_id: index for index, each in enumerate(merged)}
    return [
        replace(each, previous=positions.get(links.get(each.message_id, ""))) for each in merged
    ]


def _links(requests: list[Request]) -> dict[str, str]:
    linked = ((each, each.previous) for each in requests)
    return {each.message_id: requests[to].message_id for each, to in linked if to is not None}


def _ended_before(old: Transcript, new: Transcript) -> float:
    """When the old transcript ended, if the new one is its sequel and not a rewrite; otherwise 0.

    A client whose file was deleted makes the file again, with only the rows that come afterwards.
    """
    if old.keys and old.keys[:KEY_BYTES] == new.keys[:KEY_BYTES]:
        return 0
    ended_at = max((request.end for request in old.requests), default=0)
    return ended_at if all(request.end > ended_at for request in new.requests) else 0


def _packed(transcript: Transcript, client: Client) -> tuple[bytes, bytes]:
    """The transcript is packed first, because making its entry sets the requests' lifetimes."""
    client.mend(transcript)
    return pack_transcript(transcript), encode(entry_of(transcript))


def _scan_batch(jobs: list[Job]) -> list[Scanned]:
    return [scan_file(job) for job in jobs]


def _batches(jobs: list[Job]) -> list[list[Job]]:
    """Each handover costs time, so batches start large.

    They shrink, and the largest files go first, so that no core is left working alone at the end.
    """
    batches: list[list[Job]] = []
    room, left = 0, sum(FILE_BYTES + job.file.size for job in jobs)
    for job in sorted(jobs, key=lambda job: -job.file.size):
        if room <= 0:
            batches.append([])
            room = min(max(left // (2 * MOST_WORKERS), LEAST_BATCH_BYTES), MOST_BATCH_BYTES)
        batches[-1].append(job)
        size = FILE_BYTES + job.file.size
        room, left = room - size, left - size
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
