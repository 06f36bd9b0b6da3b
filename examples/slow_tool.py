"""An agent whose tool takes longer than its prompt cache lives.

    pip install '.[anthropic]'
    ANTHROPIC_API_KEY=... python examples/slow_tool.py [SECONDS]
    warmline log

It makes two requests of about 20k tokens, and one beat in the six minutes between them.
"""

import subprocess
import sys
import time
from pathlib import Path

from anthropic import Anthropic
from anthropic.types import Message, MessageParam, ToolResultBlockParam

from warmline.sdk import hold, keep_warm

client = keep_warm(Anthropic())


def ask(messages: list[MessageParam]) -> Message:
    reply = client.messages.create(
        model="claude-sonnet-5-6",
        max_tokens=1024,
        tools=[{"name": "run_tests", "input_schema": {"type": "object"}}],
        cache_control={"type": "ephemeral"},
        messages=messages,
    )
    read, written = reply.usage.cache_read_input_tokens, reply.usage.cache_creation_input_tokens
    print(f"{read or 0:,} tokens read from the cache, {written or 0:,} written to it")
    return reply


def run_tests(call_id: str) -> ToolResultBlockParam:
    time.sleep(float(sys.argv[1]) if sys.argv[1:] else 360)
    return {"type": "tool_result", "tool_use_id": call_id, "content": "412 passed"}


def main() -> None:
    source = Path(subprocess.__file__).read_text(encoding="utf-8")  # any long text would do
    task = f"{source}\n\nRun the tests of this module once, and tell me how they went."
    messages: list[MessageParam] = [{"role": "user", "content": task}]
    while (reply := ask(messages)).stop_reason == "tool_use":
        with hold(reply):
            results = [run_tests(block.id) for block in reply.content if block.type == "tool_use"]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
    print(*(block.text for block in reply.content if block.type == "text"))


if __name__ == "__main__":
    main()
