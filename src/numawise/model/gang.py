"""What says that pods are placed together or not at all."""

from enum import StrEnum

from msgspec import Struct


class Marker(StrEnum):
    """The ways to declare a gang. Each value is what users call the thing that declares it."""

    OURS = "numawise.io/gang"
    KUBERNETES_WORKLOAD = "Workload (scheduling.k8s.io)"
    KUBERNETES = "PodGroup (scheduling.k8s.io)"
    COSCHEDULING = "PodGroup (scheduling.x-k8s.io)"
    VOLCANO = "PodGroup (scheduling.volcano.sh)"
    KAI = "PodGroup (scheduling.run.ai)"
    KUEUE = "Kueue pod group"
    JOB_SET = "JobSet"
    LEADER_WORKER_SET = "LeaderWorkerSet"
    KUBEFLOW = "Kubeflow job"
    RAY = "RayCluster"

    @property
    def is_explicit(self) -> bool:
        """Whether the marker alone makes a gang. An operator labels its pods in any case."""
        return self not in (self.JOB_SET, self.LEADER_WORKER_SET, self.KUBEFLOW, self.RAY)


class Affiliation(Struct, frozen=True, cache_hash=True):
    """What a pod itself says of its gang."""

    marker: Marker
    name: str
    """The gang's name. With the marker and the pod's namespace, it tells gangs apart."""
    size: int = 0
    """The minimum, if the pod states it. A `Group` outranks it."""
    role: str = ""
    """The pod's task or subgroup."""
    group: str = ""
    """The name of its `Group`, if that is not `name`: one can stand for several like gangs."""
    invalid: str = ""
    """Why the marker cannot be read. The pod then waits."""


class Group(Struct, frozen=True):
    """What an object other than the pods says of their gang."""

    marker: Marker
    namespace: str
    name: str
    minimum: int
    """How many pods must be placed together; 0 if they are no gang, as when they start in order."""
    roles: tuple[tuple[str, int], ...] = ()
    """How many of those must have each role."""
    invalid: str = ""
