"""What a program can say about a conversation that its traffic does not show.

None of these functions blocks, so async code can call them too.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Protocol

from warmline.errors import WarmlineError
from warmline.sdk.calls import Finished, Held
from warmline.sdk.conversations import ConversationBlock
from warmline.sdk.worker import current_worker

current_scope: ContextVar[ConversationBlock | None] = ContextVar(
    "warmline_conversation", default=None
)
current_label = ContextVar("warmline_label", default="")


class Message(Protocol):
    @property
    def id(self) -> str: ...


@contextmanager
def hold(reply: Message | str, *, up_to: timedelta | None = None) -> Iterator[None]:
    """Keep this reply's conversation warm while the block runs, and no longer.

    Beats stop once they have cost as much as the rewrite that they avoid. With `up_to` they go on
    for that long whatever they cost, within the daily budget. `reply` is a message or its id.
    """
    reply_id, until = _id_of(reply), math.inf
    if up_to is not None:
        if not isinstance(up_to, timedelta) or up_to <= timedelta(0):
            raise WarmlineError(f"up_to is {up_to!r}. Give a length, such as timedelta(hours=2).")
        until = time.time() + up_to.total_seconds()
    current_worker().post(Held(reply_id, until))
    try:
        yield
    finally:
        current_worker().post(Held(reply_id, until, is_over=True))


@contextmanager
def conversation(name: str = "") -> Iterator[None]:
    """The calls in this block are a conversation, which goes on until the block ends.

    So beats are considered after a plain reply too, as between a person's turns. `name` is its
    session in `warmline status`, `log`, `hold` and `pause`, and is stored in the ledger.
    """
    scope, outer = ConversationBlock(checked_name(name)), current_scope.get()
    current_scope.set(scope)
    try:
        yield
    finally:
        current_scope.set(outer)  # a reset would raise if a generator ends in another context
        current_worker().post(Finished(scope))


@contextmanager
def label(name: str) -> Iterator[None]:
    """Name the conversations of the calls in this block. Their beats go on after it ends.

    `name` is their session in `warmline status`, `log`, `hold` and `pause`.
    """
    outer = current_label.get()
    current_label.set(checked_name(name))
    try:
        yield
    finally:
        current_label.set(outer)


def finish(reply: Message | str) -> None:
    """Nothing will follow this reply: stop its beats, and let go of its request."""
    current_worker().post(Finished(_id_of(reply)))


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.isprintable():
        raise WarmlineError(f"A conversation's name is one line of text, which {name!r} is not.")
    return name


def _id_of(reply: Message | str) -> str:
    reply_id = getattr(reply, "id", reply)
    if not isinstance(reply_id, str):
        raise WarmlineError(
            f"Expected a message or its id, not {type(reply).__name__}. "
            "For a stream, pass stream.get_final_message()."
        )
    return reply_id


def is_told_to_observe() -> bool:
    """Anything but a clear no counts as yes, so that a typing mistake spends no money."""
    typed = os.environ.get("WARMLINE_OBSERVE_ONLY", "")
    return typed.strip().lower() not in ("", "0", "false", "no", "off")
