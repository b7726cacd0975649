"""Which of a workload's replicas are already there as Pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from numawise.formats.files.wire import Wire, convert
from numawise.formats.objects.workloads import parse_workload
from numawise.model.pod import Pod

Owner = tuple[str, str, str]
"""Kind, namespace and name."""


class _Reference(Wire):
    kind: str
    name: str


class _Metadata(Wire):
    name: str | None = None
    namespace: str | None = None
    owner_references: list[_Reference] | None = None


class _Owned(Wire):
    metadata: _Metadata


class Workload(Struct, frozen=True):
    identity: Owner
    owners: tuple[Owner, ...]
    replicas: tuple[Pod, ...]


def read_workload(document: Mapping[str, Any]) -> Workload:
    replicas = parse_workload(document)
    metadata = convert(document, _Owned).metadata
    name = metadata.name or (replicas[0].name if replicas else "")
    identity = document["kind"], metadata.namespace or "default", name
    return Workload(identity, owners_of(document), replicas)


def owners_of(document: Mapping[str, Any]) -> tuple[Owner, ...]:
    """A ReplicaSet, which is often left out of a dump, also stands for its Deployment."""
    if not document["metadata"].get("ownerReferences"):
        return ()
    metadata = convert(document, _Owned).metadata
    namespace = metadata.namespace or "default"
    owners = [(owner.kind, namespace, owner.name) for owner in metadata.owner_references or ()]
    above = [name.rpartition("-")[0] for kind, _, name in owners if kind == "ReplicaSet"]
    return (*owners, *(("Deployment", namespace, name) for name in above))


class Replicas:
    """Counts the pods of each owner, to tell what a workload still lacks."""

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
