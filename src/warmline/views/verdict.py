"""The recommendation in a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from warmline.analysis.setups import Recommendation, Verdict
from warmline.views.recommendation import sentences


def recommendation(advice: Recommendation | None) -> Iterator[RenderableType]:
    """The same lines on every screen, and then an empty one."""
    if advice is None:
        return
    first, *rest = sentences(advice)
    yield Text(first, "bold green" if advice.verdict is Verdict.CHANGE else "bold")
    yield from (Padding(Text(each), (0, 0, 0, 3), expand=False) for each in rest)
    yield ""
