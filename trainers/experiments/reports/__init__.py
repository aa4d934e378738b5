"""Runs and sweeps as one web page."""
