"""Carrying out a plan of `defrag`, with our scheduler or by hand."""
