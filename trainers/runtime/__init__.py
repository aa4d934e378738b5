"""The training loop and everything around it that touches a game, a disk or a clock."""
