"""Encoders, attention, memory and heads."""

__all__: list[str] = []
