"""Immutable values: sets of ids, quantities, machines, pods, node state and decisions."""
