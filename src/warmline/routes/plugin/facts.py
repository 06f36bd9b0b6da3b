"""What a report of the mod says of a thread between its requests."""

from msgspec.structs import replace

from warmline.clients.claude_code import behaviour
from warmline.core.policy import idle_compaction
from warmline.core.reasons import Reason
from warmline.core.request import Preceding, Wait
from warmline.core.thread import BeatShape, Facts, Thread
from warmline.engine.transaction import Transaction
from warmline.routes.plugin.messages import ModReport


def facts_of(work: Transaction, thread: Thread, report: ModReport) -> Facts:
    is_main, model = report.is_main(thread), thread.request.model
    jobs = sum(job.will_wake_the_session for job in report.jobs)
    has_budget = behaviour.thinks_on_a_budget(model, report.is_adaptive_thinking_off)
    shape = behaviour.UNCAPPED_BEAT if report.thinking and has_budget else BeatShape()
    rule = behaviour.IDLE_COMPACTION if report.compacts_when_idle else None
    # A first report has no earlier one to take this from.
    thread = replace(thread, facts=replace(thread.facts, idle_compaction=rule))
    is_unrenewed = thread.renewed_at == thread.requested_at
    is_double = needs_double_beats(work, thread) and (
        is_unrenewed or thread.facts.shape.requests > 1
    )
    expires_apart = thread.request.events & Preceding.TOOL_RESULT and not is_double
    can_compact = is_main and report.is_interactive and not report.is_compaction_refused
    return Facts(
        is_working=thread.session == report.session and thread.name in report.working,
        has_draft=is_main and report.has_draft,
        is_known_open=is_main and report.is_interactive,
        compaction_shape=behaviour.COMPACTION if can_compact else None,
        is_compaction_asked=is_main and report.is_compaction_asked,
        ttl_choice=report.ttl_choice if is_main else None,
        background_jobs=jobs if is_main else report.parked.count(thread.name),
        idle_compaction=rule,
        shape=replace(shape, requests=1 + (is_double and report.is_interactive)),
        compaction_expires_at=thread.requested_at + thread.ttl_s if expires_apart else None,
        obstacle=Reason.ACCOUNT_CHANGED if report.is_logging_in else None,
    )


def needs_double_beats(work: Transaction, thread: Thread) -> bool:
    """Whether a compaction may end this gap, and would read a prefix that a beat does not renew.

    After a tool result the client (2.1.358) marks a compaction one message before that result. The
    provider does not promise that reading a long prefix renews a shorter one.
    """
    least_tokens = work.settings.limits.compact_above_tokens
    is_wanted = least_tokens is not None and thread.prefix_tokens >= least_tokens
    is_wanted |= thread.facts.is_compaction_asked
    may_be_compacted = idle_compaction(thread) or (is_wanted and thread.waits_on is Wait.USER)
    return bool(
        thread.is_main and thread.request.events & Preceding.TOOL_RESULT and may_be_compacted
    )
