"""The node agent: it publishes what the kubelet has handed out."""
