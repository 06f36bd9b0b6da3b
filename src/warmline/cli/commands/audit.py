"""`summary`, `audit` and `show`: cache waste, from the total down to one session."""

import time
from math import inf
from pathlib import Path

import click

from warmline.cli import histories
from warmline.cli.options import json_option, past_sessions, this_session

MOST_SHOWN_REQUESTS = 10_000


@click.command("summary")
@histories.since_option
@histories.client_option
@histories.demo_option
@json_option
def summary_command(since: float, client: str, demo: bool, as_json: bool) -> None:
    """Say what warmline saved, what lost caches cost, and what to do next.

    It covers the last 30 days. Plain `warmline` prints this.

    \b
      warmline
      warmline summary --since 7d
      warmline summary --demo
    """
    from warmline.analysis.summary import summarise
    from warmline.store.settings import load_settings
    from warmline.views.json import show_json
    from warmline.views.summary import render_summary
    from warmline.views.terminal import show

    settings = load_settings()
    with histories.opened(demo=demo, client=client) as history:
        summary = summarise(history, settings, time.time(), since, demo)
    if as_json:
        show_json(summary)
    else:
        show(render_summary(summary))


@click.command("audit")
@click.option(
    "--by",
    type=click.Choice(
        ["cause", "project", "service", "model", "day", "session", "client", "version"],
        case_sensitive=False,
    ),
    default="cause",
    help="How to group the waste.",
)
@click.option("-n", "most_rows", type=click.IntRange(1), help="Rows to show in the table.")
@click.option(
    "--fail-over",
    metavar="LIMIT",
    help="Exit 1 if waste exceeds dollars (5), a share of the bill (10%) or tokens (500k).",
)
@click.option(
    "--cause",
    "causes",
    multiple=True,
    metavar="CAUSE",
    help="List this cause, or count only it toward --fail-over. `broken` is all but expiry.",
)
@histories.selection_options
@json_option
def audit_command(
    chosen: histories.Selection,
    by: str,
    most_rows: int | None,
    fail_over: str | None,
    causes: tuple[str, ...],
    as_json: bool,
) -> None:
    """Find all cache waste: its causes, their cost and their fixes.

    Reads the history of Claude Code, Codex, OpenCode, pi and API traffic, or the paths given.

    \b
      warmline audit --since 7d
      warmline audit --cause expired
      warmline audit --project . --by session
      warmline audit run/transcripts --fail-over 5% --cause broken
    """
    from warmline.analysis.audit import audit, narrowed, read_limits
    from warmline.analysis.gate import breach, parse_causes, parse_limit, unchecked_data
    from warmline.analysis.lookups import read_beats
    from warmline.store.settings import load_settings

    listed = parse_causes(causes if fail_over is None else ())
    if listed and by != "cause":
        raise click.UsageError("--cause lists single collapses, and --by groups all. Give one.")
    limit = None if fail_over is None else parse_limit(fail_over, causes)
    settings, now, scope = load_settings(), time.time(), chosen.scope
    with chosen.opened() as history:
        beats = read_beats(now, history.warnings, since=scope.since)
        result = audit(history, settings.prices, beats, scope, by, lists_rebuilds=as_json)
    if listed:
        result = narrowed(result, listed, history.names)
    failure = limit and (breach(result, limit) or unchecked_data(history, scope))
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.audit import render_audit, render_losses
        from warmline.views.terminal import show

        if listed:
            show(render_losses(result, most_rows or 14))
        else:
            limits = None if chosen.demo else read_limits(now)
            show(render_audit(result, most_rows or (6 if by == "cause" else 14), limits))
    if failure:
        click.echo(f"Failed: {failure}", err=True)
        raise SystemExit(1)


@click.command("show")
@click.argument("session", default="", shell_complete=past_sessions)
@click.option("--all", "show_all", is_flag=True, help="Draw every request, beat and subagent.")
@histories.demo_option
@json_option
def show_command(session: str, show_all: bool, demo: bool, as_json: bool) -> None:
    """Chart one session, with its breaks, beats and collapses.

    SESSION is a session's name, the start of its id, or a path. Without it, the latest that
    had a collapse or a long break is shown.

    \b
      warmline show
      warmline show 1e53815b --all
    """
    from warmline.analysis.lookups import read_whole_beats
    from warmline.analysis.timeline import paths_meant, session_in, timeline
    from warmline.store.settings import load_settings

    prices = load_settings().prices
    typed = session.strip() or ("" if demo else this_session())
    paths = paths_meant(typed)
    with histories.opened(paths, demo and not paths) as history:
        is_one_transcript = typed.endswith(".jsonl") and any(map(Path.is_file, paths))
        session = "" if is_one_transcript else session_in(history, "" if paths else typed)
        beats = read_whole_beats(time.time(), history.warnings, session)
        enough = inf if show_all or as_json else MOST_SHOWN_REQUESTS
        result = timeline(history, session, prices, beats, enough=enough)
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.terminal import show
        from warmline.views.timeline import render_timeline

        show(render_timeline(result, show_all))
