"""`warmline probe`: measures how long an endpoint's cache really lives, and whether beats pay.

For each gap, it sends a pair of requests with one freshly salted prompt. The pairs run side by
side, and the salt keeps them from renewing each other: only the salted part decides between a hit
and a miss. The verdict can turn the workers route on.
"""

import os
import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.launch import holds_secret, record
from warmline.clients.claude_code.program import find_client
from warmline.core import timing
from warmline.core.cache import MILLION, Price
from warmline.core.request import Usage
from warmline.engine.service import ensure_daemon
from warmline.errors import WarmlineError
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H, TTL_5M
from warmline.providers.registry import PriceBook
from warmline.routes.live_session import BEAT_PROMPT
from warmline.routes.workers import pool_name, run_worker
from warmline.store.enrolments import Pool, enrolment_path, save_enrolment

# These gaps lie on either side of the usual cache lifetimes.
GAPS_S = (0, 10, 30, 120, 260, 360, 1200, 3300, 3900)
SALT_WORDS = 2400
SALT_TOKENS = 5000  # roughly, which is above every model's smallest cacheable prompt
LEAST_SALT_TOKENS = 3000
# A lifetime that outlasts this share of a TTL is taken to be that TTL, if the armed check agrees.
TTL_SHARE = 0.75
SHORTEST_CADENCE_S = 60
MOST_ARMED_STEPS = 4

TIMEOUT_S = 180


class ProbeReply(NamedTuple):
    start: float
    usage: Usage
    model: str


class Bench(NamedTuple):
    send: Callable[[str], ProbeReply]
    now: Callable[[], float]
    sleep: Callable[[float], None]
    tell: Callable[["ProbeSample"], None] = lambda sample: None


class ProbeSample(Struct, frozen=True):
    gap_s: float  # measured from one request's start to the next's
    prompt_tokens: int
    read_tokens: int
    hit: bool


class ProbeVerdict(StrEnum):
    PAYS = "pays"
    NO_CACHE = "no_cache"
    TOO_SHORT = "too_short"
    NOT_RENEWED = "not_renewed"
    NO_EXPIRY = "no_expiry"
    NO_GAIN = "no_gain"
    UNPRICED = "unpriced"


class Measurement(Struct, frozen=True, kw_only=True):
    model: str
    pairs: list[ProbeSample]
    ttl_above_s: float | None  # the longest gap that hit, below the first that missed
    ttl_below_s: float | None
    armed: list[ProbeSample]
    verdict: ProbeVerdict
    cadence_s: float | None = None
    pays_for_s: float | None = None  # the longest pause that costs less to bridge than to rewrite
    ttl_s: int | None = None  # the schedule that beats would follow
    head_tokens: int  # what a prompt that was never sent before reads
    tail_tokens: int
    requests: int
    cost_usd: float | None


def gaps_up_to(longest_s: float) -> list[float]:
    return [gap_s for gap_s in GAPS_S if gap_s <= longest_s]


def most_requests(gaps_s: list[float]) -> int:
    return 2 * len(gaps_s) + MOST_ARMED_STEPS + 2


def most_cost_usd(gaps_s: list[float], head_tokens: int, price: Price) -> float:
    """The probe's cost if every request misses and is written with the one-hour TTL."""
    each = Usage(cache_write_long=head_tokens + SALT_TOKENS, output=100)
    return most_requests(gaps_s) * price.cost_usd(each)


def measure(bench: Bench, gaps_s: list[float], prices: PriceBook, of_head: bool) -> Measurement:
    """Run the probe. With `of_head`, judge beats on the head that fresh workers share."""
    replies: list[ProbeReply] = []

    def send(prompt: str) -> ProbeReply:
        replies.append(bench.send(prompt))
        return replies[-1]

    counted = bench._replace(send=send)
    pairs = _run_pairs(counted, gaps_s)
    below_s = next((pair.gap_s for pair in pairs if not pair.hit), None)
    hits = [pair.gap_s for pair in pairs if below_s is None or pair.gap_s < below_s]
    above_s = max(hits, default=None)
    ttl_s = next((t for t in (TTL_1H, TTL_5M) if (above_s or 0) >= t * TTL_SHARE), None)
    cadence_s = timing.longest_period_s(ttl_s) - timing.LEAD_S if ttl_s else SHORTEST_CADENCE_S
    armed = _run_armed(counted, cadence_s, below_s) if hits and below_s else []
    # The last salted request has just renewed the head, and this prompt is new.
    beat = send(f"{BEAT_PROMPT} {os.urandom(4).hex()}").usage if of_head else None
    model = replies[-1].model
    price = prices.price(model)
    beats = _beats_to_a_rewrite(price, beat, replies[0].usage) if price else None
    verdict = _verdict(above_s, below_s, ttl_s, armed, beats)
    pays = verdict is ProbeVerdict.PAYS
    return Measurement(
        model=model,
        pairs=pairs,
        ttl_above_s=above_s,
        ttl_below_s=below_s,
        armed=armed,
        verdict=verdict,
        cadence_s=cadence_s if pays else None,
        pays_for_s=(int(beats or 0) + 1) * cadence_s if pays else None,
        ttl_s=ttl_s,
        head_tokens=beat.cache_read if beat else 0,
        tail_tokens=beat.prompt_tokens - beat.cache_read + beat.output if beat else 0,
        requests=len(replies),
        cost_usd=sum(price.cost_usd(each.usage) for each in replies) if price else None,
    )


def _run_pairs(bench: Bench, gaps_s: list[float]) -> list[ProbeSample]:
    """Send each pair. The longest starts first, so that no first request delays a short gap."""
    waiting = []
    for gap_s in sorted(gaps_s, reverse=True):
        prompt = _salted_prompt()
        first = bench.send(prompt)
        waiting.append((first.start + gap_s, prompt, first))
    samples: list[ProbeSample] = []
    for due_at, prompt, first in sorted(waiting):
        samples.append(_repeat(bench, prompt, first, due_at)[0])
        samples.sort(key=lambda sample: sample.gap_s)
        if len(samples) > 1 and not samples[-1].hit and not samples[-2].hit:
            break  # one miss can be chance; after two, longer gaps are not worth the wait
    return samples


def _run_armed(bench: Bench, cadence_s: float, expired_s: float) -> list[ProbeSample]:
    """Check that beats at this cadence keep a prompt cached past the age at which it expired."""
    prompt = _salted_prompt()
    first = last = bench.send(prompt)
    samples: list[ProbeSample] = []
    while last.start - first.start < expired_s and len(samples) < MOST_ARMED_STEPS:
        sample, last = _repeat(bench, prompt, last, last.start + cadence_s)
        samples.append(sample)
        if not sample.hit:
            break
    return samples


def _repeat(
    bench: Bench, prompt: str, before: ProbeReply, at: float
) -> tuple[ProbeSample, ProbeReply]:
    bench.sleep(max(0, at - bench.now()))
    reply = bench.send(prompt)
    usage = reply.usage
    hit = usage.cache_read > 0 and usage.prompt_tokens - usage.cache_read < LEAST_SALT_TOKENS
    sample = ProbeSample(
        round(reply.start - before.start, 1), usage.prompt_tokens, usage.cache_read, hit
    )
    bench.tell(sample)
    return sample, reply


def _salted_prompt() -> str:
    filler = " ".join(["warm", "line"] * SALT_WORDS)
    return f"{BEAT_PROMPT} Ignore what follows. {os.urandom(16).hex()} {filler}"


def _beats_to_a_rewrite(price: Price, beat: Usage | None, first: Usage) -> float:
    """How many beats cost as much as a rewrite, which is plain input if no writes are reported."""
    ttl_s = ANTHROPIC.rules.written_ttl_s(first)
    gain = (price.cache_write(ttl_s) if ttl_s else price.input) - price.cache_read
    if beat is None:
        return gain / price.cache_read
    return beat.cache_read * gain / MILLION / price.cost_usd(beat)


def _verdict(
    above_s: float | None,
    below_s: float | None,
    ttl_s: int | None,
    armed: list[ProbeSample],
    beats: float | None,
) -> ProbeVerdict:
    if above_s is None:
        return ProbeVerdict.NO_CACHE
    if below_s is None:
        return ProbeVerdict.NO_EXPIRY
    if ttl_s is None:
        return ProbeVerdict.TOO_SHORT
    if not all(sample.hit for sample in armed):
        return ProbeVerdict.NOT_RENEWED
    if beats is None:
        return ProbeVerdict.UNPRICED
    return ProbeVerdict.PAYS if beats > 1 else ProbeVerdict.NO_GAIN


def bare_client(model: str | None) -> list[str]:
    """The command that runs the user's own client and login with no tools, hooks or history."""
    return [
        *(find_client(), "-p", "--output-format", "stream-json", "--verbose"),
        *("--no-session-persistence", "--strict-mcp-config", "--tools", ""),
        *("--settings", '{"disableAllHooks":true}', "--system-prompt", "Reply with one period."),
        *(("--model", model) if model else ()),
    ]


def sender(command: list[str]) -> Callable[[str], ProbeReply]:
    def send(prompt: str) -> ProbeReply:
        run = run_worker(command, os.getcwd(), os.environ, prompt, time.time() + TIMEOUT_S)
        if run.answer.usage is None:
            raise WarmlineError(
                f"The probe stopped, as {run.problem}. {run.complaint} Check that the command "
                "works by itself, and has --output-format json."
            )
        return ProbeReply(run.answer.start, run.answer.usage, run.model)

    return send


def check_storable(command: list[str]) -> None:
    if holds_secret(command):
        raise WarmlineError(
            "That command seems to hold a secret, and --arm would store it. Put the secret in "
            "the environment or in a script."
        )


def arm_pool(command: list[str], folder: str, result: Measurement) -> bool:
    """Enrol the pool if the measurement shows that beats pay, and unenrol it otherwise."""
    if result.verdict is not ProbeVerdict.PAYS or result.ttl_s is None:
        enrolment_path(pool_name(folder)).unlink(missing_ok=True)
        return False
    pool = Pool(
        session=pool_name(folder),
        folder=folder,
        command=command,
        environment=record(os.environ),
        time=time.time(),
        model=result.model,
        ttl_s=result.ttl_s,
        head_tokens=result.head_tokens,
        tail_tokens=result.tail_tokens,
    )
    save_enrolment(pool)
    ensure_daemon()
    return True
