"""Whole programs on the API, with the faults that they have in the field.

A program is a list of calls in order of time. Its text is as long as it is billed for, so that
sizes can be estimated from bytes, as they are on the real API.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

from tests.support.agents import MARKER, MODEL
from tests.support.bill import usage_usd
from tests.support.cache import PromptCache

HOUR = {**MARKER, "ttl": "1h"}
FIRST_TOKEN_S = 2


@dataclass
class Step:
    at: float
    body: dict
    reply: dict


def text(topic, tokens, marker=None):
    words = random.Random(topic).randbytes(2 * tokens).hex()
    return {"type": "text", "text": words} | ({"cache_control": marker} if marker else {})


def tool(name):
    return {
        "name": name,
        "description": text(name, 300)["text"],
        "input_schema": {"type": "object"},
    }


def request(messages, marker, **more):
    body = {"model": MODEL, "max_tokens": 300, "messages": messages, **more}
    return body | ({"cache_control": marker} if marker else {})


def call_to(name, number):
    return {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}


def coding_agent(
    tasks=3, turns=6, slow_turns=(), head=MARKER, tail=MARKER, clock=False, shuffles=False, notes=0
):
    """One task after another. A slow turn's tool takes eleven minutes."""
    steps, at = [], 0
    for task in range(tasks):
        messages = [{"role": "user", "content": [text(f"task {task}", 15_000)]}]
        for turn in range(turns):
            tools = [tool(name) for name in ("shell", "search", "patch", "fetch")]
            if shuffles:
                random.Random(at).shuffle(tools)
            rules = text("rules", 5000, head)
            rules["text"] = f"Now: {at:06}. " * clock + rules["text"]
            is_last = turn == turns - 1
            reply = text("bye", 5) if is_last else call_to("shell", f"{task}_{turn}")
            steps.append(Step(at, request(messages, tail, tools=tools, system=[rules]), reply))
            output = text(f"output {task} {turn}", 1500)["text"]
            result = {"type": "tool_result", "tool_use_id": reply.get("id"), "content": output}
            answer = [result, *(text(f"note {turn} {each}", 3) for each in range(notes))]
            messages = [
                *messages,
                {"role": "assistant", "content": [reply]},
                {"role": "user", "content": answer},
            ]
            at += 660 if turn in slow_turns or is_last else 20
    return steps


def help_desk(gaps_s=(30,) * 8 + (400, 700, 150, 500, 900, 450), head=MARKER, clock=False):
    """Single questions on one large system prompt: a busy start, and then thin traffic."""
    steps, at = [], 0
    for number, gap_s in enumerate((0, *gaps_s)):
        at += gap_s
        manual = text("manual", 20_000, head)
        manual["text"] = manual["text"][:100] + f"Now: {at:06}." * clock + manual["text"][100:]
        question = [{"role": "user", "content": [text(f"question {number}", 100)]}]
        steps.append(Step(at, request(question, MARKER, system=[manual]), text("answer", 5)))
    return steps


def extraction(documents=30, every_s=40, tail=MARKER, forced=False):
    """One call for each document. Its tool call is the result, and is never answered."""
    choice = {"tool_choice": {"type": "tool", "name": "record"}} if forced else {}
    return [
        Step(
            every_s * number,
            request(
                [{"role": "user", "content": [text(f"document {number}", 10_000)]}],
                tail,
                tools=[tool("record")],
                system=[text("brief", 700, MARKER)],
                **choice,
            ),
            call_to("record", number),
        )
        for number in range(documents)
    ]


def jury(cases=3, jurors=6, marker=MARKER):
    """Several questions on one document, all at once."""
    steps = []
    for case in range(cases):
        for juror in range(jurors):
            content = [text(f"case {case}", 10_000, marker), text(f"juror {juror}", 20)]
            body = request([{"role": "user", "content": content}], None)
            steps.append(Step(600 * case, body, text("verdict", 5)))
    return steps


def plain_bill_usd(steps, is_perfect=False):
    """The bill without warmline. A perfect cache never expires, and can be read at once."""
    cache = PromptCache()
    cache.first_token_s = 0 if is_perfect else FIRST_TOKEN_S
    usages = (cache.bill(step.body, 0 if is_perfect else step.at) for step in steps)
    return sum(usage_usd(usage | {"output_tokens": 5}, MODEL) for usage in usages)


def play(world, client, steps, aftermath_s=1800):
    """Sends the calls on the world's clock. Those of one moment go in parallel."""
    start = world.now()
    for at, together in groupby(steps, key=lambda step: step.at):
        world.sleep(max(0, start + at - world.now()))
        first, *others = together
        stop_reason = "tool_use" if "id" in first.reply else "end_turn"
        news = {"content": [first.reply], "stop_reason": stop_reason}
        world.api.amend = lambda message, news=news: message.update(news)
        world.api.cache.first_token_s = 0.5 if others else 0
        with ThreadPoolExecutor(1 + len(others)) as pool:
            list(pool.map(lambda step: client.messages.create(**step.body), [first, *others]))
    world.sleep(aftermath_s)
