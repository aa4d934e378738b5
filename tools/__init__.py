"""Scripts for contributors, which are not installed."""
