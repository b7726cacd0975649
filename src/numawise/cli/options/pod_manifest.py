"""A POD argument that is a manifest file."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.output import warn
from numawise.cluster.dra.lookups import with_objects
from numawise.cluster.gangs import gang_key, groups_by_key
from numawise.formats.files.text import source_name
from numawise.formats.objects import kinds
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.controllers.blueprint import Object
from numawise.formats.objects.items import Item, read_objects
from numawise.formats.objects.names import Finder, Name
from numawise.formats.objects.replicas import Replicas
from numawise.formats.objects.workloads import pods_in, workload_kind
from numawise.model.cluster import Cluster, ReportKind
from numawise.model.errors import InputError, counted
from numawise.model.pod import Pod
from numawise.planning.subject import Subject, subject_of

_ABOUT_THE_CLUSTER = ("pods bound to nodes", "no ResourceSlice", "pods name DRA objects")
"""How the warnings begin of what a manifest lacks and the cluster has."""
_ASK_THE_NODE = "to ask about that node alone, select it with a nodeSelector instead"
_ONLY_MISSING = "to ask only about those that it lacks, give KIND/NAME as POD"
_NAMESPACED = ("PodGroup", "Workload", "ResourceClaim", "ResourceClaimTemplate")
_CLUSTER_WIDE = ("DeviceClass", "ResourceSlice", "PriorityClass")


class _Manifest(Struct, frozen=True):
    name: str
    items: list[Item]
    """Pods, workloads, groups, classes and DRA objects, and what is skipped with a warning."""
    referred: list[Item]
    """What the pods' rules refer to, which is looked up in the cluster."""
    count: int
    """How many of the items have pods."""
    has_nodes: bool
    workload: Name | None
    """The name of its workload, if that has all its pods."""


def load_manifest(
    file: str,
    namespace: str | None,
    source: ClusterSource,
    stored: Iterator[Item],
    classes: list[Item],
    *,
    more: bool,
) -> tuple[Cluster, Subject]:
    """`classes` has the cluster's PriorityClasses once `stored` has been read."""
    manifest = _manifest(file, namespace)
    if manifest.has_nodes and file not in (source.files or ()):
        # Before the cluster is read, or swapped arguments are blamed on the other file.
        _own_objects(manifest, [], ())
        warn([f"{manifest.name}: its nodes count only if it is given as CLUSTER too"])
    finder = Finder(manifest.workload) if manifest.workload else None
    stored = finder.watching(stored) if finder else stored
    cluster = source.load(_with_missing(stored, manifest.referred))
    own = _own_objects(manifest, classes, cluster.warnings)
    warn(_warnings(own, cluster.warnings))
    pods = _pods_to_place(manifest, own.pods, cluster)
    # A Pod's manifest may be that of one member, whose fellows are in the cluster.
    names = {one.full_name for one in pods}
    among = [one for one in cluster.pods if one.full_name not in names and len(names) == 1]
    subject = subject_of(pods[0], pods, among, groups_by_key((*cluster.others, *own.others)))
    if finder and not more:
        _warn_if_running(
            one for one in finder.pods_of_workload(cluster) if one.full_name not in names
        )
    return with_objects(cluster, own.others), subject


def _warn_if_running(others: Iterable[Pod]) -> None:
    """The workload's pods of other names keep their room."""
    if count := sum(bool(pod.node_name) and not pod.is_over for pod in others):
        running = f"this workload already runs {counted(count, 'pod')}"
        warn([f"{running}, and all of the manifest's are counted on top; {_ONLY_MISSING}"])


def _pods_to_place(manifest: _Manifest, pods: tuple[Pod, ...], cluster: Cluster) -> tuple[Pod, ...]:
    """A DaemonSet has a pod for each of the cluster's nodes."""
    if (workload := manifest.workload) and workload.kind == "DaemonSet":
        daemons = Replicas((), (), cluster.nodes).daemons(replace(pods[0], name=workload.name))
        return tuple(replace(one, node_name="") for one in daemons) or pods
    if workload and (node := next((pod.node_name for pod in pods if pod.node_name), "")):
        warn([f"{manifest.name}: its template's nodeName, {node}, is ignored; {_ASK_THE_NODE}"])
    return pods


def _manifest(file: str, namespace: str | None) -> _Manifest:
    items, referred, count, has_nodes = [], [], 0, False
    workload = None
    for item in read_objects([file]):
        with item.located():
            count += (has_pods := bool(pods_in(item)))
            kind = kinds.kind_of(item)
        if has_pods or item.kind in _NAMESPACED:
            items.append(_in_namespace(namespace, file, item))
            if has_pods and workload_kind(item):
                what, space, name = items[-1].read(Object).identity(workload_kind(item))
                workload = Name(name, name, space, what)
        elif kind is None or item.kind in _CLUSTER_WIDE or workload_kind(item):
            items.append(item)
        elif kind is kinds.VOLUME_CLAIMS and not item.text("metadata", "namespace"):
            referred.append(_in_namespace(namespace, file, item))
        elif kind in (*kinds.RULE_KINDS, kinds.TAINT_RULES):
            referred.append(item)
        else:
            has_nodes |= kind is kinds.NODES or item.kind in list(ReportKind)
    workload = workload if count == 1 else None
    return _Manifest(source_name(file), items, referred, count, has_nodes, workload)


def _in_namespace(namespace: str | None, file: str, own: Item) -> Item:
    """Apply --namespace. As in kubectl, a different one in the manifest is an error."""
    if not namespace:
        return own
    if (given := own.text("metadata", "namespace")) and given != namespace:
        raise InputError(f"{file} is in the namespace {given}, but --namespace is {namespace}")
    if not isinstance(metadata := own.get("metadata"), dict):
        return own  # its reader says what is wrong
    return replace(own, content={**own.document, "metadata": metadata | {"namespace": namespace}})


def _with_missing(stored: Iterator[Item], given: list[Item]) -> Iterator[Item]:
    """Add the given objects that the cluster lacks. Only a stored claim names its volume."""

    def identity(item: Item) -> tuple[str, ...]:
        namespace = item.text("metadata", "namespace") or "default"
        return item.kind, namespace, item.text("metadata", "name")

    wanted, known = {item.kind for item in given}, set()
    for item in stored:
        yield item
        if item.kind in wanted:
            known.add(identity(item))
    yield from (item for item in given if identity(item) not in known)


def _own_objects(manifest: _Manifest, classes: list[Item], said: Collection[str]) -> Cluster:
    """Read the manifest, which must hold one pod, workload or gang."""
    # A stored PriorityClass keeps its value, so it comes last.
    own, count = parse_cluster([*manifest.items, *classes]), manifest.count
    keys = {gang_key(one) for one in own.pods}
    if own.pods and (count == 1 or (len(keys) == 1 and None not in keys)):
        return own
    advice = ": give the file as part of CLUSTER, and one pod's name as POD" * (count > 1)
    if manifest.has_nodes:
        advice = ": it has nodes, so give it as CLUSTER, after a manifest or a pod's name as POD"
    else:
        warn(_warnings(own, said))
    raise InputError(
        f"{manifest.name}: expected one Pod or workload with replicas, found {count}{advice}"
    )


def _warnings(own: Cluster, said: Collection[str]) -> list[str]:
    return [w for w in own.warnings if not w.startswith(_ABOUT_THE_CLUSTER) and w not in said]
