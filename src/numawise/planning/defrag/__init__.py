"""The fewest moves that let a waiting pod in, or that free whole NUMA nodes."""
