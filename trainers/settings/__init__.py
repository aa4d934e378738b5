"""ML-Agents' configuration schema and ours, as attrs classes. Loads without torch."""
