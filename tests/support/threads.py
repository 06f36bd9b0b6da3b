"""A thread in the machine, driven with plain events and a clock that is only a number."""

from msgspec.structs import replace

from warmline.core.events import (
    Answer,
    BeatAnswered,
    FactsReported,
    RequestEnded,
    Reviewed,
    SaveBeat,
    SaveReturn,
    SendBeat,
    ShowDecision,
    WakeAt,
)
from warmline.core.forecast.expected_value import ForecastInputs
from warmline.core.machine import step
from warmline.core.policy import Situation
from warmline.core.request import MAIN, UNNAMED_TOOL, Preceding, Request, Usage
from warmline.core.thread import Owner, RouteFacts
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.providers.registry import PriceBook

NOON = 1_800_014_400
HOUR = 3600
MODEL = "claude-opus-5-6"
PRICE = PriceBook().price(MODEL)
UNKNOWN_PRICE = PriceBook().dearest(ANTHROPIC.name)
OWNER = Owner(id="one", route="test")


def request(after_s=0, tokens=150_000, read=0, ttl_s=300, tool=False, person=True, **fields):
    """It starts this long after noon, and writes what it does not read."""
    usage = fields.pop("usage", None) or Usage(
        0, read, *ANTHROPIC.rules.split_writes(tokens - read, ttl_s)
    )
    start = NOON + after_s
    made = Request("s", MAIN, start, start + 5, MODEL, usage, ANTHROPIC.name)
    made.ttl_s, made.tools = ANTHROPIC.rules.written_ttl_s(usage), UNNAMED_TOOL * tool
    return replace(made, events=Preceding.PROMPT * person, **fields)


def opened(first, **facts):
    thread = step(None, RequestEnded(first, OWNER, PRICE), first.end)[0]
    return step(thread, FactsReported(RouteFacts(**facts)), first.end)[0]


def situation(price=PRICE, **facts):
    return Situation(price=price, learned=ForecastInputs(), **facts)


def only(kind, commands):
    """The one command of a kind, or None."""
    found = [command for command in commands if isinstance(command, kind)]
    assert len(found) <= 1
    return found[0] if found else None


class Driven:
    """Does as the machine says, and keeps what it was told to save."""

    def __init__(self, first=None, owner=OWNER, is_opening=False, **facts):
        self.thread, self.owner, self.situation = None, owner, situation(**facts)
        self.beats, self.decision = {}, None
        self.request(first or request(), is_opening=is_opening)

    def send(self, event):
        self.thread, commands = step(self.thread, event, self.now)
        if saved := only(SaveBeat, commands):
            self.beats[saved.beat.id] = saved.beat
        if shown := only(ShowDecision, commands):
            self.decision = shown.decision
        return commands

    def request(self, made, **options):
        """Returns how the gap that it ends is booked, if that had beats."""
        self.now = made.start
        event = RequestEnded(made, self.owner, self.situation.price, **options)
        saved = only(SaveReturn, self.send(event))
        return saved and saved.ending

    def review(self, after_s=None, **facts):
        self.now = self.now if after_s is None else NOON + after_s
        return self.send(Reviewed(replace(self.situation, **facts), len(self.beats) + 1))

    def next_beat(self):
        """Follow the timers until a beat is to be sent. None if they run out first."""
        while not (order := only(SendBeat, commands := self.review())):
            wake = only(WakeAt, commands)
            if wake is None or wake.at >= self.thread.expires_at:
                return None
            self.now = wake.at
        self.now = order.beat.time
        return order.beat

    def answer(self, beat, **result):
        answer = Answer(start=beat.time, end=beat.time + 1, **result)
        self.send(BeatAnswered(self.beats[beat.id], answer, self.situation.price))
        return self.beats[beat.id]

    def beat(self, **usage):
        """Send the next beat, which hits unless `usage` says otherwise."""
        beat = self.next_beat()
        return beat and self.answer(
            beat, usage=Usage(**usage or {"cache_read": beat.expected_tokens})
        )

    def idle(self):
        """Follow a gap that never ends. Returns the times of its beats."""
        return [beat.time for beat in iter(self.beat, None)]
