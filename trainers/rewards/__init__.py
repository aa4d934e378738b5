"""One file for each reward signal."""
