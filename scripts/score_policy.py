"""Score every policy on a folder of traces, with each person left out of the prior in turn.

    python scripts/score_policy.py FOLDER

The figures are those of `warmline backtest --trace FILE --ttl TTL --price-as MODEL`, from the
function behind that command. Only the prior differs.
"""

import sys
from collections import defaultdict

import numpy as np
from fit_prior import fit, read_people, sample

from warmline.analysis.backtest import ReferenceHistory, backtest
from warmline.analysis.simulation import Question, Simulation
from warmline.core.simulation.scoring import optimum, score
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M, TTL_NAMES
from warmline.store.settings import Settings

MODELS = ("claude-opus-5", "claude-opus-5-6", "claude-fable-5-2")  # reads at 0.1, 0.05 and 0.025
TTLS = (TTL_1H, TTL_5M)
ENOUGH_SESSIONS = 10
FIXED_PERIOD_S = {TTL_1H: 3300, TTL_5M: 280}
OPTIMUM = "the best possible, with hindsight"
CAPS = range(1, 21)
FLOORS = (0, 20_000, 50_000, 100_000, 150_000)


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


def has_enough_sessions(people):
    sessions = (len({row.request.session for row in rows}) for rows in people.values())
    return [each >= ENOUGH_SESSIONS for each in sessions]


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
    best = table[OPTIMUM][:, people].sum(axis=1)
    return (table[policy][:, people].sum(axis=1) / best).mean(axis=0)


def interval(table):
    """90%, from drawing the people again."""
    size = table["warmline"].shape[1]
    draws = np.random.default_rng(0).integers(size, size=(2000, size))
    return np.nanpercentile([share(table, "warmline", draw)[0] for draw in draws], [5, 95])


def hindsight(people, ttl_s):
    """The share, open and tidy, of the best cap and size floor for each price and world."""
    shares = []
    for model in MODELS:
        question = Question(ttl_s=ttl_s, price_as=model)
        histories = [ReferenceHistory(rows, Settings({}), question) for rows in people.values()]
        stakes = [each for one in histories for each in Simulation(one, one.assumed).stakes]
        stakes = [each for each in stakes if each.gap.length_s > FIXED_PERIOD_S[ttl_s]]
        sizes = np.array([each.gap.request.prefix_tokens for each in stakes])
        net_usd = np.array([capped_nets(each, FIXED_PERIOD_S[ttl_s]) for each in stakes])
        best_usd = np.max([net_usd[sizes >= floor].sum(axis=0) for floor in FLOORS], axis=(0, 1))
        shares.append(best_usd / sum(score(each, optimum(each)).net_usd for each in stakes))
    return np.mean(shares, axis=0)


def capped_nets(stake, period_s):
    times = [stake.gap.request.start + period_s * beat for beat in CAPS]
    return [
        [score(stake, times[:cap], tidy=tidy).net_usd for tidy in (False, True)] for cap in CAPS
    ]


def report(people, results):
    tables = {ttl_s: nets(results, ttl_s) for ttl_s in TTLS}
    print(f"{'Share of the optimum':34}  1h open  1h tidy  5m open  5m tidy")
    for policy in tables[TTL_1H]:
        cells = [
            f"{each:9.1%}" if policy in table else f"{'off':>9}"
            for table in tables.values()
            for each in (share(table, policy) if policy in table else (0, 0))
        ]
        print(f"{policy:34}{''.join(cells)}")
    cells = [f"{each:9.1%}" for ttl_s in TTLS for each in hindsight(people, ttl_s)]
    print(f"{'best cap, with hindsight':34}{''.join(cells)}")
    for ttl_s, table in tables.items():
        low, high = interval(table)
        print(f"\n{TTL_NAMES[ttl_s]}, open: 90% interval {low:.0%} to {high:.0%}. Of the bill:")
        for m, model in enumerate(MODELS):
            each_one = results[ttl_s, model]
            bill_usd = sum(result.bill_usd for result in each_one.values())
            ours, best = (table[key][m, :, 0].sum() for key in ("warmline", OPTIMUM))
            worst, name = min(
                (result.headline.share_of_bill, name)
                for name, result in each_one.items()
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
    priors = left_out_priors(people)
    report(people, play(people, priors))
