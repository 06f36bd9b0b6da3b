"""API traffic as a client: the requests that warmline's own library and proxy have logged.

Several processes' rows are mixed in one file of the log.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from warmline.core.collapse import find_shortfall
from warmline.core.prefix_cache import Sending, WasteFinder, slips_in_hindsight
from warmline.core.request import Expectation, Request
from warmline.history import lines
from warmline.history.client import Client, Damage, Transcript
from warmline.history.collapses import Series
from warmline.history.digest import Digest, digest_of
from warmline.providers.anthropic.models import least_cached_tokens
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.store.api_log import API_CLIENT, FILE_NAME, ApiRow, begun_at, daily_totals, log_folder

SINGLE_CALLS, MOST_SINGLE_CALLS = "single-calls", 1000
_RANDOM_SESSION = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DECODER = lines.RowDecoder(
    ApiRow, is_row=lambda found: "api_request" in found, is_billed=lambda record, path: True
)


def read_log(path: str) -> Transcript:
    damage, borrowed = Damage(), list[str]()
    rows: dict[str, ApiRow] = {}
    expectations: dict[str, Expectation] = {}
    for row in _rows(path, damage):
        if row.earlier and row.follows not in rows:
            rows[row.follows] = ApiRow(row.follows, row.earlier)
            borrowed.append(row.follows)
        if row.request:  # a program that uses both the library and the proxy logs it twice
            rows.setdefault(row.api_request, row)
        elif row.expectation:
            expectations[row.api_request] = row.expectation
    requests = [
        _completed(row.request, id_, expectations) for id_, row in rows.items() if row.request
    ]
    # An older file has the originals of the `earlier` copies, so it must count as having fewer.
    transcript = Transcript(
        requests, damage=damage, marked_copies=begun_at(path), borrowed=borrowed
    )
    _link(transcript, list(rows.values()))
    _find_slips(transcript, list(rows.values()))
    _merge_single_calls(requests)
    return transcript


def read_totals(folder: str) -> Iterator[Digest]:
    """Each daily total as a digest that has a bill and nothing else."""
    for total in daily_totals(Path(folder)):
        digest = digest_of(Series(Transcript([total.request])), [0])
        [tally] = digest.tallies
        tally.requests, tally.prompt_tokens, digest.end = total.requests, total.tier_top, total.end
        digest.opening_tokens = digest.opening_unread_tokens = 0
        digest.packed_rebuilds = digest.packed_pauses = msgpack.encode([])
        yield digest


def _rows(path: str, damage: Damage) -> Iterator[ApiRow]:
    with open(path, "rb") as file:
        for block in lines.blocks(file):
            is_whole = block[-1] == lines.NEWLINE  # if not, it may still be being written
            yield from _DECODER.decode(block, damage if is_whole else Damage())


def _completed(request: Request, id_: str, expectations: dict[str, Expectation]) -> Request:
    request.provider, request.client, request.message_id = ANTHROPIC.name, API_CLIENT, id_
    request.expectation = expectations.get(id_) or request.expectation or Expectation()
    request.previous = None
    return request


def _link(transcript: Transcript, rows: list[ApiRow]) -> None:
    """A request follows the later of its own process's last, and the one whose tool it answers."""
    requests = transcript.requests
    by_id = {row.api_request: position for position, row in enumerate(rows)}
    by_tool_call = {row.awaits: position for position, row in enumerate(rows) if row.awaits}
    for position, (row, request) in enumerate(zip(rows, requests, strict=True)):
        own, other = by_id.get(row.follows), by_tool_call.get(row.answers)
        after = 0 if own is None else requests[own].start
        if other is not None and after < requests[other].start < request.start:
            request.previous = other
        elif own is not None and own < position:
            request.previous = own
            if row.changes is not None:
                transcript.changes[position] = row.changes
                if request.expectation and any(change.is_certain for change in row.changes):
                    request.expectation = replace(request.expectation, is_broken=True)


def _merge_single_calls(requests: list[Request]) -> None:
    """A large batch is one session and one thread, since no report can use an id for each call."""
    uses = Counter(request.session for request in requests)
    singles = [
        request
        for request in requests
        if uses[request.session] == 1
        and _RANDOM_SESSION.fullmatch(request.session)
        and not ((known := request.expectation) and (known.is_awaited or known.shared))
    ]
    for request in singles if len(singles) > MOST_SINGLE_CALLS else ():
        request.session = request.thread = SINGLE_CALLS


def _find_slips(transcript: Transcript, rows: list[ApiRow]) -> None:
    """Replays the provider's cache on the requests of all processes."""
    requests, finder = transcript.requests, WasteFinder(ANTHROPIC.rules)
    sendings: dict[int, Sending] = {}
    for position in sorted(range(len(rows)), key=lambda each: requests[each].end):
        request, path = requests[position], rows[position].path
        if not (path and path.points):
            continue
        before = request.previous
        lost = None if before is None else find_shortfall(requests[before], request)
        least_tokens = least_cached_tokens(request.first_model)
        slips, sendings[position] = finder.add(
            request, path, least_tokens, lost.expected_tokens if lost else 0
        )
        if slips:
            transcript.slips[position] = slips
        if (
            before is not None and before in sendings and not path.is_opening
        ):  # it went on, whatever became of its write
            sendings[before].is_opening = False
    for position, slip in slips_in_hindsight(sendings):
        transcript.slips.setdefault(position, []).append(slip)
    for position, slips in transcript.slips.items():
        if (path := rows[position].path) and path.is_repaired:
            slips[:] = [replace(slip, is_repaired=True) for slip in slips]


class Api(Client):
    name, title, suffix = API_CLIENT, "API", ".jsonl"
    parser_version = 4
    usual_name = FILE_NAME
    opening = re.compile(rb'\A\W*api_request"\s*:')

    def default_places(self) -> list[Path]:
        return [log_folder()]

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        return read_log(path)


API = Api()
