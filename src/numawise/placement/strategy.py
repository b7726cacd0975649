"""How to choose among nodes that take a pod equally well."""

from enum import StrEnum


class Strategy(StrEnum):
    LEAST_FRAGMENTATION = "least-fragmentation"
    LEAST_ALLOCATED = "least-allocated"
    MOST_ALLOCATED = "most-allocated"


DEFAULT_STRATEGY = Strategy.LEAST_FRAGMENTATION
