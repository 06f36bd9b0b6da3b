"""Reviews a thread of API traffic, and counts each decision to stop for the metrics."""

from warmline.core.policy import Action
from warmline.core.thread import Thread
from warmline.engine.transaction import Plan, Transaction
from warmline.store.api_totals import count_stop


def review(work: Transaction, thread: Thread, may_send: bool = True) -> Plan:
    plan = work.review(thread, may_send=may_send)
    if plan.is_new and plan.decision and plan.decision.action is Action.STOP:
        count_stop(work.db, work.owner.id, plan.decision.reason)
    return plan
