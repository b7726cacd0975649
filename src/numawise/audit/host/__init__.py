"""The audit of one node from its own files."""
