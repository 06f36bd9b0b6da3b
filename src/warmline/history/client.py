"""What warmline needs to know of a client, and how the index packs what a client has read.

To add a client, list a `Client` in clients/registry.py.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

from msgspec import DecodeError, Struct, field, msgpack
from msgspec.structs import replace

from warmline.core.collapse import Change
from warmline.core.prefix_cache import Slip
from warmline.core.request import Request

KEY_BYTES = 8


Value = TypeVar("Value")
_decoder: Callable[[type], "msgpack.Decoder[Any]"] = cache(msgpack.Decoder)


class Damage(Struct, array_like=True, gc=False):
    skipped_lines: int = 0  # lines that held no whole record
    repaired_lines: int = 0  # lines that held whole records among debris


class Lead(Struct, frozen=True, array_like=True, gc=False):
    """Points from a transcript's first request to its predecessor in another transcript."""

    name: str  # a key of the other transcript's `endings` or, with `replied_at`, a message id
    replied_at: float = 0  # set if the predecessor was copied here without its usage
    forked_at: float = 0  # set if the predecessor is the other transcript's last request by then
    prompt_tokens: int = 0  # of the fork's first request


class Transcript(Struct):
    """All that a client has read from one file. Only `requests` is required.

    A request's `previous` is the position of its predecessor in the same list. A client reports
    usage as it was logged and leaves `ttl_s` unset, because lifetimes are worked out later.
    """

    requests: list[Request]
    cursor: bytes | None = None  # the client's own note of how to read on
    damage: Damage = field(default_factory=Damage)
    # By position, how a request differs from its predecessor, if the client recorded both.
    changes: dict[int, list[Change]] = {}
    facts: bytes = b""  # whatever the client's own doctor rules need, in the client's own format
    names: dict[str, str] = {}  # by session, the name that the user gave it
    # The other fields are for a client that copies requests between files, or continues one file
    # in another.
    relayed: list[Request] = []  # second-hand requests, counted only if no file has the original
    keys: bytes = b""  # `keys_of` the requests and then the relayed, if message ids do not suffice
    marked_copies: int = 0  # of two files that hold a request, the one with fewer is the original
    lead: Lead | None = None
    endings: dict[str, int] = {}  # for each of the last row ids, the request that the row follows
    is_unchained: bool = False  # its rows do not name their parents, as in a log of a session
    borrowed: list[str] = []  # the message ids of copies that are here only to be followed
    slips: dict[int, list[Slip]] = {}  # by position, if the client can replay the provider's cache


class StorePart(Struct, frozen=True, gc=False):
    """One session in a store that holds many. It is read and indexed like a file in a folder."""

    name: str
    stamp: str  # changes whenever the session does
    modified_at: float


class Client(Protocol):
    """A coding agent whose history can be read. Subclass this to inherit the defaults."""

    name: str  # as in `Request.client`
    title: str  # as people write it
    suffix: str  # of its history files
    parser_version: int = 1  # raising this discards the cursors, so files on disk are read again
    # Where clients share a suffix, a file's name decides between them, or else its first bytes.
    usual_name: re.Pattern[str] | None = None
    opening: re.Pattern[bytes] | None = None
    deletes_requests: bool = False  # its user can delete billed requests from a session

    def default_places(self) -> list[Path]:
        """The folders in which the client keeps its history. They need not exist."""

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        """The whole file's transcript. `earlier` is the last result, if that had a cursor.

        This may raise OSError. Any other fault in the file belongs in `Transcript.damage`.
        """

    def mend(self, transcript: Transcript) -> None:
        """Corrects what the requests alone show to be misread. It reaches deleted files too."""
        return

    def owns(self, path: str) -> bool:
        """Whether a file is one of this client's history files."""
        return path.endswith(self.suffix)

    def places_for(self, given: Path) -> list[Path]:
        """The files and folders that a path on the command line stands for."""
        return [given]

    def parts(self, path: str) -> list[StorePart] | None:
        """The sessions in a store such as a database, or None. This may raise OSError."""
        return None


def keys_of(names: Iterable[str]) -> bytes:
    """A key for each name. A request and its copies must have one name, and no other may."""
    from hashlib import blake2b  # slow to import, and a repeat report makes no keys

    keys, blank = [], blake2b(digest_size=KEY_BYTES)
    for name in names:
        key = blank.copy()  # quicker than making a new hash
        key.update(name.encode())
        keys.append(key.digest())
    return b"".join(keys)


def pack_transcript(transcript: Transcript) -> bytes:
    """The cursor is left out, because the index keeps it in another table."""
    return msgpack.encode(replace(transcript, cursor=None))


def unpack(packed: bytes | None, kind: type[Value]) -> Value | None:
    """None if the bytes are missing or damaged."""
    try:
        return _decoder(kind).decode(packed) if isinstance(packed, bytes) else None
    except (DecodeError, UnicodeDecodeError):
        return None


def numbers(packed: bytes) -> list[int]:
    """Unpacks keys, or any other run of 64-bit integers."""
    return memoryview(packed).cast("q").tolist()
