"""The objects of `resource.k8s.io`, in v1, v1beta2 and v1beta1."""
