"""A cluster, from files as `kubectl get -o yaml` or `-o json` writes them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject
from numawise.cluster.dra.selectors import MAX_CLASSES
from numawise.cluster.peers import namespace_labels, neighbour_warnings, with_peers
from numawise.cluster.unknown import SILENT_AGENT, IgnoredReport
from numawise.cluster.volumes import with_volumes
from numawise.formats.objects.controllers.blueprint import Blueprint, Object
from numawise.formats.objects.dra.claims import OF_POD_GROUP
from numawise.formats.objects.dra.gaps import completed
from numawise.formats.objects.groups import KUEUE, shared_templates
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import (
    DECLARED_GANGS,
    DRA_KINDS,
    RULE_KINDS,
    PriorityClass,
    decode,
)
from numawise.formats.objects.markers import MAX_REPLICAS
from numawise.formats.objects.notes import SilentAgent, UnreadKind
from numawise.formats.objects.owners import Match, Owner
from numawise.formats.objects.pods import PodObject
from numawise.formats.objects.replicas import Replicas
from numawise.formats.objects.skipped import Skipped, has_pod_template
from numawise.formats.objects.workloads import CONTROLLERS, Workload, decode_workload, workload_kind
from numawise.formats.reports.ignored import why_ignored
from numawise.model.cluster import Cluster, Node, Report, ReportKind
from numawise.model.dra import Claim, ClaimTemplate, DeviceClass
from numawise.model.errors import InputError, first_few, located
from numawise.model.gang import Group
from numawise.model.kubelet import KubeletConfig
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, PODS, Resources

T = TypeVar("T")

_REPORT_CONTENT = {
    "NodeResourceTopology": ("zones",),
    "CustomNodeResource": ("status topologyZone", "status resources allocatable"),
    "Numatopology": ("spec cpuDetail",),
}


Origin = int | Item
"""Where a pod comes from: the position of its object, or a workload's template."""


class _Given(Struct, frozen=True, gc=False):
    pod: Pod
    owners: tuple[Owner, ...]
    priority_class: str | None


_DRA_NAMES = {kind.kind for kind in DRA_KINDS}


def parse_cluster(items: Iterable[Item]) -> Cluster:
    """Build a cluster. Other kinds, and a bad report that is live or blank, give warnings."""
    return parse_traced(items)[0]


def parse_traced(items: Iterable[Item]) -> tuple[Cluster, list[Origin], list[DraObject]]:
    """Return the cluster, the origin of each of its pods, and its DRA objects as given."""
    reader = _Reader()
    for position, item in enumerate(items):
        try:
            reader.add(position, item)
        except InputError as error:
            if workload_kind(item) and item.get("metadata", "uid"):
                reader.warnings.append(f"{item.place}: {error}; only its Pods count")
            elif item.kind in list(ReportKind) and (item.live or _is_blank(item)):
                reader.warnings.append(f"{item.place}: {error}; the report is ignored")
                name = item.text("metadata", "name")
                reader.ignored.append(IgnoredReport(name, why_ignored(item, error)))
            elif item.live and any(item.kind == kind.kind for kind in RULE_KINDS):
                reader.warnings.append(f"{item.place}: {error}; it is ignored")
            else:
                raise InputError(f"{item.place}: {error}") from None
    return reader.cluster()


def _is_blank(report: Item) -> bool:
    """Tell whether a report is empty, as an exporter may create it before it has any data."""
    return not any(report.get(*path.split()) for path in _REPORT_CONTENT.get(report.kind, ("",)))


class _Reader:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.ignored: list[IgnoredReport] = []
        self._nodes: dict[object, Node] = {}
        self._reports: dict[object, Report] = {}
        self._sources: dict[object, _Given | Workload] = {}
        self._others: dict[object, object] = {}
        self._priorities: dict[str, int] = {}
        self._positions: dict[object, int] = {}
        self._places: dict[object, str] = {}
        self._implied: dict[object, Group] = {}
        self._queued: list[Item] = []
        self._silent: dict[str, str] = {}
        self._dra: dict[object, DraObject] = {}
        self._classes_in_files: set[str] = set()
        self._forbidden_dra: list[str] = []
        self._group_templates: set[tuple[str, str]] = set()
        self._is_live = False
        self._replicas = 0
        self._skipped = Skipped()

    def add(self, position: int, item: Item) -> None:
        if not item.kind:
            self.warnings.append(f"{item.place}: it has no kind, and is ignored")
        elif isinstance(found := decode(item), PodObject):
            self._add_pod(position, item, found)
        elif isinstance(found, Blueprint) and workload_kind(item):
            self._add_workload(item, found)
        elif found is not None:
            self._add_value(item, found)
        else:
            self._skipped.add(item)

    def _add_value(self, item: Item, found: object) -> None:
        match found:
            case Node():
                self._keep(self._nodes, found.name, found, item)
                self._is_live |= item.live
            case Report():
                self._keep(self._reports, (found.kind, found.node_name), found, item)
            case Group():
                self._add_group(item, found)
            case Blueprint():
                for group in found.groups:
                    self._add_group(item, group)
                self.warnings += [f"{item.place}: {found.warning}"] * bool(found.warning)
                self._queued += [item] * (item.group == KUEUE)
                self._group_templates.update(shared_templates(item))
            case PriorityClass():
                self._priorities[found.metadata.name] = found.value
                self._priorities |= {"": found.value} if found.global_default else {}
            case SilentAgent():
                self._silent[found.metadata.name or ""] = found.metadata.namespace or ""
            case UnreadKind() if found.metadata.name in _DRA_NAMES:
                self._forbidden_dra.append(found.metadata.name or "")
            case UnreadKind():
                self.warnings.append(found.warning)
            case _ if isinstance(found, DraObject):
                self._add_dra(item, found)
            case _:
                namespace = item.text("metadata", "namespace") or "default"
                name = item.text("metadata", "name")
                self._keep(self._others, (item.kind, namespace, name), found, item)

    def _add_dra(self, item: Item, found: DraObject) -> None:
        if isinstance(found, DeviceClass) and not item.live:  # a live cluster's snapshot must open
            self._classes_in_files.add(found.name)
            if len(self._classes_in_files) > MAX_CLASSES:
                raise InputError(f"past the limit of {MAX_CLASSES} DeviceClasses")
        namespace = found.namespace if isinstance(found, Claim | ClaimTemplate) else ""
        self._keep(self._dra, (item.kind, namespace, found.name), found, item)
        if found.fault:
            self.warnings.append(
                f"{item.place}: {found.fault}; alignment is unknown for the claims that it affects"
            )

    def _dra_objects(self) -> Iterator[DraObject]:
        for one in self._dra.values():
            if (
                isinstance(one, ClaimTemplate)
                and (one.namespace, one.name) in self._group_templates
            ):
                one = replace(one, spec=replace(one.spec, unmodelled=OF_POD_GROUP))
            yield one

    def _add_group(self, item: Item, group: Group) -> None:
        self._keep(self._others, _key(group), group, item)
        if group.invalid:
            what = f"{group.marker} {group.namespace}/{group.name}"
            place = what if item.kind == DECLARED_GANGS.kind else item.place
            self.warnings.append(f"{place}: {group.invalid}; its pods wait")

    def _add_workload(self, item: Item, made: Blueprint) -> None:
        # A Volcano Job's own PodGroup outranks it, and so does a RayJob's own RayCluster.
        is_final = CONTROLLERS[workload_kind(item)].marker is not None
        (self._others if is_final else self._implied).update({_key(g): g for g in made.groups})
        if made.fault:
            self.warnings.append(f"{item.place}: {made.fault}; only its Pods count, and they wait")
            return
        self._count(sum(one.count for one in made.sets))
        workload = decode_workload(item, made)
        self._keep(self._sources, workload.identity, workload, item)
        if workload.warnings or workload.match is Match.NODE:
            self._places[workload.identity] = item.place

    def _count(self, replicas: int) -> None:
        if self._replicas + replicas > 2 * MAX_REPLICAS:  # a Deployment and its ReplicaSet count
            raise InputError(f"the workloads' pods are past the limit of {MAX_REPLICAS:,}")
        self._replicas += replicas

    def _add_pod(self, position: int, item: Item, found: PodObject) -> None:
        pod = found.pod
        # Each manifest with a generateName makes a pod of its own.
        key = pod.full_name if found.is_named else position
        if pod.unreadable and not pod.finished:
            self.warnings.append(f"{item.place}: {pod.constraints.invalid}")
        self._keep(self._sources, key, _Given(pod, found.owners, found.priority_class), item)
        self._positions[key] = position

    def _skip_unowned(self) -> None:
        """Kueue's Workload only repeats the templates of its owner, which should be given too."""
        for item in self._queued:
            with suppress(InputError):  # its group has the fault
                owners = item.read(Object).metadata.owners
                keys = (f"{at}/{name}" if k == "Pod" else (k, at, name) for k, at, name in owners)
                if not any(key in self._sources for key in keys) and has_pod_template(item):
                    self._skipped.add(item)

    def _keep(self, known: dict[object, T], key: object, value: T, item: Item) -> None:
        if key in known and known[key] != value:
            self.warnings.append(f"{item.place}: it replaces an earlier object of that name")
        known[key] = value

    def cluster(self) -> tuple[Cluster, list[Origin], list[DraObject]]:
        self._skip_unowned()
        self.warnings += self._skipped.warnings()
        for namespace in set(self._silent.values()):
            what = f"nodes whose agent holds no Lease in namespace {namespace} are unknown"
            self._warn(what, sorted(n for n, at in self._silent.items() if at == namespace))
        totals = {report.node_name: NO_RESOURCES for report in self._reports.values()}
        zoned = (report for report in self._reports.values() if report.has_zones)
        totals |= {report.node_name: report.state.setup.allocatable for report in zoned}
        nodes = {node.name: node for node in self._nodes.values()}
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
        traced = list(self._pods(nodes.values()))
        named = list(_uniquely_named(traced))
        others = self._others.values()
        pods = tuple(with_peers(with_volumes(named, others), namespace_labels(others)))
        self.warnings += neighbour_warnings(pods)
        orphans = [p for p in pods if p.node_name and p.node_name not in nodes and not p.finished]
        if orphans:
            self.warnings.append(
                "pods bound to nodes that are not given are ignored:"
                f" {first_few([pod.full_name for pod in orphans])}; to see if they would run"
                " elsewhere, give their nodes too and run `numawise can-drain`"
            )
        reporting = nodes.keys() - self._silent.keys()
        silent = (IgnoredReport(name, SILENT_AGENT) for name in self._silent)
        dra = list(self._dra_objects())
        cluster = Cluster(
            tuple(_completed(node, totals.get(name)) for name, node in nodes.items()),
            pods,
            tuple(report for report in self._reports.values() if report.node_name in reporting),
            tuple(self.warnings),
            (*(self._implied | self._others).values(), *dra, *self.ignored, *silent),
        )
        cluster = completed(cluster, self._forbidden_dra, is_live=self._is_live)
        return cluster, [origin for _, origin in traced], dra

    def _warn(self, what: str, names: list[str]) -> None:
        if names:
            self.warnings.append(f"{what}: {first_few(names)}")

    def _pods(self, nodes: Collection[Node]) -> Iterator[tuple[Pod, Origin]]:
        sources = self._sources.values()
        given = ((one.pod, one.owners) for one in sources if isinstance(one, _Given))
        replicas = Replicas(given, [one for one in sources if isinstance(one, Workload)], nodes)
        for key, source in self._sources.items():
            if isinstance(source, _Given):
                yield self._prioritized(source.pod, source.priority_class), self._positions[key]
            elif not replicas.is_covered(source):
                self.warnings += (f"{self._places[key]}: {one}" for one in source.warnings)
                missing = list(replicas.missing(source))
                if source.match is Match.NODE:
                    with located(place := self._places[key]):
                        self._count(len(missing))
                    if nodes and not any(replicas.selected(source.parts[0].pod)):
                        self.warnings.append(f"{place}: it selects and tolerates no node")
                for pod, part in missing:
                    yield self._prioritized(pod, part.priority_class), part.template

    def _prioritized(self, pod: Pod, priority_class: str | None) -> Pod:
        if priority_class is None or priority_class not in self._priorities:
            return pod
        rest = tuple(name for name in pod.constraints.unevaluated if name != "priorityClassName")
        constraints = replace(pod.constraints, unevaluated=rest)
        return replace(pod, priority=self._priorities[priority_class], constraints=constraints)


def _key(group: Group) -> object:
    return group.marker, group.namespace, group.name


def _uniquely_named(traced: list[tuple[Pod, Origin]]) -> Iterator[Pod]:
    """Rename pods whose generated names collide, since allocations are keyed by name."""
    taken = {pod.full_name for pod, _ in traced}
    if len(taken) == len(traced):
        yield from (pod for pod, _ in traced)
        return
    given = {pod.full_name for pod, origin in traced if isinstance(origin, int)}
    seen: set[str] = set()
    numbers = count(2)
    for pod, origin in traced:
        gives_way = pod.full_name in given and not isinstance(origin, int)
        if (gives_way or pod.full_name in seen) and not pod.uid:
            suffix = next(n for n in numbers if f"{pod.full_name}-{n}" not in taken)
            pod = replace(pod, name=f"{pod.name}-{suffix}")
        seen.add(pod.full_name)
        yield pod


def _completed(node: Node, reported: Resources | None) -> Node:
    """Fill in a missing allocatable from the node's report, and a missing pod limit."""
    if PODS in node.allocatable:
        return node
    return replace(node, allocatable=_with_pod_limit(node.allocatable or reported or NO_RESOURCES))


@lru_cache(maxsize=1024)
def _with_pod_limit(allocatable: Resources) -> Resources:
    return allocatable | {PODS: KubeletConfig().max_pods}
