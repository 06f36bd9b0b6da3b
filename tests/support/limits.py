"""A subscriber's session, on a plan whose true rate is known."""

from math import floor


def spend(mod, rate, turns=40):
    """Each turn writes $0.75, and the weekly level follows in whole points."""
    resets_at = mod.now + 86_400
    for turn in range(1, turns + 1):
        mod.now += 30
        level = {"percent": floor(turn * 0.75 * rate), "read_at": mod.now, "resets_at": resets_at}
        mod.facts["rate_limits"] = [{"kind": "seven_day", **level}]
        report = mod.report(mod.request_event(written=150_000, output=0))
        mod.send(report)
        mod.send(report)  # as after a timeout
        yield
