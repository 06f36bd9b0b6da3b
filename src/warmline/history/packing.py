"""How the index packs values into bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from warmline.history.client import Transcript

Value = TypeVar("Value")
_decoder: Callable[[type], "msgpack.Decoder[Any]"] = cache(msgpack.Decoder)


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
