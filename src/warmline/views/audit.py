"""An audit, for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from warmline.analysis.audit import Audit, CauseGroup, LossTotal, weight
from warmline.core.limits import LimitUnits
from warmline.store.api_log import CACHEABLE_TOKENS
from warmline.views.advice import COLOURS, advice, group_name
from warmline.views.recommendation import recommendation
from warmline.views.terminal import day_span, local_time, plain, table
from warmline.wording.decisions import share_of_limit
from warmline.wording.quantities import count, dollars, short_id, tokens

LEADING_CAUSES = 3
LEAST_UNREAD_REQUESTS = 10


def render_audit(audit: Audit, most_rows: int, limits: LimitUnits | None = None) -> RenderableType:
    if not audit.requests and not audit.toll.collapses:
        return Group(*nothing_found(audit), *notes(audit))
    parts: list[RenderableType] = [*headline(audit, limits), ""]
    if audit.by == "cause":
        rest = [group for group in audit.causes if group not in _leaders(audit)]
        rest.sort(key=lambda group: weight(group.toll), reverse=True)
        parts += leading_causes(audit, with_examples=True)
        parts += (
            [_other_causes(rest[:most_rows]), *_more(len(rest) - most_rows), ""] if rest else []
        )
    else:
        parts += [_groups(audit, most_rows), *_more(len(audit.groups) - most_rows), ""]
    return Group(*parts, *recommendation(audit.recommendation), *_breaks(audit), *notes(audit))


def nothing_found(audit: Audit) -> Iterator[RenderableType]:
    if audit.transcripts:
        yield f"No requests match in {count(audit.transcripts, 'transcript')} under:"
    else:
        yield "No history was found in:"
    yield from (plain(f"  {place}") for place in audit.places)
    if not audit.transcripts:
        yield "If it is elsewhere, set CLAUDE_CONFIG_DIR or run `warmline audit PATH`."
        yield "To see a report on a made-up history, run `warmline audit --demo`."


def headline(audit: Audit, limits: LimitUnits | None) -> Iterator[RenderableType]:
    yield _loss(audit)
    if share := limits and share_of_limit(audit.toll.cost_usd, limits):
        yield f"That is {share}."
    if not audit.requests:
        yield Text("From before API requests were logged", "dim")
        return
    work = f"{count(audit.requests, 'request')} in {count(audit.sessions, 'session')}"
    read = f"{audit.hit_ratio or 0:.1%} cached"
    yield Text(f"{work}, {day_span(audit.start, audit.end)} · {read}", "dim")


def _loss(audit: Audit) -> Text:
    toll = audit.toll
    is_uncached = audit.tokens.input >= CACHEABLE_TOKENS and not audit.tokens.cache_write
    has_had_chances = audit.requests >= (2 if is_uncached else LEAST_UNREAD_REQUESTS)
    if not toll.collapses and audit.hit_ratio == 0 and has_had_chances:
        return Text("Nothing was read from the cache. `warmline doctor` looks for why.", "bold red")
    if not toll.collapses:
        return Text("No collapses: every request read what had been cached for it.", "bold green")
    collapses = count(toll.collapses, "cache collapse")
    if toll.cost_usd and not audit.requests:  # the ledger has these collapses, but not their bill
        return Text(f"{collapses} cost {_cost(toll)} at API prices", "bold")
    if toll.cost_usd is None or not audit.bill_usd:
        return Text(f"{collapses} lost {tokens(toll.lost_tokens)} tokens, unpriced.", "bold")
    return Text.assemble(
        (f"{collapses} cost {_cost(toll)}", "bold"),
        f", {toll.cost_usd / audit.bill_usd:.1%} of a {dollars(audit.bill_usd)} bill",
        (" at API prices", "dim"),
    )


def _leaders(audit: Audit) -> list[CauseGroup]:
    """The causes whose fixes save most. The largest loss is among them, even if it has no fix."""
    leaders = audit.causes[:LEADING_CAUSES]
    largest = max(audit.causes, key=lambda group: weight(group.toll), default=None)
    return [*leaders[:-1], largest] if largest and largest not in leaders else leaders


def leading_causes(audit: Audit, with_examples: bool) -> Iterator[RenderableType]:
    for rank, group in enumerate(_leaders(audit), 1):
        toll, worst = group.toll, group.costliest
        yield Text.assemble(
            (f"{rank}. {group_name(group)}", f"bold {COLOURS[group.cause]}"),
            (f": {_cost(toll)}", "bold"),
            (f" · {count(toll.collapses, 'collapse')}, {tokens(toll.lost_tokens)} tokens", "dim"),
        )
        lines = [Text(advice(group, audit.recommendation))]
        if with_examples:
            where = f"{_session(audit, worst.session)}, {local_time(worst.time)}"
            lines.append(plain(f"Worst ({where}): {worst.evidence}", "dim"))
        yield Padding(Group(*lines), (0, 0, 0, 3), expand=False)
    if audit.causes:
        yield ""


def _session(audit: Audit, session: str) -> str:
    return audit.names.get(session) or short_id(session)


def _cost(toll: LossTotal) -> str:
    is_partial = toll.unpriced_collapses and toll.cost_usd is not None
    return dollars(toll.cost_usd) + ("+" if is_partial else "")


def _toll_cells(toll: LossTotal) -> tuple[str, str, str]:
    return f"{toll.collapses:,}", tokens(toll.lost_tokens), _cost(toll)


def _other_causes(groups: list[CauseGroup]) -> Table:
    rows = table("Other causes", ">Collapses?", ">Lost?", ">Cost")
    for group in groups:
        rows.add_row(group_name(group), *_toll_cells(group.toll))
    return rows


def _groups(audit: Audit, most_rows: int) -> Table:
    rows = table(
        audit.by.title(), ">Requests?", ">Cached?", ">Bill", ">Collapses?", ">Lost?", ">Cost"
    )
    for group in (
        audit.groups[-most_rows:] if audit.by in ("day", "version") else audit.groups[:most_rows]
    ):
        rows.add_row(
            plain(_session(audit, group.name) if audit.by == "session" else group.name),
            f"{group.requests:,}",
            f"{group.hit_ratio or 0:.1%}",
            dollars(group.bill_usd),
            *_toll_cells(group.toll),
        )
    return rows


def _more(hidden: int) -> list[Text]:
    return [Text(f"and {hidden:,} more; -n shows them", "dim")] if hidden > 0 else []


def _breaks(audit: Audit) -> Iterator[Text]:
    gaps, said = audit.long_gaps, []
    if gaps.count:
        breaks = count(gaps.count, "break")
        said.append(f"{breaks} outlasted the cache's lifetime, and {gaps.lost:,} lost it.")
    if audit.beats:
        kept = f" kept it through {count(gaps.kept_warm, 'break')}" if gaps.count else " went out"
        said.append(f"{count(audit.beats, 'beat')}{kept}.")
    if said:
        yield Text(" ".join(said), "dim")


def notes(audit: Audit) -> Iterator[Text]:
    if audit.unpriced_models:
        models = ", ".join(audit.unpriced_models[:5])
        yield plain(
            f"Dollars leave out {models}: upgrade warmline for newer prices, or add a price "
            "under [prices] in the settings.",
            "yellow",
        )
    if audit.skipped_lines or audit.repaired_lines:
        skipped = count(audit.skipped_lines, "damaged line")
        files = count(len(audit.damaged_transcripts), "file")
        repaired = f" and {audit.repaired_lines:,} repaired" if audit.repaired_lines else ""
        yield Text(f"{skipped} skipped{repaired}, in {files} that --json names.", "yellow")
    if audit.deleted_transcripts:
        yield Text(
            f"{count(audit.deleted_transcripts, 'deleted transcript')} kept by the index", "dim"
        )
