"""Works out a session's cache state from the client's figures, corrected for warmline's beats.

This is on the status line's path, so it imports only what loads in a millisecond or two.
"""

from __future__ import annotations

import os
import re
from types import SimpleNamespace

from warmline.providers.anthropic.models import (
    FAST_FACTORS,
    REGIONAL_FACTOR,
    canonical_model,
    is_regional,
    listed_rates,
)
from warmline.store.home import SETTINGS_NAME, admin_path, home_folder
from warmline.store.status_snapshot import StatusSnapshot, latest_session, read_snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOUR_S = 3600
CLIENT_TTLS = {"5m": 300, "1h": HOUR_S}


class CacheState(SimpleNamespace):
    state: str  # "warm", "cold", or "none" where nothing is cached
    left_s: float
    tokens: int | None
    cold_send_usd: float | None  # what a cold return costs more than a warm one
    next_beat_at: float | None
    beats: int
    collapse: dict[str, Any] | None


def cache_state(given: dict[str, Any] | None, now: float) -> CacheState:
    """`given` is the client's status line input. If it is None, the latest session is used."""
    snapshot = read_snapshot(latest_session() if given is None else given.get("session_id") or "")
    given = given or {}
    cache = given.get("prompt_cache") or {}
    model = (given.get("model") or {}).get("id") or (snapshot.model if snapshot else "")
    is_ours = snapshot is not None and canonical_model(snapshot.model) == canonical_model(model)
    ttl_s = CLIENT_TTLS.get(cache.get("ttl", "")) or (snapshot.ttl_s if snapshot else 0)
    expires_at = cache.get("expires_at") or 0
    tokens = cache.get("recache_tokens_if_cold") if cache else snapshot and snapshot.tokens
    # A busy turn is reported in batches, so the client may know of a later request.
    is_current = (
        snapshot is not None and expires_at - ttl_s <= snapshot.expires_at - snapshot.ttl_s + 2
    )
    state = "cold" if tokens else "none"
    if snapshot and is_current:
        expires_at = snapshot.expires_at if is_ours else 0  # each model has a cache of its own
    if expires_at > now and tokens:
        state = "warm"
    fast = bool(given.get("fast_mode", snapshot and snapshot.fast))
    is_priced_alike = snapshot and is_ours and (snapshot.ttl_s, snapshot.fast) == (ttl_s, fast)
    cold_usd = None
    if tokens and is_priced_alike and snapshot and snapshot.cold_return_usd:
        tokens = snapshot.tokens if is_current else tokens  # the client counts the last reply too
        cold_usd = snapshot.cold_return_usd * (tokens / snapshot.tokens)
    elif tokens:
        cold_usd = _cold_return_usd(model, tokens, ttl_s, fast, now)
    return CacheState(
        state=state,
        left_s=expires_at - now if state == "warm" else 0,
        tokens=tokens,
        cold_send_usd=cold_usd,
        next_beat_at=_next_beat_at(snapshot, now) if is_current and state == "warm" else None,
        beats=snapshot.beats if snapshot else 0,
        collapse=snapshot.collapse if snapshot else _clients_collapse(cache),
    )


def _next_beat_at(snapshot: StatusSnapshot | None, now: float) -> float | None:
    return snapshot.next_beat_at if snapshot and (snapshot.next_beat_at or 0) > now else None


def _clients_collapse(cache: dict[str, Any]) -> dict[str, Any] | None:
    if not cache.get("last_miss_at"):
        return None
    causes = (cache.get("last_miss_cause") or {}).get("causes") or ["cause unknown"]
    cause = "expired" if causes[0].startswith("ttl_expired") else causes[0].replace("_", " ")
    return {"time": cache["last_miss_at"], "cause": cause, "lost_tokens": None, "cost_usd": None}


def _cold_return_usd(model: str, tokens: int, ttl_s: int, fast: bool, now: float) -> float | None:
    """The core would double the status line's time, so it is loaded only for a user's prices."""
    if _has_own_prices():
        from warmline.core.cold_return import cold_return_usd
        from warmline.store.settings import load_settings

        price = load_settings().prices.price(model, prompt_tokens=tokens, at=now, fast=fast)
        return cold_return_usd(tokens, ttl_s, price)
    name = canonical_model(model)
    rates, factor = listed_rates(name, tokens, now), FAST_FACTORS.get(name) if fast else 1
    if not rates or not factor:
        return None
    read, short_write, long_write = rates[2:]
    usd = tokens * ((long_write if ttl_s == HOUR_S else short_write) - read) * factor / 1e6
    return usd * (REGIONAL_FACTOR if is_regional(model) else 1)


def _has_own_prices() -> bool:
    files = (os.path.join(home_folder(), SETTINGS_NAME), admin_path())
    return "WARMLINE_PRICES" in os.environ or any(map(_names_prices, files))


def _names_prices(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(re.search(rb"(?m)^[^#\n]*prices", file.read()))
    except OSError:
        return False
