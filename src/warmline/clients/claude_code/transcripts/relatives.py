"""Finds the transcripts that one session's counts depend on, without reading all the others."""

import mmap
import os
from collections.abc import Iterator
from functools import cache
from itertools import islice
from math import inf

from warmline.clients.claude_code.transcripts.chain import ENDINGS_KEPT
from warmline.clients.claude_code.transcripts.rows import DECODER, Row
from warmline.history.client import KEY_BYTES, Damage, Lead
from warmline.history.digest import Digest, EntryHead, ending_mark
from warmline.history.files import File
from warmline.history.lines import seconds
from warmline.history.reader import History
from warmline.history.sources import was_replying

TAIL_BYTES = 8192


def relatives_of(path: str, history: History, folders: list[str], files: list[File]) -> list[str]:
    """The files that may share a transcript's session, or hold its first request or its lead.

    `files` are the sessions on disk. Those that the index does not have are skimmed.
    """
    entry, index = history.entries[path], history.index
    if not (digest := entry.digests[0]):
        return []
    lead, first_key, session = entry.lead, digest.keys[:KEY_BYTES], digest.sessions[-1]

    def is_relative(other: str, head: EntryHead) -> bool:
        if lead and ending_mark(lead.name) in head.ending_marks:
            return True
        is_beside = lead and lead.replied_at and other.startswith(os.path.dirname(path))
        return any(
            first_key in each.keys
            or session in each.sessions
            or (lead and is_beside and was_replying(each, lead.replied_at))
            for each in head.digests
            if each
        )

    relatives, stamps = [], {}
    for folder in folders:
        for other, stamp, head in index.entries(folder, EntryHead):
            stamps[other] = stamp
            if (head := head or index.rebuild_entry(other, stamp)) and is_relative(other, head):
                relatives.append(other)
    unindexed = [file for file in files if stamps.get(file.path) != file.stamp]
    opening = history.transcript(path).requests[:1]
    names = [each.message_id for each in opening] + ([lead.name] if lead else [])
    earlier = (file.path for file in unindexed if _may_precede(file, digest, lead))
    return relatives + [other for other in earlier if _may_name(other, names)]


def _may_precede(file: File, digest: Digest, lead: Lead | None) -> bool:
    """Whether a file ends with the lead, or was under way when the digested session began."""
    at = (lead and lead.replied_at) or digest.start
    try:
        if lead and not lead.replied_at:
            last_rows = (row.uuid for row in _rows_backwards(file) if row.uuid)
            if lead.name in islice(last_rows, ENDINGS_KEPT):
                return True
        has_lasted = file.modified_at >= at and last_reply_at(file) >= at
        return has_lasted and _first_row_at(file) <= at
    except OSError:
        return False


def _may_name(path: str, names: list[str]) -> bool:
    """Whether a file holds any of these ids. Searching a file is far quicker than parsing it."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(name.encode()) >= 0 for name in names)
    except (OSError, ValueError):
        return False


def _first_row_at(file: File) -> float:
    with open(file.path, "rb") as opened:
        rows = (row for line in opened for row in DECODER.decode(line, Damage()))
        return next((seconds(row.timestamp) for row in rows if row.uuid), inf)


@cache  # the search for the latest session asks about the same files
def last_reply_at(file: File) -> float:
    for row in _rows_backwards(file):
        if row.type == "assistant" and row.message and row.message.model != "<synthetic>":
            return seconds(row.timestamp)
    return 0


def _rows_backwards(file: File) -> Iterator[Row]:
    with open(file.path, "rb") as opened:
        end, size = file.size, TAIL_BYTES
        while end:
            start = max(0, end - size)
            opened.seek(start)
            if start:
                opened.readline()
            first_line = min(opened.tell(), end)
            yield from reversed(DECODER.decode(opened.read(end - first_line), Damage()))
            end, size = first_line, size * 2
