"""An audit, for the terminal."""

from collections.abc import Iterator

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from warmline.analysis.audit import Audit, LossTotal, Waste, weight
from warmline.clients.registry import CLIENTS
from warmline.core.collapse import Cause, LeakKind
from warmline.core.limits import LimitUnits
from warmline.views.terminal import day_span, local_time, plain, table
from warmline.wording.collapses import ONLY_THE_PROVIDER
from warmline.wording.quantities import count, dollars, short_id, tokens

LEADING_CAUSES = 3
LEAST_UNREAD_REQUESTS = 10
# The report gives each cause the same hue.
COLOURS: dict[Cause | LeakKind, str] = {
    **dict.fromkeys(LeakKind, "red"),
    Cause.EXPIRED: "blue",
    Cause.MODEL_CHANGED: "magenta",
    Cause.TOOLS_CHANGED: "yellow",
    Cause.SYSTEM_CHANGED: "cyan",
    Cause.HISTORY_REWRITTEN: "red",
    Cause.SETTING_CHANGED: "green",
    Cause.UNEXPLAINED: "default",
}


def render_audit(audit: Audit, most_rows: int, limits: LimitUnits | None = None) -> RenderableType:
    if not audit.requests and not audit.lost.collapses:
        return Group(*nothing_found(audit), *notes(audit))
    parts: list[RenderableType] = [*headline(audit, limits), *_by_agent(audit), ""]
    if audit.by == "cause":
        rest = audit.causes[LEADING_CAUSES:]
        parts += leading_causes(audit, with_examples=True)
        if rest:
            parts += [_other_causes(audit, rest[:most_rows]), *_more(len(rest) - most_rows), ""]
        compared = [each for each in rest if each.fix.startswith(ONLY_THE_PROVIDER)]
        parts += (
            Text(f"{_title(audit, w)}, {_cost(w.lost)}. {w.fix}", "dim") for w in compared[:1]
        )
    else:
        parts += [_groups(audit, most_rows), *_more(len(audit.groups) - most_rows), ""]
    return Group(*parts, *_breaks(audit), *notes(audit))


def render_losses(audit: Audit, most_rows: int) -> RenderableType:
    """The single losses of an audit that was narrowed to some causes, the costliest first."""
    losses = sorted(audit.losses, key=weight, reverse=True)
    if not losses:
        found = ["No waste has that cause."] if audit.requests else nothing_found(audit)
        return Group(*found, *notes(audit))
    rows = table("When", "Session", ">Lost?", ">Cost", "Evidence")
    for each in losses[:most_rows]:
        rows.add_row(
            local_time(each.time),
            plain(_session(audit, each.session)),
            tokens(each.lost_tokens),
            dollars(each.cost_usd),
            plain(each.evidence),
        )
    return Group(
        *leading_causes(audit, with_examples=False),
        rows,
        *_more(len(losses) - most_rows),
        Text("`warmline show SESSION` charts what came before.", "dim"),
        *notes(audit),
    )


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
    if limits:
        from warmline.wording.decisions import share_of_limit  # it brings the policy with it

        if share := share_of_limit(audit.waste_usd, limits):
            yield f"That is {share}."
    if not audit.requests:
        yield Text("From before API requests were logged", "dim")
        return
    work = f"{count(audit.requests, 'request')} in {count(audit.sessions, 'session')}"
    read = f"{audit.hit_ratio or 0:.1%} cached"
    yield Text(f"{work}, {day_span(audit.start, audit.end)} · {read}", "dim")


def _loss(audit: Audit) -> Text:
    totals = [waste.lost for waste in audit.causes]
    if not audit.causes and audit.hit_ratio == 0 and audit.requests >= LEAST_UNREAD_REQUESTS:
        return Text("Nothing was read from the cache. `warmline doctor` looks for why.", "bold red")
    if not audit.causes:
        return Text("No waste: every request read what could be cached for it.", "bold green")
    if all(each.cost_usd is None for each in totals):
        lost = tokens(sum(each.lost_tokens for each in totals))
        return Text(f"Cache waste was {lost} tokens, unpriced.", "bold")
    wasted = f"Cache waste was {dollars(audit.waste_usd)}"
    wasted += "+" * any(each.unpriced_collapses for each in totals)
    if not audit.bill_usd:  # the ledger has these collapses, but not their bill
        return Text(f"{wasted} at API prices", "bold")
    return Text.assemble(
        (wasted, "bold"),
        f", {(audit.waste_usd or 0) / audit.bill_usd:.1%} of a {dollars(audit.bill_usd)} bill",
        (" at API prices", "dim"),
    )


def leading_causes(audit: Audit, with_examples: bool) -> Iterator[RenderableType]:
    for rank, waste in enumerate(audit.causes[:LEADING_CAUSES], 1):
        lost, worst = waste.lost, waste.costliest
        times = count(waste.requests, "collapse" if lost.collapses else "request")
        yield Text.assemble(
            (f"{rank}. {_title(audit, waste)}", f"bold {COLOURS[waste.cause]}"),
            (f": {_cost(lost)}", "bold"),
            (f" · {times}, {tokens(lost.lost_tokens)} tokens", "dim"),
        )
        lines = [Text(waste.fix)]
        if with_examples:
            where = f"{_session(audit, worst.session)}, {local_time(worst.time)}"
            lines.append(plain(f"Worst ({where}): {waste.evidence}", "dim"))
        yield Padding(Group(*lines), (0, 0, 0, 3), expand=False)
    if audit.causes:
        yield ""


def _title(audit: Audit, waste: Waste) -> str:
    is_named = len(audit.clients) > 1 or waste.client not in ("", "claude")
    return f"{_agent(waste.client)}: {waste.title}" if is_named else waste.title


def _agent(client: str) -> str:
    return CLIENTS[client or "claude"].title


def _by_agent(audit: Audit) -> Iterator[Text]:
    if len(audit.clients) > 1 and audit.by != "client":
        each = (f"{_agent(group.name)} {dollars(group.waste_usd)}" for group in audit.clients)
        yield Text(f"Waste by agent: {', '.join(each)}")


def _session(audit: Audit, session: str) -> str:
    return audit.names.get(session) or short_id(session)


def _cost(lost: LossTotal) -> str:
    is_partial = lost.unpriced_collapses and lost.cost_usd is not None
    return dollars(lost.cost_usd) + ("+" if is_partial else "")


def _other_causes(audit: Audit, kinds: list[Waste]) -> Table:
    rows = table("Other causes", ">Requests?", ">Lost?", ">Cost")
    for waste in kinds:
        lost = tokens(waste.lost.lost_tokens)
        rows.add_row(_title(audit, waste), f"{waste.requests:,}", lost, _cost(waste.lost))
    return rows


def _groups(audit: Audit, most_rows: int) -> Table:
    rows = table(
        audit.by.title(), ">Requests?", ">Cached?", ">Bill", ">Collapses?", ">Lost?", ">Waste"
    )
    for group in (
        audit.groups[-most_rows:] if audit.by in ("day", "version") else audit.groups[:most_rows]
    ):
        rows.add_row(
            plain(_session(audit, group.name) if audit.by == "session" else group.name),
            f"{group.requests:,}",
            f"{group.hit_ratio or 0:.1%}",
            dollars(group.bill_usd),
            f"{group.lost.collapses:,}",
            tokens(group.lost.lost_tokens),
            _cost(replace(group.lost, cost_usd=group.waste_usd)),
        )
    return rows


def _more(hidden: int) -> list[Text]:
    return [Text(f"and {hidden:,} more; -n shows them", "dim")] if hidden > 0 else []


def _breaks(audit: Audit) -> Iterator[Text]:
    gaps, said = audit.long_gaps, []
    if gaps.count:
        breaks = count(gaps.count, "break")
        said.append(f"{breaks} outlasted a promised lifetime, and {gaps.lost:,} lost it.")
    if audit.beats:
        kept = f" kept it through {count(gaps.kept_warm, 'break')}" if gaps.count else " went out"
        said.append(f"{count(audit.beats, 'beat')}{kept}.")
    if said:
        yield Text(" ".join(said), "dim")
    if audit.lost.collapses:
        yield Text(
            "A collapse is a request that paid again for what had been cached. "
            f"`--cause {audit.causes[0].cause}` lists them, and `--by project` places them.",
            "dim",
        )


def notes(audit: Audit) -> Iterator[Text]:
    if audit.unpriced_models:
        models = ", ".join(audit.unpriced_models[:5])
        yield plain(
            f"Dollars leave out {models}: upgrade warmline for newer prices, or add a price "
            "under [prices] in the settings."
            + " A + marks the sums that lack them."
            * bool(audit.lost.unpriced_collapses),
            "yellow",
        )
    if audit.detail_start:
        yield Text(
            f"Detail begins on {local_time(audit.detail_start)}, since the request log keeps "
            f"128 MB. The bill includes the daily totals of "
            f"{count(audit.totalled_requests, 'older request')}, whose waste is not counted.",
            "yellow",
        )
    if audit.shed_requests:
        yield Text(
            f"The bill includes {count(audit.shed_requests, 'request')} that came during overload. "
            "Only their usage was logged, so their waste is not counted.",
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
