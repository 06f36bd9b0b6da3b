"""Requests, prices, the cache clock and the policy. No I/O, no clock, no randomness."""
