"""The backtest's answer in a sentence, for every screen that shows it."""

from warmline.analysis.trial import Headline, Verdict
from warmline.core.words import count, dollars


def headline_sentence(headline: Headline) -> str:
    span = f"over {count(headline.days, 'day')} of history"
    if not headline.beats:
        return f"Leave it off: {span}, no beat was worth sending."
    amount = f"{dollars(abs(headline.net_usd))} ({abs(headline.share_of_bill):.1%} of the bill)"
    if headline.verdict is Verdict.LEAVE_OFF:
        return f"Leave it off: {span}, warmline would have lost {amount}."
    saved = f"{span}, warmline would have saved {amount} with {count(headline.beats, 'beat')}"
    likely = f"likely {dollars(headline.low_usd)} to {dollars(headline.high_usd)}"
    opening = "It pays" if headline.verdict is Verdict.PAYS else "Too close to call"
    return f"{opening}: {saved}, {likely}."
