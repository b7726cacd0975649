"""Batch work on capacity that services leave idle: headroom, cores and evictions."""
