"""Reduces the api-request rows, in which the client records what it sent, to outlines."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from warmline.clients.claude_code.transcripts.rows import Row
from warmline.core.collapse import Change
from warmline.history.lines import seconds
from warmline.providers.anthropic.outline import Outline, Params, Shape, diff, params_of, shape_of


class Sent(Struct, frozen=True, array_like=True, gc=False):
    """A recorded request. Its messages are the first `keep` of its base's, and then its tail."""

    start: float
    params: int
    shape: str | None
    base: str | None
    keep: int
    tail: list[int] | None  # a checksum of each message's hash; None if the server holds them


class RecordedRequests(Struct, array_like=True):
    sent: dict[str, Sent] = {}
    shapes: dict[str, Shape] = {}
    params: list[Params] = []

    def add_request(self, row: Row) -> None:
        if not row.id:
            return
        params = _params(bytes(row.params))
        if not self.params or (params is not self.params[-1] and params != self.params[-1]):
            self.params.append(params)
        is_partial = row.tail is None or (row.thread and row.thread.type == "continue")
        self.sent[row.id] = Sent(
            seconds(row.timestamp),
            len(self.params) - 1,
            row.shape_hash and row.shape_hash[:16],
            row.base,
            row.keep or 0,
            None if is_partial else [crc32(each.encode()) for each in row.tail or ()],
        )

    def add_shape(self, row: Row) -> None:
        if row.shape_hash and (shape := _shape(bytes(row.shape))):
            self.shapes[row.shape_hash[:16]] = shape

    def changes(self, before_id: str | None, after_id: str | None) -> list[Change] | None:
        """How two recorded requests differ. None if either was not recorded."""
        old, new = self._outline(before_id), self._outline(after_id)
        return diff(old, new) if old and new else None

    def latest_by(self, at: float) -> str | None:
        """The id of the last request that had been sent by this time."""
        return next((name for name, sent in reversed(self.sent.items()) if sent.start <= at), None)

    def _outline(self, recorded_id: str | None) -> Outline | None:
        sent = self.sent.get(recorded_id or "")
        if sent is None or not self.params[sent.params].model:
            return None
        shape = self.shapes.get(sent.shape or "")
        return Outline(self.params[sent.params], shape, self._messages(sent))

    def _messages(self, sent: Sent) -> list[str] | None:
        tails, wanted = [], sent.keep + len(sent.tail or ())
        for _ in self.sent:  # damaged ids can make a loop
            if sent.tail is None or wanted > sent.keep + len(sent.tail):
                break
            tails.append(sent.tail[: max(0, wanted - sent.keep)])
            wanted = min(wanted, sent.keep)
            if not wanted:
                return [str(checksum) for tail in reversed(tails) for checksum in tail]
            if sent.base not in self.sent:
                break
            sent = self.sent[sent.base]
        return None


# Sessions repeat the same few shapes and parameters, so each is outlined once.
@lru_cache(maxsize=64)
def _shape(recorded: bytes) -> Shape | None:
    body = _body(recorded)
    return shape_of(body) if body else None


@lru_cache(maxsize=64)
def _params(recorded: bytes) -> Params:
    return params_of(_body(recorded))


def _body(recorded: bytes) -> Mapping[str, Any]:
    try:
        return msgspec.json.decode(recorded.decode(errors="replace"), type=dict)
    except (msgspec.DecodeError, RecursionError):
        return {}
