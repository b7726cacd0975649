"""A plan of `defrag` as it is kept in the cluster while it is carried out."""

from functools import cached_property

from msgspec import Struct

from numawise.model.pod import Pod
from numawise.model.resources import Resources

LONGEST_SECONDS = 300
"""The most that one renewal of a plan counts for."""


class Cutoff(Struct, frozen=True):
    """A controller's newest pods before an eviction. Creation times have only whole seconds."""

    created: str
    uids: tuple[str, ...]


class Replacement(Struct, frozen=True):
    """How the pod that replaces an evicted one is known."""

    controller_uid: str
    requests: Resources
    keeps_name: bool = False
    after: Cutoff | None = None
    """None until the eviction is about to be made."""


class PlanStep(Struct, frozen=True):
    node: str
    namespace: str
    name: str
    uid: str
    """A waiting pod's, or an evicted pod's both for its eviction and its replacement's binding."""
    replacement: Replacement | None = None
    """Given for an eviction, and None for a binding."""

    @property
    def evicts(self) -> bool:
        return self.replacement is not None


class DefragPlan(Struct, frozen=True, dict=True):
    steps: tuple[PlanStep, ...]
    priority: int
    """Pods of a higher priority may take the plan's room."""
    seconds: int
    """How long the plan lasts after each renewal."""
    done: int = 0
    """How many steps are known to be done, whatever has become of their pods since."""

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(step.node for step in self.steps)

    @cached_property
    def named(self) -> frozenset[str]:
        """The UIDs of the plan's pods, and of the controllers of those that move."""
        owners = (step.replacement.controller_uid for step in self.steps if step.replacement)
        return frozenset((*owners, *(step.uid for step in self.steps))) - {""}

    def concerns(self, pod: Pod) -> bool:
        return pod.uid in self.named or pod.controller_uid in self.named

    @property
    def waiting(self) -> frozenset[str]:
        """The UIDs of the pods to let in. A plan with none is one that frees NUMA nodes."""
        moved = {step.uid for step in self.steps if step.evicts}
        return frozenset(step.uid for step in self.steps) - moved
