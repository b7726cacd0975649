"""A cluster in one file: a versioned envelope of pruned Kubernetes objects."""
