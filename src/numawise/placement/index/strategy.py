"""How to choose among nodes that take a pod equally well."""

from enum import StrEnum

from msgspec import Struct

from numawise.model.resources import (
    CPU,
    MEMORY,
    NO_RESOURCES,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
    may_be_device,
)
from numawise.model.shape import PodShape


class Strategy(StrEnum):
    LEAST_FRAGMENTATION = "least-fragmentation"
    LEAST_ALLOCATED = "least-allocated"
    MOST_ALLOCATED = "most-allocated"
    BALANCED = "balanced"
    RATIO = "ratio"


DEFAULT_STRATEGY = Strategy.LEAST_FRAGMENTATION

RatioShape = tuple[tuple[int, int], ...]
"""Points of utilisation, ascending from 0 to 100, each with a score from 0 to 10."""
DEFAULT_SHAPE: RatioShape = ((0, 0), (100, 10))


class Scoring(Struct, frozen=True):
    strategy: Strategy = DEFAULT_STRATEGY
    weights: Resources = NO_RESOURCES
    shape: RatioShape = DEFAULT_SHAPE

    def weights_for(self, pod: PodShape) -> dict[str, int]:
        """Return the weights to score the pod with: CPU, memory, and others that it requests."""
        ordinary = {name: self.weights.get(name, 1) for name in (CPU, MEMORY)}
        if pod.is_reclaimed:
            pairs = (RECLAIMED_MILLICPU, CPU), (RECLAIMED_MEMORY, MEMORY)
            return {name: self.weights.get(name, ordinary[twin]) for name, twin in pairs}
        asked = [name for name, amount in pod.requests.items() if amount]
        if not self.weights:
            return ordinary | dict.fromkeys(filter(may_be_device, asked), 1)
        return ordinary | {name: self.weights[name] for name in asked if name in self.weights}


AnyStrategy = Strategy | Scoring
"""A strategy with its settings, or a bare one, which has the defaults."""
