"""`defrag --apply`."""
