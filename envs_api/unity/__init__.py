"""Both sides of Unity ML-Agents' protocol."""

__all__: list[str] = []
