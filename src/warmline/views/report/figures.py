"""The parts of any HTML page: its charts and tables, and the offline shell that holds them.

`static/charts.js` and `static/tables.js` draw what is described here. Every value stays text.

A page extends `templates/shell.html`, and takes its charts and tables from `templates/parts.html`.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from msgspec import Struct

from warmline import __version__
from warmline.analysis.audit import LossTotal
from warmline.analysis.realised import Periods, Unit
from warmline.analysis.report import ByCause
from warmline.clients.registry import CLIENTS
from warmline.core.collapse import Cause, LeakKind
from warmline.views.terminal import local_time, plain
from warmline.wording.quantities import count, dollars, duration, tokens

Cell = str | float | None

LEAK_COLOURS = 5  # in page.css; a history seldom has more kinds

# The label under a bar, and the title of its tooltip.
_DATES = {
    Unit.HOUR: ("%H:%M", "%a %b %d, %H:%M"),
    Unit.DAY: ("%b %d", "%a %b %d %Y"),
    Unit.WEEK: ("%b %d %Y", "Week of %b %d %Y"),
    Unit.MONTH: ("%b %Y", "%B %Y"),
}

# Chart.js is dist/chart.umd.min.js of its npm package, less the line that names a source map.
SCRIPTS = ("vendor/chart.umd.min.js", "amounts.js", "charts.js", "tables.js")


def agent_name(client: str) -> str:
    """A team's database can hold a client that this release does not know."""
    return CLIENTS[client].title if client in CLIENTS else client


def colour_of(cause: Cause | LeakKind) -> str:
    if isinstance(cause, Cause):
        return cause
    return f"leak-{list(LeakKind).index(cause) % LEAK_COLOURS}"


class Measure(NamedTuple):
    unit: Literal["dollars", "tokens"]

    @classmethod
    def suiting(cls, lost: LossTotal) -> "Measure":
        return cls("tokens" if lost.cost_usd is None else "dollars")

    @property
    def heading(self) -> str:
        return "Wasted" if self.unit == "dollars" else "Tokens lost"

    def of(self, lost: LossTotal) -> float | None:
        return lost.cost_usd if self.unit == "dollars" else lost.lost_tokens

    def most(self, totals: Iterable[LossTotal]) -> float:
        return max(self.of(lost) or 0 for lost in totals)

    def parts(self, causes: ByCause) -> list[tuple[str, float]]:
        """The colour and the amount of each cause."""
        return [(colour_of(cause), self.of(lost) or 0) for cause, lost in causes.items()]

    def format(self, amount: float | None) -> str:
        return dollars(amount) if self.unit == "dollars" else tokens(amount or 0)

    def words(self, lost: LossTotal) -> str:
        if self.unit == "tokens":
            return f"{tokens(lost.lost_tokens)} tokens"
        return dollars(lost.cost_usd) + "+" * bool(lost.cost_usd and lost.unpriced_collapses)


DOLLARS = Measure("dollars")


class Column(Struct, frozen=True):
    title: str
    # The filter searches text and dates. A date is text that sorts by time, as ISO 8601 does.
    kind: Literal["text", "date", "number", "share", "dollars", "tokens"] = "text"
    needs: Literal["phone", "tablet", "laptop"] = "phone"  # a narrower screen leaves it out


class Table(Struct, frozen=True):
    noun: str  # what a row is, in the plural
    columns: list[Column]  # the rows start out sorted by the last, with the largest first
    rows: list[list[Cell]]
    links: dict[int, str] = {}  # by row: the id of the element that its first cell leads to
    leads_to: str = ""  # the id of a table, which each row's first cell filters
    keywords: list[list[str]] = []  # by row: what the filter finds besides its cells


class Amounts(NamedTuple):
    time: float
    values: Sequence[float]  # one for each series
    note: str = ""


class Series(Struct, frozen=True):
    name: str
    colour: str  # a variable of page.css, without its dashes
    total: str = ""  # for the legend


class Bar(Struct, omit_defaults=True):
    label: str
    title: str
    values: list[float] = []  # one for each series; empty if there is nothing to draw
    note: str = ""
    is_target: bool = False  # a tap beside it selects it


class View(Struct, frozen=True):
    """One set of bars. A chart with several has a button for each."""

    name: str
    bars: list[Bar]
    marked: int | None = None  # the bar that has a pointer over it


class Spot(Struct, frozen=True):
    """A bar that a button can bring into sight."""

    view: int
    bar: int


class Chart(Struct, frozen=True, kw_only=True):
    title: str
    unit: Literal["dollars", "tokens"]
    total_name: str = "Total"
    series: list[Series]
    views: list[View]
    first_view: int = 0
    peak: tuple[str, Spot] | None = None  # the words on the button for the highest bar


def over_time(
    title: str,
    measure: Measure,
    series: list[Series],
    amounts: Sequence[Amounts],
    span: tuple[float, float],
    *,
    total_name: str = "Total",
    peak_word: str = "Worst",
) -> Chart:
    """A chart by day, week and month, or by hour if the span is short.

    `amounts` has one entry, at most, for each of the shortest periods.
    """
    all_periods = [Periods(*span, each) for each in Unit.suiting(*span)]
    finest = all_periods[0]

    def peak_of(some: Sequence[Amounts]) -> tuple[float, str]:
        at, values, _ = max(some, key=lambda each: sum(each.values))
        day = local_time(finest.starts[finest.index(at)], _DATES[finest.unit][1])
        return at, f"{peak_word} {finest.unit}: {day}, {measure.format(sum(values))}"

    peak_at, peak_words = peak_of(amounts)
    views = []
    for periods in all_periods:
        short, full = _DATES[periods.unit]
        bars = [Bar(local_time(at, short), local_time(at, full)) for at in periods.starts]
        for index, inside in periods.group(amounts, lambda each: each.time).items():
            columns = zip(*(each.values for each in inside), strict=True)
            bars[index].values = [round(sum(column), 6) for column in columns]
            bars[index].is_target = True
            bars[index].note = inside[0].note if periods is finest else peak_of(inside)[1]
        views.append(View(periods.unit.title(), bars, periods.index(peak_at)))
    return Chart(
        title=title,
        unit=measure.unit,
        total_name=total_name,
        series=series,
        views=views,
        first_view=len(views) - 1,
        peak=(peak_words, Spot(0, finest.index(peak_at))),
    )


def savings_chart(balances: list[tuple[float, float, float]], span: tuple[float, float]) -> Chart:
    """Each balance is a time, the dollars saved and the dollars spent."""
    _, saved, spent = zip(*balances, strict=True)
    series = [
        Series("saved", "gain", dollars(sum(saved))),
        Series("spent on beats", "warm", dollars(sum(spent))),
    ]
    amounts = [Amounts(at, [saved_usd, -spent_usd]) for at, saved_usd, spent_usd in balances]
    return over_time(
        "Saved and spent", DOLLARS, series, amounts, span, total_name="Net", peak_word="Best"
    )


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: _printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": _with_code,
        "counted": count,
        "data": _as_data,
        "dollars": lambda usd: dollars(usd).replace("-", "−"),
        "duration": duration,
        "number": "{:,}".format,
        "share": lambda share: f"{share or 0:.1%}",
        "time": local_time,
        "tokens": tokens,
    }
    script = "\n".join([f"/* {_static('vendor/LICENSE.md')}*/", *map(_static, SCRIPTS)])
    return environment.get_template(template).render(
        values,
        version=__version__,
        style=Markup(_static("page.css")),
        script=Markup(script),
        # The page's security policy lets the browser run this script and no other.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def _printable(value: Any) -> Any:
    """Replaces the control and direction characters in a text, or in all the texts of some data."""
    if type(value) is str:
        return value if value.isprintable() else plain(value).plain
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return value


def _as_data(value: object) -> Markup:
    """A JSON element for the page's script. It has no "<", so no text can close the element."""
    text = msgspec.json.encode(_printable(msgspec.to_builtins(value))).decode()
    return Markup('<script type="application/json">%s</script>') % Markup(
        text.replace("<", r"\u003c")
    )


def _with_code(sentence: str) -> Markup:
    """A command keeps the punctuation after it, which must not start a line."""
    text = str(escape(_printable(sentence)))
    return Markup(re.sub(r"`([^`]+)`([.,]?)", r'<span class="snug"><code>\1</code>\2</span>', text))
