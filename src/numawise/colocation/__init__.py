"""Batch work on the capacity that services leave: how much, on which cores, and who must go."""
