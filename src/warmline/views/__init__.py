"""Renderings of result objects."""
