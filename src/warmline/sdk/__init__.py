"""Keeps the prompt caches of an `anthropic` client warm, while that pays.

    client = keep_warm(Anthropic())

call     one attempt at a Messages request, as the SDK's middleware or the proxy sees it
line     one cached prefix, which the ledger knows as a thread
turn     a reply, which a later call may continue
model    the provider's cache as a tree of prefixes, which gives the waste and caps each saving
repair   the change that warmline makes to a request's markers and tools, if it is asked to
worker   the one background thread that follows the calls, writes the ledger and starts beats

A caller's thread only puts events on the worker's queue, so only the repairer needs a lock.
"""

from warmline.sdk import sdk_version as sdk_version  # first, so that its error is the one shown
from warmline.sdk.intents import conversation, finish, hold, label
from warmline.sdk.middleware import keep_warm
from warmline.sdk.worker import flush

__all__ = ["conversation", "finish", "flush", "hold", "keep_warm", "label"]
