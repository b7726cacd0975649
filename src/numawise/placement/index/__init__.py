"""An index that finds the best of many nodes for a pod."""
