"""Runs doctor's health checks and set-up rules, and prices the edits that it proposes."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from warmline.analysis import health
from warmline.analysis.actions import Action, ranked_actions
from warmline.analysis.health import Check, Verdict
from warmline.analysis.lookups import read_beats
from warmline.analysis.recommendation import recommend
from warmline.analysis.setups import Recommendation
from warmline.clients.claude_code.doctor.edits import (
    KINDS,
    Estimate,
    Fix,
    Forecast,
    forecast,
    own_fixes,
)
from warmline.clients.claude_code.doctor.rules import RULES, Finding, findings
from warmline.clients.claude_code.doctor.week import WEEK_S, Prefix, Week, last_work
from warmline.clients.claude_code.program import Version, client_version, dotted
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.timing import Time
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats
from warmline.history.reader import History, Scope
from warmline.store.settings import Settings, load_settings


class Checkup(Struct, frozen=True, kw_only=True):
    ok: bool
    client_version: str | None
    checks: list[Check]
    requests: int  # in the week that ends at `end`
    end: Time | None
    waste_share: float  # what all of the week's collapses cost, as a share of its bill
    findings: list[Finding]
    recommendation: Recommendation | None
    actions: list[Action]  # the findings and the recommendation, in one order
    prefix: Prefix | None


class Proposal(Struct, frozen=True):
    finding: Finding
    estimate: Estimate | None  # of its cost to the warm sessions; None if it breaks no cache
    old_values: list[object]  # that its edits would replace


def checkup(
    history: History, now: float, is_own: bool, beat: Check | None = None, is_demo: bool = False
) -> Checkup:
    """With `is_own`, the history is this machine's, so its client and settings are checked too."""
    try:
        settings, problems = load_settings(), []
    except (WarmlineError, OSError) as error:
        problem = Check("settings", Verdict.FAIL, str(error), "No beat is sent until then.")
        settings, problems = Settings({}), [problem]
    since = last_work(history, Scope()) - WEEK_S
    beats = read_beats(now, [], since=since) if is_own else Beats()
    week = Week(history, settings.prices, beats, Scope())
    client_settings = ClientSettings(Path.cwd()) if is_own else None
    advice = recommend(history, settings, now, is_own=not is_demo)
    client, checks = None, list[Check]()
    if client_settings:
        is_wanted = advice is None or advice.advised.is_on or not advice.is_judged
        client, checks = _checks(week, client_settings, beat, now, is_wanted)
    checks += [*(health.check_daemon(settings) if is_own else ()), *problems]
    if client is None and any(check.name == "api" for check in checks) and not week.runs:
        advice = None  # it is about Claude Code, which this machine does not use
    found = findings(week, client, client_settings)
    return Checkup(
        ok=all(c.verdict is not Verdict.FAIL for c in checks)
        and not any(f.is_fatal for f in found),
        client_version=dotted(client) if client else None,
        checks=checks,
        requests=sum(len(run.requests) for run in week.runs),
        end=week.end or None,
        waste_share=round(week.share_lost(week.collapses), 4),
        findings=found,
        recommendation=advice,
        actions=ranked_actions(week, found, advice),
        prefix=week.prefix,
    )


def _checks(
    week: Week, settings: ClientSettings, beat: Check | None, now: float, is_wanted: bool
) -> tuple[Version | None, list[Check]]:
    if not beat and (checks := health.checks_for_api_alone(week, now)):
        return None, checks
    working = health.open_sessions(week)
    records = health.LedgerRows((request.session for request in working), now)
    client: Version | None = None
    try:
        client = client_version()
        checks = [
            health.check_client(client),
            health.check_plugin(working, records, now, is_wanted),
        ]
    except (WarmlineError, OSError) as error:
        checks = [Check("client", Verdict.FAIL, str(error))]
    checks += [*health.check_launchers(), *health.check_api(now)]
    last_beat = beat or health.check_last_beat(records, now)
    return client, [*checks, health.check_hooks(settings), last_beat, *health.check_store()]


def edit_forecast(history: History, kinds: list[str], now: float) -> Forecast:
    beats = read_beats(now, history.warnings, since=now)
    return forecast(kinds, history, load_settings().prices, beats, _installed_version(), now)


def proposals(history: History, rule: str, now: float) -> list[Proposal]:
    """The findings of one rule or, given "", of every rule."""
    beats = read_beats(now, [], since=last_work(history, Scope()) - WEEK_S)
    week = Week(history, load_settings().prices, beats, Scope())
    settings, estimates, found = ClientSettings(Path.cwd()), _estimates(history, now), []
    for each in findings(week, _installed_version(), settings):
        old = (edit.found_in(settings.users) for edit in each.edits if not edit.is_item)
        found.append(Proposal(each, estimates[each.rule], [v for v in old if v is not None]))
    return [each for each in found if rule in ("", each.finding.rule)]


def undo_proposals(history: History, rule: str, now: float) -> list[tuple[Fix, Estimate | None]]:
    """The newest fix comes first, as it may have replaced what an older one wrote."""
    estimates = _estimates(history, now)
    return [(fix, estimates.get(fix.rule)) for fix in reversed(own_fixes(rule))]


def _estimates(history: History, now: float) -> dict[str, Estimate | None]:
    by_kind = {each.kind: each for each in edit_forecast(history, KINDS, now).estimates}
    return {rule.name: by_kind.get(rule.edit_kind) for rule in RULES}


def _installed_version() -> Version | None:
    with suppress(WarmlineError, OSError):  # the transcripts give each session's version
        return client_version()
    return None
