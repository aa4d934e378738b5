"""Playing: games, teams and the acting policy."""
