"""Replies as gateways send them."""

import gzip
import json
import random
import tracemalloc
import zlib

import httpx2
import pytest

from warmline.sdk.replies import ReplyReader, read_reply

STREAM = {"content-type": "text/event-stream"}
FINAL = {"input_tokens": 0, "cache_read_input_tokens": 9000, "output_tokens": 7}


def event(kind, **data):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode()


def stream(opening, final, words=()):
    return b"".join(
        [
            event("message_start", message={"id": "msg_1", "model": "m", **opening}),
            event("content_block_start", content_block={"type": "text", "text": ""}),
            *(event("content_block_delta", delta={"type": "text_delta", "text": w}) for w in words),
            event("content_block_start", content_block={"type": "tool_use", "name": "build"}),
            event("message_delta", delta={"stop_reason": "tool_use"}, usage=final),
        ]
    )


@pytest.mark.parametrize(
    ("opening", "final"),
    [
        ({}, FINAL),
        ({"usage": None, "content": None}, FINAL),
        ({"usage": {"input_tokens": 8500}}, FINAL),
        ({"usage": FINAL | {"output_tokens": 1}}, {"input_tokens": None, "output_tokens": 7}),
        ({"usage": FINAL | {"output_tokens": 1}}, FINAL | {"cache_read_input_tokens": 0}),
    ],
    ids=["absent", "null", "estimate", "nothing new", "zero for null"],
)
def test_a_stream_ends_with_its_final_usage(opening, final):
    usage = read_reply(httpx2.Headers(STREAM), stream(opening, final)).usage
    assert {name: getattr(usage, name) for name in FINAL} == FINAL


def test_a_stream_that_breaks_off_before_any_usage_is_no_reply():
    assert read_reply(httpx2.Headers(STREAM), stream({}, FINAL)[:-20]) is None


def test_half_an_emoji_does_not_hide_a_reply():
    body = {"id": "a", "model": "m", "usage": FINAL, "content": [{"text": "\ud83d"}]}
    assert read_reply(httpx2.Headers(), json.dumps(body).encode()).usage.output_tokens == 7


def test_replies_that_are_alike_in_every_byte_are_logged_apart():
    replies = [read_reply(httpx2.Headers(STREAM), stream({}, FINAL)) for _ in range(50)]
    assert len({reply.log_id for reply in replies}) == 50


@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_long_stream_reads_the_same_however_it_is_cut(encoding, pack):
    chance, words = random.Random(1), [f"wörd{number} " for number in range(3000)]
    content = pack(stream({}, FINAL, words))
    reader = ReplyReader(httpx2.Headers({**STREAM, "content-encoding": encoding}), is_encoded=True)
    while content:
        size = chance.choice([1, 50, 5000])
        reader.feed(content[:size])
        content = content[size:]
    reply = reader.reply()
    assert (reply.text, reply.awaited_tools) == ("".join(words), ("build",))
    assert reply.usage.output_tokens == 7


def test_a_long_stream_is_not_kept():
    reader = ReplyReader(httpx2.Headers(STREAM))
    chunk = 10 * event("content_block_delta", delta={"type": "text_delta", "text": "word"})
    tracemalloc.start()
    for _ in range(2000):
        reader.feed(chunk)
    kept_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept_bytes < 2000 * len(chunk) / 10
