"""What a run reports: statistics, scores, timing and the live display."""
