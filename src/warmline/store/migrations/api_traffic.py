"""Adds what API traffic needs."""

STEP = "SELECT 1;"
