"""The figures that the library and the proxy publish, and their OpenTelemetry instruments."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from time import monotonic

from msgspec import Struct
from opentelemetry import metrics

from warmline import __version__
from warmline.core.collapse import Cause
from warmline.core.reasons import BEATING, Reason
from warmline.core.thread import BeatOutcome
from warmline.sdk.entries import TEAM_UNREACHABLE
from warmline.sdk.faults import logging_errors
from warmline.store.api_traffic import ApiTotals


class Figure(Struct, frozen=True):
    """One with a label is a count that only grows. A late answer can lower any of the others."""

    name: str
    about: str
    field: str  # of `ApiTotals`
    label: str = ""
    names: tuple[str, ...] = ()  # the label's values, so that each series is there from zero

    def values(self, totals: ApiTotals) -> list[tuple[dict[str, str], float]]:
        """Each value, with its labels."""
        found = getattr(totals, self.field)
        if not self.label:
            return [({}, found)]
        return [
            ({self.label: str(k)}, n) for k, n in (dict.fromkeys(self.names, 0) | found).items()
        ]


OUTCOMES = (BeatOutcome.HIT, BeatOutcome.MISSED, BeatOutcome.FAILED)
STOPS = (*(each for each in Reason if each not in BEATING), TEAM_UNREACHABLE)
FIGURES = (
    Figure("beats", "Beats that were answered.", "beats", "outcome", OUTCOMES),
    Figure("collapses", "Requests that lost their cache.", "collapses", "cause", tuple(Cause)),
    Figure("stops", "Decisions to send no more beats.", "stops", "reason", STOPS),
    Figure("lost_beats", "Beats that got no answer.", "lost_beats"),
    Figure("spent_dollars", "What beats cost, API-equivalent.", "spent_usd"),
    Figure("saved_dollars", "What beats saved before their cost.", "saved_usd"),
    Figure("repair_dollars", "What repair saved.", "repair_usd"),
)


def publish_metrics(read_totals: Callable[[], ApiTotals]) -> None:
    """Nothing is read unless the program configures a meter provider, now or later."""
    totals_in = lru_cache(maxsize=1)(lambda second: read_totals())  # one read for all figures

    def observe(figure: Figure, options: object) -> Iterator[metrics.Observation]:
        with logging_errors("read its metrics"):
            for labels, value in figure.values(totals_in(int(monotonic()))):
                yield metrics.Observation(value, labels)

    meter = metrics.get_meter("warmline", __version__)
    for figure in FIGURES:
        name, callbacks = f"warmline.{figure.name}", [partial(observe, figure)]
        if figure.label:
            meter.create_observable_counter(name, callbacks, description=figure.about)
        else:
            meter.create_observable_up_down_counter(name, callbacks, description=figure.about)
