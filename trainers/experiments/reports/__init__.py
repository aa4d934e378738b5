"""Runs and sweeps as one web page."""

__all__: list[str] = []
