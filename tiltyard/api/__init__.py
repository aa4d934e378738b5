"""Training and playing from Python."""
