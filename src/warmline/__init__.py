"""Keeps a prompt cache warm while that pays, and explains every collapse.

thread    one cache line: a session's main conversation, or one subagent
request   one API call
gap       from a request's start to the start of the thread's next
beat      a request sent only to renew the cache
route     a way to deliver a beat
collapse  a request that failed to read a prefix that had been cached
rebuild   an expected rewrite: a first request, or the one after a compaction
ledger    the record of beats, decisions and savings

Times are seconds since the epoch. Dollars are API-equivalent.
"""

__version__ = "0.1.1"
