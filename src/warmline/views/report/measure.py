"""Measures collapses in dollars or, if none has a price, in tokens."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from warmline.analysis.audit import LossTotal
from warmline.core.collapse import Cause
from warmline.wording.quantities import dollars, tokens


class Measure(NamedTuple):
    unit: Literal["dollars", "tokens"]

    @classmethod
    def suiting(cls, toll: LossTotal) -> "Measure":
        return cls("tokens" if toll.cost_usd is None else "dollars")

    @property
    def heading(self) -> str:
        return "Wasted" if self.unit == "dollars" else "Tokens lost"

    def of(self, toll: LossTotal) -> float | None:
        return toll.cost_usd if self.unit == "dollars" else toll.lost_tokens

    def most(self, tolls: Iterable[LossTotal]) -> float:
        return max(self.of(toll) or 0 for toll in tolls)

    def by_cause(self, causes: Mapping[Cause, LossTotal]) -> dict[Cause, float]:
        return {cause: self.of(toll) or 0 for cause, toll in causes.items()}

    def format(self, amount: float | None) -> str:
        return dollars(amount) if self.unit == "dollars" else tokens(amount or 0)

    def words(self, toll: LossTotal) -> str:
        return self.format(self.of(toll)) + " tokens" * (self.unit == "tokens")
