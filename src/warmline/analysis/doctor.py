"""Runs the health checks and the set-up rules of `warmline doctor`, and returns one result."""

from pathlib import Path

from msgspec import Struct

from warmline.analysis import health
from warmline.analysis.health import Check, Verdict
from warmline.analysis.lookups import read_beats
from warmline.analysis.recommendation import recommend
from warmline.analysis.setups import Recommendation
from warmline.clients.claude_code.doctor.rules import Finding, findings
from warmline.clients.claude_code.doctor.week import WEEK_S, Prefix, Week, last_work, prefix
from warmline.clients.claude_code.program import Version, client_version, dotted
from warmline.clients.claude_code.settings import ClientSettings
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats
from warmline.history.reader import History, Scope
from warmline.store.settings import Settings, load_settings


class Checkup(Struct, frozen=True, kw_only=True):
    ok: bool
    client_version: str | None
    checks: list[Check]
    requests: int  # in the week that ends at `end`
    end: float | None
    waste_share: float  # what all of the week's collapses cost, as a share of its bill
    findings: list[Finding]
    recommendation: Recommendation | None
    prefix: Prefix | None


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
        prefix=prefix(week, week.runs),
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
