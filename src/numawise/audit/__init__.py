"""The audit's rules: pure functions from node reports to findings."""
