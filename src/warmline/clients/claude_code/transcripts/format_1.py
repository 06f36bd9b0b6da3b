"""Converts the records of index format 1, which warmline 0.1 wrote, into transcripts.

Format 1 stored the parser's state by position. The types here are frozen copies of that layout.
"""

from msgspec import Struct, ValidationError, convert, structs

from warmline.clients.claude_code.transcripts.chain import TOOL_EVENTS, Chain, RowIds
from warmline.clients.claude_code.transcripts.parser import HookText, Parser
from warmline.clients.claude_code.transcripts.recorded_requests import RecordedRequests, Sent
from warmline.core.request import Request
from warmline.history.client import Damage, Lead, Transcript, unpack
from warmline.providers.anthropic.outline import Params, Shape

_REQUEST_FIELDS = (
    *("session", "thread", "project", "model", "usage", "message_id", "request_id", "row_id"),
    *("wire_id", "version", "effort", "fast", "us_only", "is_headless", "states_ttl", "start"),
    *("end", "previous", "events", "inputs", "miss_reason", "passes", "tools", "has_thinking"),
    "blocks",
)
_NEW_FIELDS = structs.fields(Request)


class _OldChain(Struct, array_like=True):
    requests: list[list[object]]
    steps: dict[str, tuple[str | None, int, object]]
    compacted: object
    absent: object
    is_trimmed: object
    lead: tuple[str, float] | None


class _OldWire(Struct, array_like=True):
    sent: dict[str, tuple[float, int, str | None, str | None, int, list[int] | None]]
    shapes: dict[str, Shape]  # format 2 stores a shape in the same way
    params: list[tuple[str, dict[str, str], tuple[str, ...]]]


class _OldTranscript(Struct, array_like=True):
    session: str
    folder: str
    project: str
    own: _OldChain
    relayed: _OldChain
    relay_tips: object
    wire: _OldWire
    damage: tuple[int, int]
    mode: object
    marked_copies: int
    unnamed_rows: object
    offset: object
    checksum: object
    attachments: set[str | None]
    hook_texts: list[tuple[float, str, int]]


def from_format_1(packed: bytes) -> Transcript | None:
    """None if the record is damaged."""
    if not (old := unpack(packed, _OldTranscript)):
        return None
    sent = {name: Sent(*each) for name, each in old.wire.sent.items()}
    params = [Params(*each) for each in old.wire.params]
    try:
        return Parser(
            old.session,
            folder=old.folder,
            own=_chain(old.own),
            relayed=_chain(old.relayed),
            recorded=RecordedRequests(sent, old.wire.shapes, params),
            damage=Damage(*old.damage),
            marked_copies=old.marked_copies,
            attachments=old.attachments,
            hook_texts=[HookText(*each) for each in old.hook_texts],
        ).finish()
    except (ValidationError, LookupError):
        return None


def _chain(old: _OldChain) -> Chain:
    requests, ids = [], []
    for values in old.requests:
        fields = dict(zip(_REQUEST_FIELDS, values, strict=False))
        named = fields | {"provider": "anthropic", "client": "claude"}
        row = [named.get(field.name, field.default) for field in _NEW_FIELDS]
        request = convert(row, Request)
        for tool in request.tools:
            request.reply_events |= TOOL_EVENTS.get(tool, 0)
        requests.append(request)
        ids.append(convert([fields[name] for name in ("row_id", "request_id", "wire_id")], RowIds))
    return Chain(
        requests,
        ids,
        {uuid: (parent, mark, None) for uuid, (parent, mark, _) in old.steps.items()},
        lead=Lead(*old.lead) if old.lead else None,
    )
