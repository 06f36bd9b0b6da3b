"""The SDK's tool runner leaves its history on the server, where no beat can repeat it."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any


def unthread_runners(client: Any) -> None:
    """Have this client's runners, and those of its copies, send their whole history."""
    with suppress(AttributeError):  # not every cloud's client has a runner
        messages = client.beta.messages
        messages.tool_runner = _unthreaded(messages.tool_runner)
        client.copy, client.with_options = (
            _inheriting(client.copy),
            _inheriting(client.with_options),
        )


def _unthreaded(tool_runner: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(tool_runner)
    def start(**params: Any) -> Any:
        runner = tool_runner(**params)
        # Off a thread, the SDK drops earlier turns' markers. Only this one makes up for them.
        if params.get("cache_control"):
            # As when the server declines a thread. `thread=False` would let markers pile up past
            # the API's four. This is private (2.25), and without it a runner only goes unbeaten.
            with suppress(AttributeError):
                runner._thread._state.stop_threading()
        return runner

    return start


def _inheriting(copy: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(copy)
    def inherit(**options: Any) -> Any:
        unthread_runners(client := copy(**options))
        return client

    return inherit
