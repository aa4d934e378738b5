"""Both sides of Unity ML-Agents' protocol."""
