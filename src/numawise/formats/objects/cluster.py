"""A cluster, from files as `kubectl get -o yaml` or `-o json` writes them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.documents import read_objects
from numawise.formats.files.text import Source
from numawise.formats.files.wire import Metadata, Wire, check_kind, convert
from numawise.formats.objects.budgets import parse_budget
from numawise.formats.objects.nodes import parse_node
from numawise.formats.objects.pods import parse_pod
from numawise.formats.objects.workload_pods import (
    Owner,
    Replicas,
    Workload,
    owners_of,
    read_workload,
)
from numawise.formats.objects.workloads import MAX_REPLICAS, WORKLOAD_KINDS
from numawise.formats.reports import REPORT_PARSERS
from numawise.formats.reports.fields import Named
from numawise.formats.reports.predicted import with_prediction
from numawise.formats.snapshot.envelope import LIVE, SILENT_AGENT, UNREAD_KIND
from numawise.model.cluster import Cluster, DisruptionBudget, Node, Report
from numawise.model.errors import InputError
from numawise.model.kubelet import KubeletConfig
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, PODS, Resources

K = TypeVar("K")
V = TypeVar("V")

_NAMES_SHOWN = 3
_KINDS = "Pod", "Node", "PriorityClass", "PodDisruptionBudget", *REPORT_PARSERS, *WORKLOAD_KINDS
_REPORT_CONTENT = {
    "NodeResourceTopology": ("zones",),
    "CustomNodeResource": ("status topologyZone", "status resources allocatable"),
    "Numatopology": ("spec cpuDetail",),
}


class _PriorityClass(Wire):
    metadata: Named
    value: int
    global_default: bool = False


class _Note(Wire):
    metadata: Metadata
    cause: str = "listing them was forbidden"


class _Source(Struct, frozen=True):
    """A Pod or a workload, in its place in the input."""

    found: Pod | Workload
    owners: tuple[Owner, ...]
    priority_class: str | None
    """Empty if it names none; None if it states its priority."""


def read_cluster(sources: Iterable[Source]) -> Cluster:
    """Unrelated kinds are ignored. A report not yet filled in is a warning."""
    return parse_cluster(read_objects(sources), strict=True)


def parse_cluster(
    objects: Iterable[tuple[str, Mapping[str, Any]]], *, strict: bool = False
) -> Cluster:
    """From objects, each after the place that messages give for it.

    Unless `strict`, a malformed report or pod is only a warning: a live one cannot be corrected.
    """
    return parse_traced(objects, strict=strict)[0]


def parse_traced(
    objects: Iterable[tuple[str, Mapping[str, Any]]], *, strict: bool
) -> tuple[Cluster, list[int]]:
    """The cluster, and for each of its pods the position of the object that it comes from."""
    reader = _Reader()
    for position, (place, document) in enumerate(objects):
        live = not strict or document.get(LIVE) is True
        try:
            reader.add(position, place, document, live=live)
        except InputError as error:
            if document.get("kind") not in REPORT_PARSERS or not (live or _is_blank(document)):
                raise InputError(f"{place}: {error}") from None
            reader.warnings.append(f"{place}: {error}; the report is ignored")
    return reader.cluster()


def _is_blank(report: Mapping[str, Any]) -> bool:
    """An exporter may create its object before it has anything to say."""
    return not any(_at(report, path) for path in _REPORT_CONTENT.get(report["kind"], ("",)))


def _at(content: object, path: str) -> object:
    for key in path.split():
        if isinstance(content, Mapping):
            content = content.get(key)
    return content


class _Reader:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._nodes: dict[str, Node] = {}
        self._reports: dict[tuple[str, str], Report] = {}
        self._sources: dict[object, _Source] = {}
        self._priorities: dict[str, int] = {}
        self._positions: dict[object, int] = {}
        self._budgets: dict[tuple[str, str], DisruptionBudget] = {}
        self._silent: dict[str, str] = {}
        self._replicas = 0

    def add(self, position: int, place: str, document: Mapping[str, Any], *, live: bool) -> None:
        kind = document.get("kind")
        if not kind:
            self.warnings.append(f"{place}: it has no kind, and is ignored")
        elif kind == "Pod":
            pod = parse_pod(document, live=live)
            if pod.unreadable and not pod.finished:
                self.warnings.append(f"{place}: {pod.constraints.invalid}")
            source = _Source(pod, owners_of(document), _priority_class(document["spec"]))
            # Each manifest with a generateName makes a pod of its own.
            key = pod.full_name if document["metadata"].get("name") else len(self._sources)
            self._keep(self._sources, key, source, place)
            self._positions[key] = position
        elif kind == "Node":
            node = parse_node(document)
            self._keep(self._nodes, node.name, node, place)
        elif kind in REPORT_PARSERS:
            report = with_prediction(REPORT_PARSERS[kind](document), document)
            self._keep(self._reports, (kind, report.node_name), report, place)
        elif kind in WORKLOAD_KINDS:
            self._add_workload(position, place, document)
        elif kind == "PriorityClass":
            found = convert(document, _PriorityClass)
            self._priorities[found.metadata.name] = found.value
            if found.global_default:
                self._priorities[""] = found.value
        elif kind == "PodDisruptionBudget":
            budget = parse_budget(document)
            self._keep(self._budgets, (budget.namespace, budget.name), budget, place)
        elif kind in (SILENT_AGENT, UNREAD_KIND):
            self._add_note(kind, convert(document, _Note))
        else:
            check_kind(kind, _KINDS)

    def _add_note(self, kind: str, note: _Note) -> None:
        name = note.metadata.name or ""
        if kind == SILENT_AGENT:
            self._silent[name] = note.metadata.namespace or ""
        elif name == "Lease":
            self.warnings.append(f"reports may be stale, as no Lease can be read: {note.cause}")
        else:
            what = "reports" if name in REPORT_PARSERS else "objects"
            self.warnings.append(f"{name} {what} are not read: {note.cause}")

    def _add_workload(self, position: int, place: str, document: Mapping[str, Any]) -> None:
        if "volcano.sh" in str(document.get("apiVersion")):
            self.warnings.append(f"{place}: a Volcano Job is not read; give its pods instead")
            return
        workload = read_workload(document)
        self._replicas += len(workload.replicas)
        if self._replicas > 2 * MAX_REPLICAS:  # a Deployment and its ReplicaSet both count
            raise InputError(f"the workloads' pods are past the limit of {MAX_REPLICAS:,}")
        priority_class = _priority_class(document["spec"]["template"]["spec"])
        source = _Source(workload, workload.owners, priority_class)
        self._keep(self._sources, workload.identity, source, place)
        self._positions[workload.identity] = position

    def _keep(self, known: dict[K, V], key: K, value: V, place: str) -> None:
        if key in known and known[key] != value:
            self.warnings.append(f"{place}: it replaces an earlier object of that name")
        known[key] = value

    def cluster(self) -> tuple[Cluster, list[int]]:
        traced = list(self._pods())
        pods = tuple(_uniquely_named([pod for pod, _ in traced]))
        for namespace in set(self._silent.values()):
            what = f"nodes whose agent holds no Lease in namespace {namespace} are unknown"
            self._warn(what, sorted(n for n, at in self._silent.items() if at == namespace))
        totals = {name: NO_RESOURCES for _, name in self._reports}
        zoned = (report for report in self._reports.values() if report.has_zones)
        totals |= {report.node_name: report.state.setup.allocatable for report in zoned}
        nodes = self._nodes
        if not nodes and totals:
            self.warnings.append(
                "no Node objects given: totals come from the reports, and labels, taints"
                " and cordons are unknown"
            )
            nodes = {name: Node(name=name, allocatable=NO_RESOURCES) for name in totals}
        self._warn(
            "reports for nodes that are not given are ignored",
            [n for n in totals if n not in nodes],
        )
        astray = [p for p in pods if p.node_name and p.node_name not in nodes and not p.finished]
        self._warn(
            "pods bound to nodes that are not given are ignored", [pod.full_name for pod in astray]
        )
        heard = nodes.keys() - self._silent.keys()
        cluster = Cluster(
            tuple(_completed(node, totals.get(name)) for name, node in nodes.items()),
            pods,
            tuple(report for report in self._reports.values() if report.node_name in heard),
            tuple(self.warnings),
            tuple(self._budgets.values()),
        )
        return cluster, [self._positions[key] for _, key in traced]

    def _warn(self, what: str, names: list[str]) -> None:
        if names:
            rest = len(names) - _NAMES_SHOWN
            shown = ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
            self.warnings.append(f"{what}: {shown}")

    def _pods(self) -> Iterator[tuple[Pod, object]]:
        sources = self._sources
        replicas = Replicas(
            (one.found, one.owners) for one in sources.values() if isinstance(one.found, Pod)
        )
        for key, source in sources.items():
            if isinstance(source.found, Pod):
                yield self._prioritized(source.found, source.priority_class), key
            elif not any(owner in sources for owner in source.owners):
                for pod in replicas.missing(source.found):
                    yield self._prioritized(pod, source.priority_class), key

    def _prioritized(self, pod: Pod, priority_class: str | None) -> Pod:
        if priority_class is None or priority_class not in self._priorities:
            return pod
        rest = tuple(name for name in pod.constraints.unevaluated if name != "priorityClassName")
        constraints = replace(pod.constraints, unevaluated=rest)
        return replace(pod, priority=self._priorities[priority_class], constraints=constraints)


def _priority_class(spec: Mapping[str, Any]) -> str | None:
    return None if spec.get("priority") is not None else spec.get("priorityClassName") or ""


def _uniquely_named(pods: list[Pod]) -> Iterator[Pod]:
    """Made-up names can collide, and allocations are filed under them."""
    taken = {pod.full_name for pod in pods}
    seen: set[str] = set()
    numbers = count(2)
    for pod in pods:
        if pod.full_name in seen and not pod.uid:
            suffix = next(n for n in numbers if f"{pod.full_name}-{n}" not in taken)
            pod = replace(pod, name=f"{pod.name}-{suffix}")
        seen.add(pod.full_name)
        yield pod


def _completed(node: Node, reported: Resources | None) -> Node:
    """A Node with no status has its report's totals, and a pod limit if none is written."""
    if PODS in node.allocatable:
        return node
    return replace(node, allocatable=_with_pod_limit(node.allocatable or reported or NO_RESOURCES))


@lru_cache(maxsize=1024)
def _with_pod_limit(allocatable: Resources) -> Resources:
    return allocatable | {PODS: KubeletConfig().max_pods}
