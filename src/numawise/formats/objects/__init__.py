"""Kubernetes objects, decoded into the model."""
