"""Rules: pure functions from what nodes report to findings."""
