"""Kubernetes' CEL environment for device selectors, on cel-expr-python."""
