import os
import sys
import time
from typing import TYPE_CHECKING

import click

from warmline.cli.options import Duration, json_option
from warmline.errors import WarmlineError

if TYPE_CHECKING:
    from warmline.providers.registry import PriceBook
    from warmline.routes.probe.measurement import ProbeReply

QUOTED_MODEL = "claude-opus-5-6"
USUAL_HEAD_TOKENS = 20_000
QUOTE_SLACK = 1.25


@click.command("probe")
@click.argument("worker", metavar="[-- COMMAND]", nargs=-1, type=click.UNPROCESSED)
@click.option("--model", help="The model to measure. By default, the client's own.")
@click.option(
    "--max-gap", type=Duration(), default="65m", show_default=True, help="The longest wait to try."
)
@click.option("--arm", is_flag=True, help="If beats pay, keep COMMAND's workers warm from here on.")
@click.option("-y", "--yes", is_flag=True, help="Accept the cost without asking.")
@json_option
def command(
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
    from warmline.routes.probe.measurement import SALT_TOKENS, Bench, gaps_up_to, measure
    from warmline.routes.probe.sending import arm_pool, bare_client, check_storable, sender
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
        from warmline.routes.probe.measurement import SALT_TOKENS, most_cost_usd, most_requests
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
