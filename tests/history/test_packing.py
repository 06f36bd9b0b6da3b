"""The index stores these types by position, and keeps them after the transcripts are gone."""

import pytest

from warmline.clients.claude_code.transcripts.parser import HookText
from warmline.core.collapse import Change
from warmline.core.request import Pass, Request, Usage
from warmline.history.client import Damage, Lead, Transcript, pack_transcript, unpack
from warmline.providers.anthropic.outline import Part, Shape

STORED_ORDER = {
    Request: """
        session thread start end model usage provider client version project ttl_s fast us_only
        effort is_headless events inputs miss_reason passes context_tokens tools blocks
        has_thinking reply_events previous previous_end states_ttl message_id
    """,
    Pass: "model usage is_aside",
    Change: "cause what is_certain field",
    Damage: "skipped_lines repaired_lines",
    Lead: "name replied_at",
    HookText: "time event size",
    Shape: "tools system",
    Part: "name digest size is_deferred",
}


@pytest.mark.parametrize("kind", STORED_ORDER, ids=lambda kind: kind.__name__)
def test_a_stored_type_gains_fields_only_at_its_end_and_with_defaults(kind):
    order, fields = tuple(STORED_ORDER[kind].split()), kind.__struct_fields__
    assert fields[: len(order)] == order
    assert len(fields) - len(kind.__struct_defaults__) <= len(order)


def test_requests_are_packed_without_field_names_or_the_cursor():
    request = Request("s", "main", 1, 2, "m", Usage(3), "anthropic", tools=("Read",))
    packed = pack_transcript(Transcript([request], cursor=b"bookmark"))
    assert b"provider" not in packed
    assert b"bookmark" not in packed
    assert unpack(packed, Transcript).requests == [
        Request("s", "main", 1, 2, "m", Usage(3), "anthropic", tools=("Read",))
    ]
