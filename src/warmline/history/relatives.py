"""Finds the transcripts that bear on one session, from the two ends of each."""

import mmap
import os
from contextlib import closing, suppress
from itertools import filterfalse
from math import inf
from pathlib import Path

from warmline.history.files import SUFFIX, File, find_files
from warmline.history.index import Index, index_path
from warmline.history.lines import Damage, decode
from warmline.history.reader import History
from warmline.history.rows import seconds
from warmline.history.sources import LONGEST_REPLY_S

TAIL_BYTES = 8192
MOST_FORERUNNERS = 5  # tried, for a session that does not say when its parent row was written


def relatives_of(path: Path, history: History, indexed: bool) -> list[str]:
    """The transcripts beside this one that may hold its first request, or the one before that."""
    entry = history.entries.get(str(path))
    if not entry or not (digest := entry.digests[0]):
        return []
    lead = entry.lead
    at = (lead and lead.replied_at) or digest.start
    ends = _ends_of_earlier(path, at, 0 if lead else at, indexed)
    relatives = [other for other, end in ends.items() if end >= at]
    if lead and not lead.replied_at:
        ended = sorted(ends.keys() - relatives, key=ends.__getitem__)
        relatives += ended[-MOST_FORERUNNERS:]
    opening = history.transcript(str(path)).own.requests[:1]
    names = [each.message_id for each in opening] + ([lead.name] if lead else [])
    return [other for other in relatives if _may_name(other, names)]


def _may_name(path: str, names: list[str]) -> bool:
    """Most sessions that overlap are unrelated, and a search is far quicker than a reading."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(name.encode()) >= 0 for name in names)
    except (OSError, ValueError):
        return True  # the index may still have it


def _ends_of_earlier(
    path: Path, at: float, touched_since: float, indexed: bool
) -> dict[str, float]:
    """When each session ended that lies beside this one and had begun by then."""
    beside = (each for each in path.parent.glob(f"*{SUFFIX}") if not each.name.startswith("agent-"))
    ends, folder = {}, str(path.parent)
    for file in find_files(map(str, beside), []):
        with suppress(OSError):
            if file.modified_at >= touched_since and _first_row_at(file) <= at:
                ends[file.path] = last_reply_at(file)
    with closing(Index(index_path() if indexed else None, [])) as index:
        kept = (each for each in index.paths(folder) if os.path.dirname(each) == folder)
        for deleted in filterfalse(os.path.exists, kept):
            for other, _, entry in index.entries(deleted):
                if entry and (digest := entry.digests[0]) and digest.start <= at:
                    ends[other] = digest.end + LONGEST_REPLY_S
    ends.pop(str(path), None)
    return ends


def _first_row_at(file: File) -> float:
    with open(file.path, "rb") as opened:
        rows = (row for line in opened for row in decode(line, Damage()))
        return next((seconds(row.timestamp) for row in rows if row.uuid), inf)


def last_reply_at(file: File) -> float:
    with open(file.path, "rb") as opened:
        end, size = file.size, TAIL_BYTES
        while end:
            start = max(0, end - size)
            opened.seek(start)
            if start:
                opened.readline()
            first_line = min(opened.tell(), end)
            for row in reversed(decode(opened.read(end - first_line), Damage())):
                if row.type == "assistant" and row.message and row.message.model != "<synthetic>":
                    return seconds(row.timestamp)
            end, size = first_line, size * 2
    return 0
