"""Reviews a thread of API traffic, and counts each decision to stop for the metrics."""

from warmline.core.policy import Action
from warmline.core.thread import Thread
from warmline.engine.transaction import Plan, Transaction
from warmline.store.api_traffic import count_stop

# The policy takes this for a used-up budget, but an alert must tell the two apart.
TEAM_UNREACHABLE = "team_unreachable"


def review(work: Transaction, thread: Thread, may_send: bool = True) -> Plan:
    plan = work.review(thread, may_send=may_send)
    if plan.is_new and (stop := plan.decision) and stop.action is Action.STOP:
        is_outage = stop.is_team_budget and stop.detail
        count_stop(work.db, work.owner.id, TEAM_UNREACHABLE if is_outage else stop.reason)
    return plan
