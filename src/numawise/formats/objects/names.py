"""Pods by the names that kubectl takes: NAME, NAMESPACE/NAME, pod/NAME, deploy/NAME and so on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from numawise.formats.objects.controllers.blueprint import REVISION_LABELS, Object
from numawise.formats.objects.items import Item
from numawise.formats.objects.owners import VOLCANO_JOB, Match, Owner, family_of
from numawise.formats.objects.replicas import daemon_name
from numawise.formats.objects.workloads import CONTROLLERS, Workload, decode_workload, workload_kind
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError, quoted
from numawise.model.pod import Pod

POD = "Pod"
_PARTS = {"LeaderWorkerSet": {"StatefulSet"}, "RayJob": {"RayCluster", "Job"}}
"""The kinds that a workload makes under its own name."""


def _spellings() -> Iterator[tuple[str, str]]:
    yield from ((word, POD) for word in ("po", "pod", "pods"))
    yield "vj", VOLCANO_JOB
    # Backwards, so that a plain `job` is Kubernetes' own.
    for kind, one in reversed(CONTROLLERS.items()):
        groups = [one.group, *(f"{version}.{one.group}" for version in one.versions.split())]
        for word in filter(None, (one.short, one.kind.lower(), f"{one.kind.lower()}s")):
            yield from ((spelt, kind) for spelt in (word, *(f"{word}.{g}" for g in groups)))


_KINDS = dict(_spellings())


class Name(Struct, frozen=True):
    text: str
    name: str
    namespace: str = ""
    """Empty for any."""
    kind: str = ""
    """Empty for a pod, or failing that any workload."""

    @classmethod
    def parse(cls, text: str, namespace: str | None) -> "Name":
        """Apply --namespace. As in kubectl, a different one in the name is an error."""
        *before, name = text.split("/")
        kind = _KINDS.get(before[-1].lower(), "") if before else ""
        given = "/".join(before[:-1] if kind else before)
        if given and namespace and given != namespace:
            raise InputError(f"{text} is in the namespace {given}, but --namespace is {namespace}")
        return cls(text, name, namespace or given, kind)

    def as_pod(self) -> "Name":
        """Read the first word as a namespace, since one can be called `job` or `ds`."""
        first, _, name = self.text.partition("/")
        return Name(self.text, name, first, POD) if self.namespace in ("", first) else self

    def matches(self, kind: str, namespace: str, name: str) -> bool:
        return name == self.name and self.kind in ("", kind) and self.namespace in ("", namespace)


class Found(Struct, frozen=True):
    pods: tuple[Pod, ...]
    workload: Item | None = None
    is_workload: bool = False


class Finder:
    """Notes the objects that a name stands for as they go by, since a cluster keeps only Pods."""

    def __init__(self, name: Name) -> None:
        self.name = name
        self._pods: defaultdict[Owner, set[str]] = defaultdict(set)
        """The full names of every owner's Pods."""
        self._named: dict[Owner, Item] = {}
        self._workloads: defaultdict[Owner, list[Workload]] = defaultdict(list)
        """For each owner of this name: itself if it is given, and the workloads that it made."""

    def watching(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item  # first, so that whoever reads it says what is wrong with it
            if self.name.kind != POD and (item.kind == POD or workload_kind(item)):
                self.note(item)

    def note(self, item: Item) -> None:
        try:
            wire = item.read(Object)
            if item.kind == POD:
                for owner in wire.metadata.pod_owners:
                    self._pods[owner].add(f"{wire.namespace}/{wire.metadata.name}")
                return
            if self.name.matches(*(identity := wire.identity(workload_kind(item)))):
                self._named[identity] = item
            for owner in (identity, *wire.metadata.owners):
                if self.name.matches(*owner):
                    self._workloads[owner].append(decode_workload(item))
        except InputError:
            return  # the cluster's reader has warned of it

    def found(self, cluster: Cluster) -> Found | None:
        """Return the pod of that name, or else the workload with its pods. None if neither is."""
        name = self.name
        for wanted in (name, name.as_pod()):
            pods = [pod for pod in cluster.pods if wanted.matches(POD, pod.namespace, pod.name)]
            if pods:
                namespace = self._namespace({pod.namespace for pod in pods})
                return Found(tuple(pod for pod in pods if pod.namespace == namespace))
            known = (*self._pods, *self._named, *self._workloads)
            if owners := {owner for owner in known if name.matches(*owner)}:
                return self._workload(cluster, owners)
        return None

    def pods_of_workload(self, cluster: Cluster) -> Iterator[Pod]:
        """Yield the pods of the workload, for a name that has its kind and namespace."""
        return self._members(cluster, (self.name.kind, self.name.namespace, self.name.name))

    def _workload(self, cluster: Cluster, owners: set[Owner]) -> Found:
        namespace = self._namespace({namespace for _, namespace, _ in owners})
        kinds = {kind for kind, at, _ in owners if at == namespace}
        kinds -= {part for kind in kinds for part in _PARTS.get(kind, ())}
        if len(kinds) > 1:
            both = " or ".join(f"{_short(kind)}/{self.name.name}" for kind in sorted(kinds))
            raise InputError(
                f"{quoted(self.name.text)} is the name of several workloads: give {both}"
            )
        owner = kinds.pop(), namespace, self.name.name
        return Found(tuple(self._members(cluster, owner)), self._named.get(owner), is_workload=True)

    def _members(self, cluster: Cluster, owner: Owner) -> Iterator[Pod]:
        names, families = set(self._pods.get(owner, ())), set[Owner]()
        made: dict[str, Pod] = {}
        for workload in self._workloads.get(owner, ()):
            names.update(self._pods.get(workload.identity, ()))
            if workload.match is Match.NODE:
                own = f"{owner[1]}/{workload.identity[2]}"
                names.update(daemon_name(own, node.name) for node in cluster.nodes)
            elif workload.match in (Match.COUNT, Match.UNTIL_BEGUN):
                made |= {pod.full_name: pod for pod in workload.replicas}
            else:
                names.update(pod.full_name for pod in workload.replicas)
            if workload.match in (Match.ROLE, Match.UNLESS_RUNNING):
                families |= workload.families
        for pod in cluster.pods:
            family = family_of(pod.namespace, dict(pod.labels)) if families else None
            if pod.full_name in names or (family and family[0] in families) or _is_among(pod, made):
                yield pod

    def _namespace(self, namespaces: set[str]) -> str:
        if len(namespaces) > 1 and "default" not in namespaces:
            raise InputError(
                f"{quoted(self.name.text)} is in namespaces {', '.join(sorted(namespaces))}:"
                " give --namespace, or NAMESPACE/NAME"
            )
        return min(namespaces, key=lambda namespace: namespace != "default")


def _is_among(pod: Pod, replicas: Mapping[str, Pod]) -> bool:
    """We make up such replicas' names. Another pod may have one, and then either gets a suffix."""
    if pod.uid or not replicas:
        return False
    likes = filter(None, map(replicas.get, (pod.full_name, pod.full_name.rpartition("-")[0])))
    return any(
        (one.controller, one.shape) == (pod.controller, pod.shape)
        and all(label in pod.labels for label in one.labels if label[0] not in REVISION_LABELS)
        for one in likes
    )


def _short(kind: str) -> str:
    known = CONTROLLERS.get(kind)
    return known.short or kind.lower() if known else kind
