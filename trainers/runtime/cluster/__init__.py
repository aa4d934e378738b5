"""Games on a Ray cluster."""
