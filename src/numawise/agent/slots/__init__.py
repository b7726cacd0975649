"""The device plugin that offers a slot beside each DRA GPU, to steer the kubelet there."""
