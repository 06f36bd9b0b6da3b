"""`backtest`: whether warmline would have paid on a history."""

import time
from math import inf
from pathlib import Path

import click

from warmline.cli import histories
from warmline.cli.options import json_option

TTLS = {"5m": 300, "1h": 3600}


@click.command("backtest")
@click.option(
    "--trace",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Replay this trace file in place of your transcripts.",
)
@click.option(
    "--ttl",
    type=click.Choice([*TTLS, "auto"]),
    help="Play every session on this cache lifetime, or on the one that warmline would pick.",
)
@click.option("--price-as", metavar="MODEL", help="Price every request as this model.")
@click.option("--beats", "lists_beats", is_flag=True, help="List each beat of warmline's.")
@click.option("--compare", "compares", is_flag=True, help="Set warmline beside other keepalives.")
@histories.selection_options
@json_option
def backtest_command(
    chosen: histories.Selection,
    trace: Path | None,
    ttl: str | None,
    price_as: str | None,
    lists_beats: bool,
    compares: bool,
    as_json: bool,
) -> None:
    """See whether keeping warm would pay, and on which cache lifetime.

    Replays your history; nothing is sent. With both --ttl and --price-as, fixed rules stand in
    for your settings and your cache's record, so that the results of different people compare.

    \b
      warmline backtest --since 30d
      warmline backtest --ttl auto
      warmline backtest --price-as claude-fable-5-2
      warmline backtest --trace me.csv.gz --ttl 1h --price-as claude-opus-5-6 --beats --json
    """
    from msgspec.structs import replace

    from warmline.analysis.api_backtest import api_forecast
    from warmline.analysis.backtest import backtest, backtest_trace, with_api_forecast
    from warmline.analysis.recommendation import other_clients, own_question, recommend
    from warmline.analysis.simulation import Question, rows_to_play
    from warmline.history.traces import read_trace
    from warmline.store.api_log import API_CLIENT
    from warmline.store.settings import load_settings
    from warmline.views.backtest import render_backtest, render_recommendation
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    paths, demo, client, scope = chosen
    since, until, project = scope.since, scope.until, scope.project
    if trace and (paths or project or client or demo):
        raise click.UsageError(
            "--trace is a whole history. Give no path, --project, --client or --demo."
        )
    settings, now = load_settings(), time.time()
    question = Question(until=until) if trace else own_question(min(until, now))
    ttl_s = TTLS.get(ttl or "")
    question = replace(question, ttl_s=ttl_s, chooses_ttls=ttl == "auto", price_as=price_as)
    if trace:
        rows = [row for row in read_trace(trace) if since <= row.request.start < until]
        result = backtest_trace(rows, settings, question, lists_beats)
    else:
        client = client or ("claude" if ttl == "auto" else "")  # no other client's TTL can be set
        with histories.opened(paths, demo, client) as history:
            advice = recommend(history, settings, now, is_own=not demo)
            is_plain = not (ttl or price_as or since or project or until < inf)
            comparison = advice.comparison if advice and is_plain else None
            if advice and comparison and not (as_json or compares or lists_beats):
                return show(render_recommendation(advice, other_clients(advice, history)))
            logged = history.requests(since, project=project, without=API_CLIENT)
            rows = rows_to_play(logged, question, settings.limits)
            api = api_forecast(history, scope, settings.prices)
        del history  # its digests take as much memory as the replay does
        rows = sorted([*rows, *api.rows], key=lambda row: row.request.start) if api else rows
        result = backtest(rows, settings, question, lists_beats, comparison)
        result = with_api_forecast(result, api) if api else result
        result = replace(result, recommendation=advice)
    return show_json(result) if as_json else show(render_backtest(result, compares))
