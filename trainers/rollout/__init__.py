"""Playing: games, teams and the acting policy."""

__all__: list[str] = []
