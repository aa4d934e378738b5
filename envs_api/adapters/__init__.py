"""Gymnasium and PettingZoo environments behind the `Environment` interface."""
