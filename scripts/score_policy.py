"""Score every policy on a folder of traces, with each person left out of the prior in turn.

    python scripts/score_policy.py FOLDER

The figures are those of `warmline backtest --trace FILE --ttl TTL --price-as MODEL`, from the
function behind that command. Only the prior differs.
"""

import sys
from collections import defaultdict

import numpy as np
from fit_prior import fit, read_people, sample

from warmline.analysis.backtest import backtest
from warmline.analysis.trial import Question
from warmline.core.usage import TTL_1H, TTL_5M, TTL_NAMES
from warmline.store.settings import Settings

MODELS = ("claude-opus-5", "claude-opus-5-6", "claude-fable-5-2")  # reads at 0.1, 0.05 and 0.025
TTLS = (TTL_1H, TTL_5M)
ENOUGH_SESSIONS = 10


def left_out_priors(people):
    samples = {name: sample(rows) for name, rows in people.items()}
    return {name: fit([samples[other] for other in people if other != name]) for name in people}


def play(people, priors):
    """By TTL and model, each person's backtest."""
    return {
        (ttl_s, model): {
            name: backtest(rows, Settings({}), Question(ttl_s=ttl_s, price_as=model, prior=prior))
            for (name, rows), prior in zip(people.items(), priors.values(), strict=True)
        }
        for ttl_s in TTLS
        for model in MODELS
    }


def nets(results, ttl_s):
    """By policy, an array of net dollars: model × person × (open, tidy)."""
    table = defaultdict(lambda: np.zeros((len(MODELS), len(results[ttl_s, MODELS[0]]), 2)))
    for m, model in enumerate(MODELS):
        for p, result in enumerate(results[ttl_s, model].values()):
            for each in result.policies:
                table[each.description][m, p] = each.net_usd, each.tidy_net_usd
    return dict(table)


def share(table, policy, people=slice(None)):
    """Summed over people, then averaged over the prices."""
    best = table["clairvoyant optimum"][:, people].sum(axis=1)
    return (table[policy][:, people].sum(axis=1) / best).mean(axis=0)


def interval(table):
    """90%, from drawing the people again."""
    size = table["warmline"].shape[1]
    draws = np.random.default_rng(0).integers(size, size=(2000, size))
    return np.nanpercentile([share(table, "warmline", draw)[0] for draw in draws], [5, 95])


def report(results):
    tables = {ttl_s: nets(results, ttl_s) for ttl_s in TTLS}
    print(f"{'Share of the optimum':26}  1h open  1h tidy  5m open  5m tidy")
    for policy in tables[TTL_1H]:
        cells = [
            f"{each:9.1%}" if policy in table else f"{'off':>9}"
            for table in tables.values()
            for each in (share(table, policy) if policy in table else (0, 0))
        ]
        print(f"{policy:26}{''.join(cells)}")
    for ttl_s, table in tables.items():
        low, high = interval(table)
        print(f"\n{TTL_NAMES[ttl_s]}, open: 90% interval {low:.0%} to {high:.0%}. Of the bill:")
        for m, model in enumerate(MODELS):
            people = results[ttl_s, model]
            bill_usd = sum(result.bill_usd for result in people.values())
            ours, best = (table[key][m, :, 0].sum() for key in ("warmline", "clairvoyant optimum"))
            worst, name = min(
                (result.headline.share_of_bill, name)
                for name, result in people.items()
                if result.sessions >= ENOUGH_SESSIONS
            )
            print(
                f"  {model:17} warmline {ours / bill_usd:5.1%}, optimum {best / bill_usd:5.1%}; "
                f"worst with {ENOUGH_SESSIONS}+ sessions {worst:+.2%}, {name}"
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    people = read_people(sys.argv[1])
    report(play(people, left_out_priors(people)))
