"""Adds what teams need."""

STEP = "SELECT 1;"
