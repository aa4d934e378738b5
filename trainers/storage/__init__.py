"""The run's folder, checkpoints, and restoring from ours or ML-Agents'."""
