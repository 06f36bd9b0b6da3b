"""When `warmline resume` last ended the rest that beats take after they keep missing."""

from contextlib import suppress

from warmline.store.paths import home, write_private


def end_rests(now: float) -> None:
    write_private(home() / "resumed", repr(now).encode())


def rests_ended_at(now: float) -> float:
    """0 if never. A time that is ahead of the clock would excuse every miss, so it is ignored."""
    with suppress(OSError, ValueError):
        if (at := float((home() / "resumed").read_bytes())) <= now:
            return at
    return 0
