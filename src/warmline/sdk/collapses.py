"""Finds collapses in API traffic, by the same rules as the audit."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Cause, Change, Collapse, Shortfall, find_shortfall
from warmline.core.request import Request
from warmline.engine.transaction import Transaction
from warmline.providers.registry import collapse_of
from warmline.sdk.faults import log
from warmline.sdk.lines import Line
from warmline.sdk.prompts import MarkedPrefix
from warmline.sdk.replies import Reply
from warmline.store.api_traffic import save_api_collapse
from warmline.store.settings import Settings
from warmline.wording.decisions import why
from warmline.wording.quantities import dollars, tokens


class LostPrefix(Struct, frozen=True):
    shortfall: Shortfall

    def record(self, work: Transaction) -> Collapse:
        """Call this before `record_request`, while the ledger still has the gap that has ended."""
        previous = self.shortfall.previous
        thread = work.thread(previous.session, previous.thread)
        beaten_at = thread.renewed_at if thread and thread.renewed_at > previous.start else None
        collapse = collapse_of(self.shortfall, work.settings.prices, beaten_at)
        collapse = replace(collapse, thread=previous.thread, project=previous.project)
        save_api_collapse(work.db, collapse, work.owner.id)
        return collapse


def find_lost_prefix(
    line: Line, request: Request, prefix: MarkedPrefix | None, reply: Reply
) -> LostPrefix | None:
    previous = line.latest
    # An entry is readable only once its response has begun, so parallel requests all write it.
    if line.prefix_tokens is None or request.start < previous.end:
        return None
    # Under another session's name, the request would look like a resume. Only asking for a longer
    # lifetime loses the cache, so the markers count here, and not what the endpoint wrote.
    is_longer = prefix and prefix.outline.shape and prefix.ttl_s > line.prefix.ttl_s
    ttl_s = prefix.ttl_s if prefix and is_longer else previous.ttl_s
    request = replace(request, session=previous.session, ttl_s=ttl_s)
    if not (shortfall := find_shortfall(replace(previous, states_ttl=True), request)):
        return None
    head_tokens = max((head.tokens for head in line.heads), default=0)
    changes = _changes(line, prefix, reply)
    if line.stop and request.start > line.expires_at:
        # An uncertain change is shown after the clock's evidence, and only if no other is certain.
        changes.append(Change(Cause.EXPIRED, f"no beat: {why(line.stop)}", is_certain=False))
    return LostPrefix(replace(shortfall, head_tokens=head_tokens, changes=changes))


def _changes(line: Line, prefix: MarkedPrefix | None, reply: Reply) -> list[Change]:
    """The prompts' differences, plus removed markers and the server's context edits."""
    changes = line.prefix.changes(prefix) if prefix else []
    if prefix is None or (line.prefix.messages and prefix.outline.shape and not prefix.messages):
        changes.append(Change(Cause.SETTING_CHANGED, "cache_control marker removed"))
    if (cleared := reply.cleared_tokens - line.cleared_tokens) > 0:
        what = f"context editing cleared {tokens(cleared)} tokens"
        changes.append(Change(Cause.HISTORY_REWRITTEN, what))
    return changes


def announce(collapse: Collapse, settings: Settings) -> None:
    least_usd = settings["notice_min_usd"]
    matters = least_usd is not None and (collapse.cost_usd or 0) >= least_usd
    (log.warning if matters else log.info)(
        "warmline: %s lost %s cached tokens (%s, API-equivalent), %s: %s",
        collapse.session,
        tokens(collapse.lost_tokens),
        dollars(collapse.cost_usd),
        collapse.cause,
        collapse.evidence,
        extra={"collapse": collapse},
    )
