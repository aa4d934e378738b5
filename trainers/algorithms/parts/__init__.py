"""What several algorithms call."""
