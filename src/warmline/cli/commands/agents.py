"""`run`, `beat`, `unenrol` and `probe`: keeping headless agents and pools of workers warm."""

import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from warmline.cli.options import Duration, json_option
from warmline.errors import WarmlineError

if TYPE_CHECKING:
    from warmline.providers.registry import PriceBook
    from warmline.routes.probe import ProbeReply


QUOTED_MODEL = "claude-opus-5-6"
USUAL_HEAD_TOKENS = 20_000
QUOTE_SLACK = 1.25


@click.command(
    "run", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.option(
    "--for",
    "for_s",
    type=Duration(),
    default="24h",
    show_default=True,
    help="Stop keeping it warm this long after the latest launch.",
)
@click.option(
    "--while",
    "while_pid",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="Stop when this process ends, such as your agent's own.",
)
@click.argument("argv", metavar="claude -p ...", nargs=-1, required=True, type=click.UNPROCESSED)
def run_command(for_s: float, while_pid: int | None, argv: tuple[str, ...]) -> None:
    """Run a headless turn, and keep its session warm until the next.

    Put it before the command that your agent already runs. It records the flags, folder and
    environment, starts `warmline watch` if need be, and then becomes that command.

    \b
      warmline run claude -p --output-format json "Start the review"
      warmline run --while $$ claude -p --resume "$SESSION" "Next file"
    """
    from warmline.engine.service import ensure_daemon
    from warmline.routes.enrolment import enrol, find_program

    words = [find_program(argv[0]), *argv[1:]]
    try:
        words = enrol(words, for_s, while_pid)
        ensure_daemon()
    except Exception as error:  # the user's command must run even if enrolment fails
        click.echo(f"warmline: this session is not kept warm. {error}", err=True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exec would inherit Python's SIG_IGN
    os.execv(words[0], words)


@click.command("beat")
@click.argument("session")
@click.argument("flags", metavar="[-- FLAGS]", nargs=-1, type=click.UNPROCESSED)
@json_option
def beat_command(session: str, flags: tuple[str, ...], as_json: bool) -> None:
    """Send one beat to a headless session now. Exits 1 unless it hits.

    SESSION is a name or the start of an id. If `warmline run` did not launch it, give the flags
    that it was launched with, in the same environment. No beat is sent if the cache is cold or
    has changed, or if one of your limits forbids it.

    \b
      warmline beat nightly-review
      warmline beat 1e53815b -- --model opus --disallowedTools Write
    """
    from warmline.routes.enrolment import beat_now
    from warmline.views.json import show_json
    from warmline.views.terminal import plain, show
    from warmline.wording.decisions import why

    result = beat_now(_id_of(session), list(flags))
    if as_json:
        show_json(result)
    elif result.hit and result.usage:
        show(f"Hit: read {result.usage.cache_read:,} tokens.")
    else:
        outcome = "The beat did not hit" if result.sent else "No beat"
        show(plain(f"{outcome}: {why(result.decision)}. {result.client_said}".strip()))
    raise SystemExit(0 if result.hit else 1)


def _id_of(typed: str) -> str:
    """Only a transcript has the name of a session that warmline has never kept warm."""
    from warmline.analysis.names import sessions_meant
    from warmline.analysis.status import find_session
    from warmline.cli.histories import opened
    from warmline.store.database import reading

    with reading() as db:
        session = find_session(db, typed)
    if re.fullmatch(r"[\da-f-]*", session):
        return session
    with opened() as history:
        return next(iter(sessions_meant(typed, (), history.names)), session)


@click.command("unenrol")
@click.argument("name", metavar="[SESSION|FOLDER]", default="")
@click.option("--all", "everything", is_flag=True, help="Every session and every pool of workers.")
def unenrol_command(name: str, everything: bool) -> None:
    """Stop keeping a headless session, or a folder's workers, warm.

    \b
      warmline unenrol 1e53815b
      warmline unenrol ~/fleet
    """
    from warmline.analysis.status import find_session
    from warmline.routes.workers import pool_name
    from warmline.store.database import reading
    from warmline.store.enrolments import enrolment_paths

    if bool(name) == everything:
        raise click.UsageError("Name a session or a folder, or pass --all.")
    paths = enrolment_paths()
    if name and Path(name).is_dir():
        wanted = pool_name(str(Path(name).resolve()))
    else:
        with reading() as db:
            wanted = find_session(db, name)
    matches = [path for path in paths if path.stem.startswith(wanted)]
    if name and len(matches) != 1:
        enrolled = ", ".join(path.stem for path in (matches or paths)[:10]) or "nothing"
        raise WarmlineError(f"{name!r} does not name one session or folder. Kept warm: {enrolled}.")
    for path in matches:
        path.unlink(missing_ok=True)
        click.echo(f"{path.stem} is no longer kept warm.")


@click.command("probe")
@click.argument("worker", metavar="[-- COMMAND]", nargs=-1, type=click.UNPROCESSED)
@click.option("--model", help="The model to measure. By default, the client's own.")
@click.option(
    "--max-gap", type=Duration(), default="65m", show_default=True, help="The longest wait to try."
)
@click.option("--arm", is_flag=True, help="If beats pay, keep COMMAND's workers warm from here on.")
@click.option("-y", "--yes", is_flag=True, help="Accept the cost without asking.")
@json_option
def probe_command(
    worker: tuple[str, ...], model: str | None, max_gap: float, arm: bool, yes: bool, as_json: bool
) -> None:
    """Measure how long an endpoint's cache lives.

    It also says whether beats would pay.
    It goes through `claude`, or through COMMAND: a worker that prints a JSON result, and takes
    its prompt on stdin or in place of {prompt}.

    \b
      warmline probe --max-gap 6m
      warmline probe --arm -- claude -p --output-format json --allowedTools Read
    """
    from warmline.routes.probe import (
        SALT_TOKENS,
        Bench,
        arm_pool,
        bare_client,
        check_storable,
        gaps_up_to,
        measure,
        sender,
    )
    from warmline.store.settings import load_settings
    from warmline.views.json import show_json
    from warmline.views.probe import describe_sample, render_measurement
    from warmline.views.terminal import show

    if arm and not worker:
        raise click.UsageError("--arm needs your worker's command, after --.")
    if model and worker:
        raise click.UsageError("Put --model in the worker's own command.")
    if len(gaps_s := gaps_up_to(max_gap)) < 2:
        raise click.UsageError("--max-gap must be at least 10s.")
    argv = list(worker) or bare_client(model)
    if arm:
        check_storable(argv)
    prices = load_settings().prices
    approval = _CostApproval(gaps_s, prices, yes)
    approval.ask(USUAL_HEAD_TOKENS if worker else 0, model)

    def send(prompt: str) -> "ProbeReply":
        reply = sender(argv)(prompt)
        approval.ask(max(0, reply.usage.prompt_tokens - SALT_TOKENS), reply.model)
        return reply

    bench = Bench(
        send, time.time, time.sleep, lambda sample: show(describe_sample(sample), stderr=True)
    )
    result = measure(bench, gaps_s, prices, of_head=bool(worker))
    if as_json:
        show_json(result)
    else:
        show(render_measurement(result))
    if arm:
        if not arm_pool(argv, os.getcwd(), result):
            show("The workers are not kept warm.", stderr=True)
            raise SystemExit(1)
        show("Keeping this folder's workers warm. `warmline unenrol .` ends that.", stderr=True)


class _CostApproval:
    """Asks the user to accept the probe's cost, and asks again if the estimate rises.

    The first estimate is a guess, because only a reply shows the model and the prompt's size.
    """

    def __init__(self, gaps_s: list[float], prices: "PriceBook", yes: bool) -> None:
        self.gaps_s, self.prices, self.yes = gaps_s, prices, yes
        self.agreed_usd: float | None = None

    def ask(self, head_tokens: int, model: str | None) -> None:
        from warmline.routes.probe import SALT_TOKENS, most_cost_usd, most_requests
        from warmline.views.probe import describe_cost
        from warmline.views.terminal import show

        name = model if model and self.prices.price(model) else QUOTED_MODEL
        price, gaps_s = self.prices.price(name), self.gaps_s
        assert price
        size, cost_usd = head_tokens + SALT_TOKENS, most_cost_usd(gaps_s, head_tokens, price)
        if self.agreed_usd is not None:
            if cost_usd <= self.agreed_usd * QUOTE_SLACK:
                return
            show("That request cost more than was quoted.", stderr=True)
        takes_s = 3 * max(gaps_s)  # one longest gap for the pairs, and two for the test with beats
        show(describe_cost(most_requests(gaps_s), size, cost_usd, name, takes_s), stderr=True)
        if not self.yes and not sys.stdin.isatty():
            raise WarmlineError("Nothing was sent. Pass --yes to accept that cost.")
        if not self.yes:
            click.confirm("Go ahead?", abort=True, err=True)
        self.agreed_usd = cost_usd
