"""Many nodes: fit, scores, placement and explanations."""
