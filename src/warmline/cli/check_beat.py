"""Has a live session send one beat now, and judges it by the usage that comes back."""

import time

from warmline.analysis.health import Check, Verdict, judge_beat
from warmline.analysis.names import session_names
from warmline.analysis.status import find_session, live_threads
from warmline.core.policy import Action
from warmline.core.thread import Thread
from warmline.engine.situations import SituationReader
from warmline.routes.plugin import mod
from warmline.routes.plugin.mod import PATIENCE_S, answer_to, asking
from warmline.store.database import reading
from warmline.views.status import thread_label
from warmline.views.terminal import plain, show
from warmline.wording.decisions import why
from warmline.wording.quantities import duration, tokens

POLL_S = 0.2


def check_beat(session: str) -> Check:
    """Tests the smallest session that can take a beat of those that `session` stands for."""
    now = time.time()
    with reading() as db:
        situations, names = SituationReader(db, now), session_names(db)
        decided = [
            (thread, situations.decide(thread, at_once=True))
            for thread in _candidates(live_threads(db), find_session(db, session))
        ]
    if not decided:
        detail = f"No open session{f' {session!r}' if session else ''} has reported to warmline."
        return Check("beats", Verdict.FAIL, detail, "Send a prompt in one, and try again.")
    ready = [thread for thread, decision in decided if decision.action is Action.BEAT]
    if not ready:
        thread, decision = max(decided, key=lambda pair: pair[0].renewed_at)
        detail = f"No beat can go to {_label(thread, names)}: {why(decision)}."
        return Check("beats", Verdict.FAIL, detail)
    thread = min(ready, key=lambda each: each.prefix_tokens)
    label = _label(thread, names)
    progress = f"Asking {label} ({tokens(thread.prefix_tokens)} tokens) for one beat."
    show(plain(progress, "dim"), stderr=True)
    with asking(thread.session, now) as asked:
        while time.time() < now + PATIENCE_S:
            time.sleep(POLL_S)
            with reading() as db:
                if beat := answer_to(db, asked):
                    return judge_beat(beat, f"A beat to {label}")
    detail = f"{label} sent no beat within {duration(PATIENCE_S)}."
    return Check("beats", Verdict.FAIL, detail, "`warmline status` says what it is doing.")


def _candidates(live: list[Thread], session: str) -> list[Thread]:
    return [
        thread
        for thread in live
        if thread.owner.route == mod.ROUTE and thread.is_main and thread.session.startswith(session)
    ]


def _label(thread: Thread, names: dict[str, str]) -> str:
    return thread_label(thread.project, thread.session, name=names.get(thread.session)).plain
