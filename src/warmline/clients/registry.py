"""The known clients, and the way to open their histories."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from warmline.clients.api import API, read_totals
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.codex import CODEX
from warmline.clients.opencode import OPENCODE
from warmline.clients.pi import PI
from warmline.errors import WarmlineError
from warmline.history.client import Client, Transcript
from warmline.history.files import default_places
from warmline.history.index import Index, index_path
from warmline.history.reader import History, Progress, load_history
from warmline.store.database import ledger_path, reading

CLIENTS: dict[str, Client] = {each.name: each for each in (CLAUDE_CODE, CODEX, OPENCODE, PI, API)}


@contextmanager
def open_history(
    paths: Sequence[Path] = (),
    progress: Progress | None = None,
    *,
    indexed: bool = True,
    client: str = "",
) -> Iterator[History]:
    """Opens every client's history, or only that of the client with this name."""
    if client and client not in CLIENTS:
        raise WarmlineError(f"There is no client {client!r}. Choose from {', '.join(CLIENTS)}.")
    with closing(Index(index_path() if indexed else None, CLIENTS, _from_format_1)) as index:
        # The request log deletes its oldest files to bound its size, so the index must follow.
        index.forget_deleted(*default_places(API))
        history = load_history(list(CLIENTS.values()), index, paths, progress, CLIENTS.get(client))
        if client in ("", API.name):
            history.totals = [each for place in history.places for each in read_totals(place)]
        if not paths and client in ("", API.name) and ledger_path().exists():
            from warmline.store.api_traffic import unlogged_collapses

            with suppress(WarmlineError, OSError), reading() as db:  # `read_beats` warns of these
                history.ledger_collapses = unlogged_collapses(db)
        yield history


def _from_format_1(packed: bytes) -> Transcript | None:
    """The index's first format was the state of Claude Code's parser."""
    from warmline.clients.claude_code.transcripts.format_1 import from_format_1

    return from_format_1(packed)
