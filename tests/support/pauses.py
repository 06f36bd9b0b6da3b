"""Steps and checks that the end-to-end tests share."""

import time

from tests.support.api import tool_call
from tests.support.cache import weighing
from tests.support.client import wait_for

BIG_PROMPT = f"This prompt {weighing(136_000)}"  # 150k with the client's own tools and system
ONE_HOUR = {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}
SUBSCRIPTION = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up", "ANTHROPIC_API_KEY": ""}
# A beat is decided 30 s ahead, and has at least 5 s of slack on 5m and 20 s on 1h. These speeds
# leave Python a real second to start, and the client half a second to send, on a busy machine.
SPEED_5M = 10
SPEED_1H = 30


def start_big_session(machine, *args, prompt=BIG_PROMPT, **options):
    session = machine.session(*args, **options)
    return session, session.say(prompt)


def idle_until(machine, call, minutes):
    machine.clock.sleep(call.start + minutes * 60 - machine.clock.now())


def is_full_hit(returning, before):
    return returning.read >= before.read + before.written


def is_rewrite(returning):
    return returning.written > 100_000


def wait_for_reason(machine, reason):
    """Wait until the ledger holds a decision with this reason."""

    def reasons():
        return [row["decision"]["reason"] for row in machine.warmline_json("log")["decisions"]]

    wait_for(lambda: reason in reasons(), lambda: f"for {reason} in {reasons()}", patience_s=30)


def write_skill(machine, name, setting):
    folder = machine.project / ".claude" / "skills" / name
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: Mine\n{setting}\n---\nDo it."
    )


def start_huge_session(machine, files=12, session=None, last_lines=1500):
    """Idle compaction goes by the real size of the messages, so this reads files of 20k tokens."""
    said = "Read them all"
    for number in range(files):
        path = machine.project / f"{number}.txt"
        machine.api.replies[said] = [tool_call("Read", file_path=str(path))]
        said = f"This is file {number}."
        lines = last_lines if number == files - 1 else 1500
        path.write_text(said + "\nA line that is only here to take up some room in it" * lines)
    session = session or machine.session()
    session.say("Read them all")
    wait_for(lambda: len(machine.api.turns) == files + 1)
    return session, machine.api.turns[-1]


def subscribe(machine):
    """Makes the stand-in answer as it would a subscription, which the client gives the 1h TTL."""
    machine.api.headers = {
        "anthropic-ratelimit-unified-status": "allowed",
        "anthropic-ratelimit-unified-5h-utilization": "0.1",
        "anthropic-ratelimit-unified-5h-reset": int(time.time()) + 36_000,
    }


def written_ttl(call):
    return "1h" if call.usage["cache_creation"]["ephemeral_1h_input_tokens"] else "5m"
