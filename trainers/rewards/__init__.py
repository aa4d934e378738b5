"""One file for each reward signal."""

__all__: list[str] = []
