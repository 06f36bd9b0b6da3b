"""How much more or less often one person comes back than the prior expects."""

from bisect import bisect

from msgspec import Struct

# Short breaks, errands, meals and meetings, then nights. People differ in each.
BAND_EDGES_S = (20 * 60, 3600, 4 * 3600)
# The prior counts as this many returns in each cell, so that a few gaps cannot swing it.
PRIOR_RETURNS = 10
_CELLS = 2 * (len(BAND_EDGES_S) + 1)


def cell(idle_s: float, moved_on: bool) -> int:
    """Those who run sessions side by side come back after starting a newer one; most do not."""
    return 2 * bisect(BAND_EDGES_S, idle_s) + moved_on


class Tendency(Struct, frozen=True, gc=False):
    seen: tuple[float, ...] = (0.0,) * _CELLS
    expected: tuple[float, ...] = (0.0,) * _CELLS

    def factor(self, cell: int) -> float:
        return (self.seen[cell] + PRIOR_RETURNS) / (self.expected[cell] + PRIOR_RETURNS)

    def expecting(self, cell: int, chance: float) -> "Tendency":
        return Tendency(self.seen, _added(self.expected, cell, chance))

    def with_return(self, cell: int) -> "Tendency":
        return Tendency(_added(self.seen, cell, 1), self.expected)

    def faded(self, kept: float) -> "Tendency":
        return Tendency(
            tuple(count * kept for count in self.seen),
            tuple(count * kept for count in self.expected),
        )


def _added(counts: tuple[float, ...], cell: int, amount: float) -> tuple[float, ...]:
    return (*counts[:cell], counts[cell] + amount, *counts[cell + 1 :])
