"""Reads a subscriber's limits: how full each is, and how much of one a dollar takes."""

from sqlite3 import Connection

from warmline.clients.claude_code.behaviour import account_of
from warmline.core.limit_units import LimitUnits
from warmline.store.database import reading
from warmline.store.limit_changes import estimated_rates, recorded_accounts
from warmline.store.paths import client_config_dirs
from warmline.store.rate_limits import subscription_levels


def limit_units(now: float) -> LimitUnits:
    with reading() as db:
        return read_limit_units(db, now)


def read_limit_units(db: Connection, now: float) -> LimitUnits:
    """Plans differ, so of several accounts only the one in use here gives the estimate."""
    accounts = recorded_accounts(db, now)
    if len(accounts) > 1:
        accounts &= set(map(account_of, client_config_dirs()))
    rates = estimated_rates(db, *accounts) if len(accounts) == 1 else None
    return LimitUnits(subscription_levels(db, now), rates or None)
