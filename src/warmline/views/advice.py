"""The colour of each kind of waste, and its title and fix as a screen shows them."""

from warmline.analysis.audit import Waste
from warmline.analysis.setups import Recommendation, Verdict
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.registry import CLIENTS
from warmline.core.collapse import Cause, LeakKind

# The report gives each cause the same hue.
COLOURS: dict[Cause | LeakKind, str] = {
    **dict.fromkeys(LeakKind, "red"),
    Cause.EXPIRED: "blue",
    Cause.MODEL_CHANGED: "magenta",
    Cause.TOOLS_CHANGED: "yellow",
    Cause.SYSTEM_CHANGED: "cyan",
    Cause.HISTORY_REWRITTEN: "red",
    Cause.SETTING_CHANGED: "green",
    Cause.UNEXPLAINED: "default",
}
_PARTLY_FIXED = "The recommended change saves some of this. Before a long break, /compact."
_UNFIXED = "Keeping warm pays for some breaks only. Before a long one, /compact."
_WHILE_ON = "`/warmline hold` covers a planned break. Before a long one, /compact."


def waste_title(waste: Waste) -> str:
    client = CLIENTS.get(waste.client, CLAUDE_CODE)
    return waste.title if client is CLAUDE_CODE else f"{client.title}: {waste.title}"


def advice(waste: Waste, recommendation: Recommendation | None) -> str:
    """A recommendation, where there is one, settles what to do about its client's expiries."""
    if recommendation and (waste.cause, waste.client) == (Cause.EXPIRED, recommendation.client):
        if recommendation.verdict is Verdict.CHANGE:
            return _PARTLY_FIXED
        return _WHILE_ON if recommendation.present.is_on else _UNFIXED
    return waste.fix
