"""Gymnasium and PettingZoo environments behind the `Environment` interface."""

__all__: list[str] = []
