"""The keepalives that others have published, to compare with. Each sends a fixed run of beats."""

from collections.abc import Callable

from msgspec import Struct

from warmline.core.request import Wait
from warmline.core.simulation.scoring import Stake


class FixedPolicy(Struct, frozen=True):
    name: str
    description: str
    beats: int
    # For a lifetime of minutes and for one of an hour or so. With None, the policy is off there.
    periods_s: tuple[float | None, float | None]
    applies: Callable[[Stake], bool]

    def period_s(self, ttl_s: int) -> float | None:
        """The longest period that fits in the lifetime, if it uses at least half of that."""
        return next((each for each in self.periods_s if each and ttl_s / 2 < each < ttl_s), None)

    def beat_times(self, stake: Stake) -> list[float]:
        period_s = self.period_s(stake.ttl_s)
        if period_s is None or period_s >= stake.gap.length_s or not self.applies(stake):
            return []
        return [stake.gap.request.start + period_s * (beat + 1) for beat in range(self.beats)]


def _between_turns(stake: Stake) -> bool:
    return stake.gap.request.waits_on is Wait.USER


def _is_large(stake: Stake) -> bool:
    return stake.gap.request.prefix_tokens >= 20_000


def _gains_five_cents(stake: Stake) -> bool:
    chance = 0.15 if _between_turns(stake) else 1
    return chance * stake.write_usd - stake.beat_usd >= 0.05


FIXED_POLICIES = (
    FixedPolicy("two_beats", "2 beats", 2, (280, 3300), _is_large),
    FixedPolicy("fixed_chance", "5 beats on fixed odds", 5, (270, 3240), _gains_five_cents),
    FixedPolicy(
        "pai",
        "6 beats, 50 minutes apart",
        6,
        (None, 3000),
        lambda stake: _between_turns(stake) and _is_large(stake),
    ),
    FixedPolicy("robot_council", "8 beats, 55 minutes apart", 8, (None, 3300), _between_turns),
)
