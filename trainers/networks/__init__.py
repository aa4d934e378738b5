"""Encoders, attention, memory and heads."""
