"""A kubelet's settings, checkpoints and podresources replies."""
