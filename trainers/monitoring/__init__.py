"""What a run reports: statistics, scores, timing and the live display."""

__all__: list[str] = []
