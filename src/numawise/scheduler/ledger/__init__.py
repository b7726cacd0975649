"""The scheduler's live state of the cluster, and its reservations. It does no I/O."""
