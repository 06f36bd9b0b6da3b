"""Transcripts and traces, read into requests."""
