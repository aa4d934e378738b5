"""Using policies and recordings outside training."""

__all__: list[str] = []
