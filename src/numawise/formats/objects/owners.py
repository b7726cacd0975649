"""The owners of pods, and which of a workload's replicas are already there as Pods."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from numawise.formats.files.wire import Metadata, Scalar, Wire
from numawise.model.errors import InputError
from numawise.model.pod import Pod

Owner = tuple[str, str, str]
"""An owner's kind, namespace and name."""


class _Reference(Wire):
    kind: str = ""
    name: str = ""
    controller: Scalar = None


class OwnedMetadata(Metadata):
    owner_references: list[_Reference] | None = None

    @property
    def owners(self) -> tuple[Owner, ...]:
        """The owners. A ReplicaSet, which dumps often leave out, also implies its Deployment."""
        namespace = self.namespace or "default"
        owners = [(owner.kind, namespace, owner.name) for owner in self.owner_references or ()]
        if not all(kind and name for kind, _, name in owners):
            raise InputError("metadata.ownerReferences: each needs a kind and a name")
        above = [name.rpartition("-")[0] for kind, _, name in owners if kind == "ReplicaSet"]
        return (*owners, *(("Deployment", namespace, name) for name in above))


class Workload(Struct, frozen=True):
    identity: Owner
    owners: tuple[Owner, ...]
    replicas: tuple[Pod, ...]
    priority_class: str | None


class Replicas:
    """A count of each owner's pods, which shows the replicas that a workload still lacks."""

    def __init__(self, pods: Iterable[tuple[Pod, tuple[Owner, ...]]]) -> None:
        self._names: set[str] = set()
        self._running: Counter[Owner] = Counter()
        for pod, owners in pods:
            self._names.add(pod.full_name)
            for owner in owners:
                self._running[owner] += not (pod.finished or pod.terminating)

    def missing(self, workload: Workload) -> Iterator[Pod]:
        kind, replicas = workload.identity[0], workload.replicas
        if kind == "StatefulSet":
            yield from (pod for pod in replicas if pod.full_name not in self._names)
        # A Job that has begun may need fewer pods than its parallelism.
        elif kind != "Job" or workload.identity not in self._running:
            yield from replicas[self._running[workload.identity] :]
