"""Loads a command's POD argument together with its cluster."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.output import note, warn
from numawise.formats.files.text import is_folder, source_name
from numawise.model.errors import InputError, quoted
from numawise.model.pod import Pod

if TYPE_CHECKING:
    from numawise.cluster.gangs import Gang, Key
    from numawise.formats.objects.items import Item
    from numawise.formats.objects.names import Finder, Found, Name
    from numawise.model.cluster import Cluster
    from numawise.planning.subject import Subject

POD_HELP = (
    "A manifest file, or a pod or workload in the cluster: [NAMESPACE/]NAME, deploy/NAME and so on."
)
_ABOUT_THE_CLUSTER = ("pods bound to nodes", "no ResourceSlice", "pods name DRA objects")
"""How the warnings begin of what a manifest lacks and the cluster has."""
_ASK_THE_NODE = "to ask about that node alone, select it with a nodeSelector instead"
_NAMESPACED = ("PodGroup", "Workload", "ResourceClaim", "ResourceClaimTemplate")
_CLUSTER_WIDE = ("DeviceClass", "ResourceSlice", "PriorityClass")


def load_with_pods(
    pod: str, source: ClusterSource, namespace: str | None, *, moving: bool = False
) -> tuple["Cluster", "Subject"]:
    """Load both. A manifest's rules are looked up among the cluster's pods.

    Its PriorityClass, claims and volumes are looked up in its own file and in the cluster.
    """
    from numawise.cluster.dra.lookups import looked_up, with_bound_needs

    cluster, subject = _together(*_load(pod, source, namespace, moving))
    pods, warnings = looked_up(cluster, subject.pods)
    warn(warnings)
    first = next((one for one in pods if one.key == subject.pod.key), subject.pod)
    return with_bound_needs(cluster), replace(subject, pod=first, pods=pods)


def _together(cluster: "Cluster", subject: "Subject") -> tuple["Cluster", "Subject"]:
    from numawise.cluster.newcomers import among

    members = (one for gang in subject.gangs for one in (*gang.bound, *gang.waiting))
    asked = {one.key: one for one in (*members, *subject.pods, subject.pod)}
    cluster, pods = among(cluster, list(asked.values()))
    found = dict(zip(asked, pods, strict=True))

    def again(some: tuple[Pod, ...]) -> tuple[Pod, ...]:
        return tuple(replace(one, constraints=found[one.key].constraints) for one in some)

    gangs = tuple(replace(g, bound=again(g.bound), waiting=again(g.waiting)) for g in subject.gangs)
    first = found[subject.pod.key]
    return cluster, replace(subject, pod=first, pods=again(subject.pods), gangs=gangs)


def _load(
    pod: str, source: ClusterSource, namespace: str | None, moving: bool
) -> tuple["Cluster", "Subject"]:
    from numawise.cluster.dra.lookups import with_objects
    from numawise.cluster.gangs import groups_by_key
    from numawise.formats.objects.names import Finder, Name
    from numawise.formats.objects.replicas import Replicas
    from numawise.planning.subject import subject_of

    if pod == "-" and "-" in (source.files or ()):
        raise InputError("standard input can hold the pod or the cluster, but not both")
    classes = []

    def objects() -> Iterator["Item"]:
        for item in source.objects("MOVING" if moving else "PLACING"):
            if item.kind == "PriorityClass":
                classes.append(item)
            yield item

    if _is_file(pod):
        manifest = _manifest(pod, namespace)
        if manifest.has_nodes and pod not in (source.files or ()):
            # Before the cluster is read, or swapped arguments are blamed on the other file.
            _own_objects(manifest, [], ())
            warn([f"{manifest.name}: its nodes count only if it is given as CLUSTER too"])
        finders = [Finder(manifest.workload)] if manifest.workload else []
        cluster = source.load(_with_missing(watching(finders, objects()), manifest.referred))
        own = _own_objects(manifest, classes, cluster.warnings)
        warn(_warnings(own, cluster.warnings))
        groups, pods = groups_by_key((*cluster.others, *own.others)), own.pods
        if (workload := manifest.workload) and workload.kind == "DaemonSet":
            daemon = replace(pods[0], name=workload.name)
            pods = tuple(Replicas((), (), cluster.nodes).daemons(daemon)) or pods
        elif workload and (node := next((p.node_name for p in pods if p.node_name), "")):
            warn([f"{manifest.name}: its template's nodeName, {node}, is ignored; {_ASK_THE_NODE}"])
        # A Pod's manifest may be that of one member, whose fellows are in the cluster.
        names = {one.full_name for one in pods}
        among = [one for one in cluster.pods if one.full_name not in names and len(names) == 1]
        subject = subject_of(pods[0], pods, among, groups)
        stored = (one for finder in finders for one in finder.pods_of_workload(cluster))
        beside = sum(
            bool(p.node_name) and not p.is_over and p.full_name not in names for p in stored
        )
        return with_objects(cluster, own.others), replace(subject, beside=beside)
    finder = Finder(Name.parse(pod, namespace))
    cluster = source.load(finder.watching(objects()))
    found = find(finder, cluster, source)
    first, groups = _standing_for(found, pod, classes), groups_by_key(cluster.others)
    return cluster, subject_of(first, found.pods, cluster.pods, groups)


def find(finder: "Finder", cluster: "Cluster", source: ClusterSource) -> "Found":
    """Return what the name stands for. A live workload is fetched only if it has no pods."""
    from numawise.formats.objects.kinds import KINDS, UNREAD_KINDS
    from numawise.formats.objects.notes import UnreadKind
    from numawise.formats.objects.workloads import WORKLOAD_KINDS

    name = finder.name
    if (found := finder.found(cluster)) is None and not source.files and name.name:
        from numawise.kube.live import named_objects

        kinds = [KINDS[kind] for kind in sorted(WORKLOAD_KINDS) if name.kind in ("", kind)]
        for item in named_objects(
            source.kubeconfig, source.context, kinds, name.namespace, name.name
        ):
            if item.kind == UNREAD_KINDS.kind:
                warn([item.read(UnreadKind).warning])
            else:
                finder.note(item)
        found = finder.found(cluster)
    if found is None:
        what = f"a {name.kind}" if name.kind else "a pod or workload"
        where = f"the namespace {name.namespace}" if name.namespace else "the cluster"
        raise InputError(f"{quoted(name.text)} is neither a file nor {what} in {where}")
    return found


def _standing_for(found: "Found", name: str, classes: list["Item"]) -> Pod:
    """A workload stands for its pod that waits, else its last that was refused, else a new one."""
    from numawise.cluster.dra.lookups import anew
    from numawise.cluster.gangs import roles_of
    from numawise.cluster.newcomers import with_own_volumes
    from numawise.formats.objects.cluster import parse_cluster
    from numawise.formats.objects.workloads import template_of
    from numawise.planning.ranking import waiting

    if not found.is_workload:
        return found.pods[0]
    newest = sorted(found.pods, key=lambda pod: pod.created)[::-1]
    if troubled := waiting(found.pods) or [pod for pod in newest if pod.was_refused]:
        return troubled[0]
    note(f"None of the pods of {name} waits or was refused, so this is for one more.")
    if found.workload:
        like = parse_cluster([*classes, template_of(found.workload)]).pods[0]
    else:
        # As with a template, a worker stands for the job, though its launcher may be newer.
        roles = roles_of(newest)
        like = max(newest, key=lambda pod: roles[pod.gang.role if pod.gang else ""])
    own = name.rpartition("/")[2]
    fresh = Pod(name=own, namespace=like.namespace, shape=like.shape, labels=like.labels)
    like = with_own_volumes(anew(like))
    return replace(
        fresh,
        constraints=like.constraints,
        priority=like.priority,
        claims=like.claims,
        peer_rules=like.peer_rules,
        volume_claims=like.volume_claims,
        ephemeral_volumes=like.ephemeral_volumes,
        controller=like.controller,
        networks=like.networks,
        declines_slots=like.declines_slots,
    )


def _in_namespace(namespace: str | None, file: str, own: "Item") -> "Item":
    """Apply --namespace. As in kubectl, a different one in the manifest is an error."""
    if not namespace:
        return own
    if (given := own.text("metadata", "namespace")) and given != namespace:
        raise InputError(f"{file} is in the namespace {given}, but --namespace is {namespace}")
    if not isinstance(metadata := own.get("metadata"), dict):
        return own  # its reader says what is wrong
    return replace(own, content={**own.document, "metadata": metadata | {"namespace": namespace}})


def _is_file(pod: str) -> bool:
    try:
        return pod == "-" or (Path(pod).exists() and not Path(pod).is_dir())
    except OSError:
        return False


class _Manifest(Struct, frozen=True):
    name: str
    items: list["Item"]
    """Pods, workloads, groups, classes and DRA objects, and what is skipped with a warning."""
    referred: list["Item"]
    """What the pods' rules refer to, which is looked up in the cluster."""
    count: int
    """How many of the items have pods."""
    has_nodes: bool
    workload: "Name | None"
    """The name of its workload, if that has all its pods."""


def _manifest(file: str, namespace: str | None) -> _Manifest:
    from numawise.formats.objects import kinds
    from numawise.formats.objects.controllers.blueprint import Object
    from numawise.formats.objects.items import read_objects
    from numawise.formats.objects.names import Name
    from numawise.formats.objects.workloads import pods_in, workload_kind
    from numawise.model.cluster import ReportKind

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


def _with_missing(stored: Iterator["Item"], given: list["Item"]) -> Iterator["Item"]:
    """Add the given objects that the cluster lacks. Only a stored claim names its volume."""

    def identity(item: "Item") -> tuple[str, ...]:
        namespace = item.text("metadata", "namespace") or "default"
        return item.kind, namespace, item.text("metadata", "name")

    kinds, known = {item.kind for item in given}, set()
    for item in stored:
        yield item
        if item.kind in kinds:
            known.add(identity(item))
    yield from (item for item in given if identity(item) not in known)


def _own_objects(manifest: _Manifest, classes: list["Item"], said: Collection[str]) -> "Cluster":
    """Read the manifest, which must hold one pod, workload or gang."""
    from numawise.cluster.gangs import gang_key
    from numawise.formats.objects.cluster import parse_cluster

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


def _warnings(own: "Cluster", said: Collection[str]) -> list[str]:
    return [w for w in own.warnings if not w.startswith(_ABOUT_THE_CLUSTER) and w not in said]


def split_names(
    arguments: list[str] | None, namespace: str | None
) -> tuple[list["Finder"], list[str] | None]:
    """Take what is no file but reads as KIND/NAME out of a command's CLUSTER arguments."""
    from numawise.formats.objects.names import Finder, Name

    names = [one for one in arguments or () if not _is_path(one) and Name.parse(one, None).kind]
    files = [one for one in arguments or () if one not in names]
    return [Finder(Name.parse(name, namespace)) for name in names], files or None


def watching(finders: list["Finder"], items: Iterator["Item"]) -> Iterator["Item"]:
    for finder in finders:
        items = finder.watching(items)
    return items


def named_pods(
    finders: list["Finder"],
    cluster: "Cluster",
    source: ClusterSource,
    gangs: Mapping["Key", "Gang"],
) -> list[Pod]:
    """Return the pods that the names stand for and their gangs, in the cluster's order."""
    from numawise.cluster.gangs import gang_key
    from numawise.planning.ranking import waiting

    names = set()
    for finder in finders:
        if not (pods := waiting(find(finder, cluster, source).pods)):
            warn([f"no pod of {finder.name.text} waits for a node"])
        own = (gangs[key] for key in set(map(gang_key, pods)) if key and key in gangs)
        pods += [pod for gang in own if not gang.is_open for pod in gang.waiting]
        names |= {pod.full_name for pod in pods}
    return [pod for pod in cluster.pods if pod.full_name in names]


def _is_path(argument: str) -> bool:
    return _is_file(argument) or is_folder(argument)
