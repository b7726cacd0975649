"""Whether one pod fits one node, and who would have to leave to make it fit."""
