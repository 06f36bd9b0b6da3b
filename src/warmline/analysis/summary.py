"""The data for plain `warmline`: what it saved, where the money went, and what to do next."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.actions import Action, ranked_actions
from warmline.analysis.audit import Audit, audit
from warmline.analysis.lookups import read_beats, read_limit_units
from warmline.analysis.recommendation import RECENT_S, recommend
from warmline.analysis.setups import Recommendation
from warmline.clients.claude_code.doctor.edits import FixEffect, fix_effects
from warmline.clients.claude_code.doctor.rules import findings
from warmline.clients.claude_code.doctor.week import WEEK_S, Week
from warmline.clients.claude_code.plugin_files import is_plugin_on
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.limits import LimitUnits
from warmline.core.timing import Time
from warmline.errors import WarmlineError
from warmline.history.reader import History, Scope
from warmline.store import ledger
from warmline.store.database import reading
from warmline.store.ledger import Totals
from warmline.store.settings import Settings


class Summary(Struct, frozen=True, kw_only=True):
    time: Time
    since: Time
    is_installed: bool
    ledger: Totals | None = None  # set if warmline has done anything since then
    week: Totals | None = None  # the same for the last 7 days, if no period was asked for
    limits: LimitUnits | None = None
    recommendation: Recommendation | None
    actions: list[Action]  # the one that saves most comes first
    fixes: list[FixEffect] = []  # what `doctor --fix` has done, which is no part of `ledger`
    audit: Audit  # without its list of collapses


def summarise(
    history: History, settings: Settings, now: float, since: float = 0, is_demo: bool = False
) -> Summary:
    """By default, the last 30 days or, if those are empty, the 30 up to the latest request."""
    latest = max((source.digest.end for source in history.sources()), default=now)
    start = since or max(0, (now if latest > now - RECENT_S else latest) - RECENT_S)
    beats = read_beats(now, history.warnings, since=start)
    advice = recommend(history, settings, now, is_own=not is_demo)
    recent = audit(history, settings.prices, beats, Scope(start))
    work = Week(history, settings.prices, beats, Scope())
    found = findings(work, None, None if is_demo else ClientSettings(None))
    summary = Summary(
        time=now,
        since=start,
        is_installed=not is_demo and is_plugin_on(),
        recommendation=advice,
        actions=ranked_actions(work, found, advice, recent, Scope(start)),
        audit=replace(recent, collapses=[], leaks=[]),
    )
    if is_demo:
        return summary
    try:
        summary = replace(summary, fixes=fix_effects(work))
    except (WarmlineError, OSError) as error:
        history.warnings.append(str(error))
    with suppress(WarmlineError, OSError), reading() as db:  # `read_beats` has warned already
        totals = ledger.totals(db, now, start)
        summary = replace(summary, limits=read_limit_units(db, now))
        if totals.beats or totals.net_usd:
            week = None if since or start < now - RECENT_S else ledger.totals(db, now, now - WEEK_S)
            summary = replace(summary, ledger=totals, week=week)
    return summary
