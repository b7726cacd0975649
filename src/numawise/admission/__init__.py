"""One node: what its kubelet does with a pod."""
