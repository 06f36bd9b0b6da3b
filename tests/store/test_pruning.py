from tests.support.mod import Mod
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.store import ledger
from warmline.store.database import reading, writing
from warmline.store.ledger import KEEP_DECISIONS_S as KEEP_S


def test_old_decisions_go_a_few_at_a_time_and_the_books_stay():
    mod = Mod(now=1e9)
    mod.request(calls_tool=True)
    mod.beat()
    mod.now += 200
    mod.request(read=150_000)
    stop = Decision(Action.STOP, Reason.MISSED)
    with writing() as db:
        for _ in range(400):
            ledger.save_decision(db, ledger.LoggedDecision("s", "main", "/p", mod.now, stop))
        totals, left = ledger.totals(db, mod.now), [len(ledger.decisions(db))]

    for number, age_s in enumerate((KEEP_S - 1000, KEEP_S + 1, KEEP_S + 1, KEEP_S + 1)):
        Mod(f"later-{number}", now=mod.now + age_s).request()
        with reading() as db:
            left.append(len(ledger.decisions(db)) - number - 1)
            assert ledger.totals(db, mod.now) == totals
    assert left == [401, 401, 201, 1, 0]
    assert totals.saved_usd > 0
