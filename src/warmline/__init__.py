"""Keeps a prompt cache warm while that pays, and explains every collapse.

thread    one cache line: a session's main conversation, or one subagent
request   one API call
gap       from a request's start to the start of the thread's next
beat      a request sent only to renew the cache
route     a way to deliver a beat
return    the request that ends a gap
head      the start of a prefix, which threads can share: the tools and the system prompt
baseline  what the cache would hold of a thread had no beat been sent
collapse  a request that failed to read a prefix that had been cached
rebuild   an expected rewrite: a first request, or the one after a compaction
ledger    the record of beats, decisions and savings
client    a coding agent, such as Claude Code
provider  whose cache rules and prices apply, such as Anthropic

Times are seconds since the epoch. Dollars are API-equivalent.
"""

__version__ = "0.4.0"

TYPE_CHECKING = False  # the status line has no time to import `typing`
if TYPE_CHECKING:
    from claude_agent_sdk import SdkPluginConfig


def plugin() -> "SdkPluginConfig":
    """Keeps the sessions of a Claude Agent SDK program warm, with no `warmline install`.

    options = ClaudeAgentOptions(plugins=[warmline.plugin()])
    """
    from importlib import import_module

    # By name, so that importing `warmline` does not count as importing a client.
    files = import_module("warmline.clients.claude_code.plugin_files")
    return {"type": "local", "path": str(files.write_sdk_plugin())}
