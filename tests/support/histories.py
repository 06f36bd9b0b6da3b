"""Small made-up histories, and what the audit makes of them."""

import os
from pathlib import Path

from tests.support.command import warmline_json
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.request import Usage
from warmline.core.thread import Beat
from warmline.store import ledger
from warmline.store.database import writing

HOUR_S = 3600


def config():
    return Path(os.environ["CLAUDE_CONFIG_DIR"])


def warm(seed=0, **options):
    """Two requests that leave 100,000 tokens cached. Rewriting them costs $0.95 extra on 1h."""
    script = Script(seed, **{"model": "claude-opus-4-6", **options})
    return script.prompt().reply(99_000).prompt().reply()


def expired(seed=0, **options):
    return warm(seed, **options).prompt(2 * HOUR_S).reply(read=0).prompt().reply()


def audited(*scripts):
    for script in scripts:
        script.save(config())
    return warmline_json("audit")


def causes(audit):
    return [(each["cause"], each["cost_usd"]) for each in audit["collapses"]]


def record_beat(script, at, outcome=ledger.BeatOutcome.HIT):
    beat = Beat(
        session=script.session,
        thread=script.agent or "main",
        project=script.cwd,
        route="mod",
        owner="test",
        model=script.model,
        gap_start=script.at,
        time=at,
        ttl_s=HOUR_S,
        expected_tokens=100_000,
        outcome=outcome,
        cost_usd=0.05,
        usage=Usage(cache_read=100_000),
    )
    with writing() as db:
        ledger.save_beat(db, beat)
