"""What several algorithms call."""

__all__: list[str] = []
