"""Unity's .demo files: one agent's recorded play in each."""
