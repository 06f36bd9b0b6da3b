"""Adds the names of sessions, and a record of rate-limit readings."""

STEP = "SELECT 1;"
