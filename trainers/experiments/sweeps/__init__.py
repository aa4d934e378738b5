"""Searching for settings."""

__all__: list[str] = []
