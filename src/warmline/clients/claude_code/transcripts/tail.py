"""Reads the end of a transcript that is still being written, without reading the whole file."""

import os
from pathlib import Path

from msgspec import Struct

from warmline.clients.claude_code.transcripts.parser import Parser
from warmline.core.request import MAIN, Request
from warmline.history.series import settle_ttls

FIRST_WINDOW_BYTES = 1 << 15


class TranscriptTail(Struct, frozen=True):
    requests: list[Request] = []  # of the main thread, oldest first
    events: int = 0  # the `Preceding` bits since the last request
    settings: dict[str, str] = {}  # of the last request, if the client recorded them
    recapped_at: float = 0  # when the client last finished a recap, which reads the whole prefix


def read_tail(path: Path | str, since: float = 0) -> TranscriptTail:
    """Reads back to a request at `since` or, without it, to the last that was not a beat."""
    window = FIRST_WINDOW_BYTES
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        while True:
            parser = Parser(Path(path).stem)
            if is_cut := window < size:
                parser.offset = file.seek(size - window) + len(file.readline())
            parser.read_on(file)
            settle_ttls(parser.own.requests)
            requests = [each for each in parser.own.requests if each.thread == MAIN]
            del requests[:is_cut]  # the first request's prompt may lie before the window
            if not is_cut or _reaches(requests, since):
                events, settings = _last_events(parser), _settings(parser, requests)
                return TranscriptTail(requests, events, settings, parser.recapped_at)
            window *= 4


def _reaches(requests: list[Request], since: float) -> bool:
    return any(each.start <= since if since else not each.is_beat for each in requests)


def _last_events(parser: Parser) -> int:
    events = 0
    for _, mark, _ in reversed(parser.own.steps.values()):
        if mark < 0:
            break
        events |= mark
    return events


def _settings(parser: Parser, requests: list[Request]) -> dict[str, str]:
    pairs = zip(parser.own.requests, parser.own.ids, strict=True)
    names = [ids.recorded for each, ids in pairs if requests and each is requests[-1]]
    sent = parser.recorded.sent.get(names[0] or "") if names else None
    return parser.recorded.params[sent.params].settings if sent else {}
