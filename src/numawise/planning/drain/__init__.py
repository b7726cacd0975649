"""Whether the pods of some nodes would run again elsewhere."""
