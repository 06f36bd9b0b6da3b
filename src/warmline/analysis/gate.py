"""`audit --fail-over`: a limit on waste."""

import re
from collections.abc import Sequence

from msgspec import Struct

from warmline.analysis.audit import Audit, loss_total, printable
from warmline.core.collapse import Cause, LeakKind
from warmline.errors import WarmlineError
from warmline.history.files import CANNOT_READ
from warmline.history.reader import History, Scope, may_be_in
from warmline.wording.quantities import count, dollars, tokens

_LIMIT = re.compile(r"(\$?)\s*(\d+(?:\.\d*)?|\.\d+)\s*(usd|%|(?:[km]\s*)?tokens|k|m|)")
_CAUSES = frozenset[str]((*Cause, *LeakKind))
_TOKENS_IN = {"t": 1, "k": 1e3, "m": 1e6}


class Limit(Struct, frozen=True):
    amount: float
    unit: str  # "usd", "%" or "tokens"
    causes: frozenset[str]  # only these kinds of waste count


def parse_limit(text: str, causes: Sequence[str] = ()) -> Limit:
    counted = parse_causes(causes) or _CAUSES
    match = _LIMIT.fullmatch(text.strip().lower())
    if not match or (match[1] and match[3] not in ("", "usd")):
        raise WarmlineError(
            f"--fail-over {text!r} is not a limit. Write dollars (5), a share of the bill (10%) "
            "or lost tokens (500k)."
        )
    amount, unit = float(match[2]), match[3] or "usd"
    if unit in ("usd", "%"):
        return Limit(amount, unit, counted)
    return Limit(amount * _TOKENS_IN[unit[0]], "tokens", counted)


def parse_causes(texts: Sequence[str]) -> frozenset[str]:
    """Each text may list several names, with commas between them."""
    meanings = {str(each): frozenset[str]([each]) for each in (*Cause, *LeakKind)}
    meanings["broken"] = _CAUSES - {Cause.EXPIRED, LeakKind.PREFIX_EXPIRED}
    names = [name.strip().lower().replace("-", "_") for text in texts for name in text.split(",")]
    for name in names:
        if name not in meanings:
            raise WarmlineError(f"--cause {name!r} is no cause. Choose from {', '.join(meanings)}.")
    return frozenset(cause for name in names for cause in meanings[name])


def breach(audit: Audit, limit: Limit) -> str | None:
    """Says why the audit fails the limit, or None. An empty or unpriced audit never passes."""
    if not audit.requests:
        raise WarmlineError(
            f"No request matches in {', '.join(audit.places)}, so --fail-over has nothing to "
            "check. Give the path of the run's transcripts, or widen the filters."
        )
    lost = loss_total([each for each in audit.losses if each.cause in limit.causes])
    if limit.unit == "tokens":
        said = f"Waste was {lost.lost_tokens:,} tokens, over {tokens(limit.amount)}."
        return said if lost.lost_tokens > limit.amount else None
    cost_usd = lost.cost_usd or 0
    if limit.unit == "usd" and cost_usd > limit.amount:
        return f"Waste was {dollars(cost_usd)}, over {dollars(limit.amount)}."
    bill_usd = (audit.bill_usd or 0) - audit.unexamined_usd
    if limit.unit == "%" and bill_usd > 0 and 100 * cost_usd > limit.amount * bill_usd:
        return f"Waste was {cost_usd / bill_usd:.1%} of the bill, over {limit.amount:g}%."
    if lost.unpriced_collapses:
        return (
            "Some of the waste cannot be priced. Add the model under [prices] in the settings, "
            "or give the limit in tokens, such as 500k."
        )
    return None


def unchecked_data(history: History, scope: Scope) -> str | None:
    """Names any unread file or damaged line in scope, because either could hide a collapse."""
    if any(warning.startswith(CANNOT_READ) for warning in history.warnings):
        return "A transcript cannot be read, and may hold a collapse. Mend it or move it away."
    for path, file in history.files.items():
        entry = history.entries.get(path)
        if not entry or not entry.damage.skipped_lines or file.modified_at < scope.since:
            continue
        if may_be_in(entry, scope.project):
            return (
                f"{count(entry.damage.skipped_lines, 'damaged line')} in {printable(path)!r} may "
                "hide a collapse. Mend the file, or leave it out with --since or a path."
            )
    return None
