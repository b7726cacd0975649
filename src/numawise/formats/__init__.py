"""Readers and writers that convert between external formats and the model."""
