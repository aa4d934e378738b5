"""Using policies and recordings outside training."""
