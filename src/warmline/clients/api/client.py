"""API traffic as a client. The parser is imported only when a file has to be read."""

import re
from contextlib import suppress
from pathlib import Path

from warmline.core.collapse import Basis
from warmline.errors import WarmlineError
from warmline.history.client import Client, Transcript
from warmline.history.collapses import Collapse
from warmline.store.api_collapses import unlogged_collapses
from warmline.store.api_log import API_CLIENT, FILE_NAME, log_folder
from warmline.store.database import reading


class Api(Client):
    name, title, suffix = API_CLIENT, "API", ".jsonl"
    usual_name = FILE_NAME
    opening = re.compile(rb'\A\W*api_request"\s*:')

    def default_places(self) -> list[Path]:
        return [log_folder()]

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        from warmline.clients.api.parser import read_log

        return read_log(path)


API = Api()


def ledger_collapses() -> list[Collapse]:
    """The collapses from before requests were logged. The ledger has no more of them than this."""
    with suppress(WarmlineError, OSError), reading() as db:  # `read_beats` warns of a bad ledger
        return [
            Collapse(
                session=each.session,
                thread=each.thread,
                time=each.time,
                cause=each.cause,
                lost_tokens=each.lost_tokens,
                cost_usd=each.cost_usd and round(each.cost_usd, 6),
                evidence=each.evidence,
                basis=Basis.NONE,
                suspects=(),
                likely_cause=None,
                project=each.project,
                model=each.model,
                read_tokens=0,
                gap_s=0,
                ttl_s=None,
                client=API_CLIENT,
            )
            for each in unlogged_collapses(db)
        ]
    return []
