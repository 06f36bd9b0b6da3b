"""Records a report's rate-limit readings, and what its session spent on the way to them."""

from warmline.engine.transaction import Transaction
from warmline.providers.anthropic.models import may_be_fast
from warmline.routes.plugin.messages import AnswerNote, AnyNote, ModReport, RenewalNote, RequestNote
from warmline.store import ledger
from warmline.store.limit_changes import add_spending, note_reply, save_change
from warmline.store.rate_limits import save_reading


def take_readings(work: Transaction, report: ModReport, notes: list[AnyNote]) -> None:
    """Call this once the notes have been taken, so that beats have their real cost."""
    if not report.rate_limits:  # the session is on an API key, and takes nothing from a plan
        return
    db, account = work.db, work.owner.account
    if notes:
        add_spending(db, account, sum(_cost_usd(work, note) for note in notes))
    for reading in report.rate_limits:
        save_reading(db, account, reading)
        save_change(db, account, reading)
    if replies := [note.end for note in notes if isinstance(note, RequestNote)]:
        note_reply(db, account, max(replies))


def _cost_usd(work: Transaction, note: AnyNote) -> float:
    match note:
        case RequestNote(usage=given, fast=fast):
            usage = given.split(given.ephemeral_1h_input_tokens)
            price = work.settings.prices.price(
                given.model,
                prompt_tokens=usage.prompt_tokens,
                at=work.now,
                fast=fast and may_be_fast(given.model),
            )
            return price.cost_usd(usage) if price else 0
        case RenewalNote():
            return max(0, note.cost_usd)  # /clear takes the client's total back to 0
        case AnswerNote():
            beats = ledger.beats_where(work.db, "id = ?", note.beat_id)
            return sum(beat.cost_usd or 0 for beat in beats)
    return 0
