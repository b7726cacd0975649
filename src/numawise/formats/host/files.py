"""A node's files, read from its root or from a copy in a folder or tar archive."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar, cast

from msgspec.structs import replace

from numawise.formats.files.copies import open_archive, unwrapped
from numawise.formats.files.filetree import FileTree, FolderTree
from numawise.formats.files.text import MAX_NODE_FILE_BYTES, Source, is_folder
from numawise.formats.files.wire import decode_json
from numawise.formats.host import allocations, kernel
from numawise.formats.kubelet.checkpoints import CHECKPOINT_FILES, DEVICE_FILE, salvage_checkpoints
from numawise.formats.kubelet.folders import USUAL_DEVICE_FILE, kubelet_dir
from numawise.formats.kubelet.podresources import ListReply, captured_reply, listed_pods
from numawise.formats.kubelet.state import more_pod_files
from numawise.formats.machines.sysfs import read_sysfs
from numawise.formats.objects.items import Item, objects_in
from numawise.formats.objects.kinds import CLAIMS, NODES, PODS, SLICES, decode
from numawise.formats.objects.pods import decode_pod
from numawise.formats.reports.fields import NamedObject
from numawise.model.cluster import Report, ReportKind
from numawise.model.dra import Claim, Slice
from numawise.model.errors import InputError
from numawise.model.host import ContainerCgroup, Host
from numawise.model.pod import Pod
from numawise.model.records import UnreadableFile

T = TypeVar("T")

AGENT_CHECKPOINT = f"var/lib/numawise/{allocations.FILE}"
_OBJECT_FILES = [
    f"{name}.{form}" for name in ("node", "pods", "report") for form in ("json", "yaml")
]


def open_host(source: Source) -> FileTree | None:
    """Open a tar archive or a folder that contains `sys`. Return None for anything else."""
    if not is_folder(source):
        return open_archive(source)
    tree = unwrapped(FolderTree(Path(source), MAX_NODE_FILE_BYTES))
    return tree if "sys" in tree.names("") else None


def _kubelet_file(tree: FileTree, name: str) -> str | None:
    """Read a file from the kubelet's directory, or else from the top of the copy."""
    folder, short = kubelet_dir(tree), name.rpartition("/")[2]
    paths = (f"{folder}/{name}", f"{folder}/{short}", short)
    return next((text for text in map(tree.read, paths) if text is not None), None)


def read_host(tree: FileTree, kubelet: FileTree | None = None) -> Host:
    """Read all of a node's data. An unreadable source is recorded as damage and skipped."""
    damage: list[UnreadableFile] = []

    def attempt(source: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except InputError as error:
            damage.append(UnreadableFile(source, str(error)))
            return None

    def kubelets(name: str) -> str | None:
        if name == DEVICE_FILE and (text := tree.read(USUAL_DEVICE_FILE)) is not None:
            return text
        return kubelet.read(name) if kubelet else _kubelet_file(tree, name)

    def saved(name: str) -> bytes | None:
        text = attempt(name, lambda: kubelets(name))
        return None if text is None else text.encode()

    machine = read_sysfs(tree)
    files = {name: data for name in CHECKPOINT_FILES if (data := saved(name)) is not None}
    checkpoints, corrupt = salvage_checkpoints(files)
    own = attempt(allocations.FILE, lambda: tree.read(AGENT_CHECKPOINT))
    managed = listed = None
    if own is not None:
        managed = attempt(allocations.FILE, lambda: allocations.decode_allocations(own.encode()))
    if (reply := saved("podresources-list.json")) is not None:
        listed = attempt("podresources", lambda: listed_pods(decode_json(reply, ListReply)))
    elif (raw := saved("podresources-list.base64")) is not None:
        listed = attempt(
            "podresources", lambda: listed_pods(captured_reply(raw.decode(), ListReply))
        )
    found = attempt("cgroups", lambda: kernel.read_cgroups(tree))
    recorded = {pod.key for pod in (*checkpoints.pods, *(managed.state.pods if managed else ()))}
    logs, cgroups, names = kernel.read_log_names(tree), [], dict[str, str]()
    spread = machine.numa_of(machine.cpus)
    for path, one in (found or {}).items():
        # Reading numa_maps walks a process's page tables, so pools are left alone.
        matters = one.uid in recorded or machine.numa_of(one.cpus) != spread
        memory = kernel.read_memory(tree, path) if matters else None
        pod, name = logs.get(one.id, ("", ""))
        names |= {one.uid: pod} if pod else {}
        cgroups.append(replace(one, name=name, memory=memory))
    return Host(
        name=managed.node_name if managed else "",
        machine=machine,
        checkpoints=checkpoints,
        managed=managed,
        listed=listed,
        cgroups=None if found is None else tuple(cgroups),
        names=names,
        interrupts=attempt("interrupts", lambda: kernel.read_interrupts(tree)),
        isolation=attempt("isolation", lambda: kernel.read_isolation(tree, max(machine.cpus))),
        damage=(*corrupt, *damage),
    )


def saved_objects(tree: FileTree) -> Iterator[Item]:
    """Yield the Node, Pods and reports that were saved with a copy of the node's files."""
    for name in (*_OBJECT_FILES, *more_pod_files(tree.names(kubelet_dir(tree)))):
        if text := _kubelet_file(tree, name):
            yield from objects_in(name, text.encode())


def with_objects(host: Host, items: Iterable[Item], name: str | None = None) -> Host:
    """Add this node's Pods, reports and claims. Without a name, infer it from the objects."""
    pods: dict[str, Pod] = {}
    container_names, nodes, reports = dict[str, str](), set(), []
    dra: list[Slice | Claim] = []
    for item in items:
        with item.located():
            if item.kind in ("", PODS.kind):
                found = decode_pod(replace(item, live=True))
                pods[found.kubelet_uid] = found.pod
                container_names |= found.container_names
            elif item.kind in (NODES.kind, *ReportKind):
                nodes.add(owner := item.read(NamedObject).metadata.name)
                reports += [(owner, item)] if item.kind != NODES.kind else []
            elif item.kind in (SLICES.kind, CLAIMS.kind):
                dra.append(cast(Slice | Claim, decode(item)))
    uids = {held.key for held in host.checkpoints.pods} | {one.uid for one in host.cgroups or ()}
    name = (
        name
        or host.name
        or _node_name([{p.node_name for u, p in pods.items() if u in uids}, nodes])
    )
    own = {uid: pod for uid, pod in pods.items() if pod.node_name == name}
    host = replace(
        host, name=name, dra=tuple(dra), pods=own or None, cgroups=_named(host, container_names)
    )
    for item in (item for owner, item in reports if owner == name):
        try:
            host = replace(host, reports=(*host.reports, cast(Report, decode(item))))
        except InputError as error:
            host = replace(host, damage=(*host.damage, UnreadableFile(item.kind, str(error))))
    return host


def _named(host: Host, names: Mapping[str, str]) -> tuple[ContainerCgroup, ...] | None:
    if host.cgroups is None:
        return None
    return tuple(replace(one, name=one.name or names.get(one.id, "")) for one in host.cgroups)


def _node_name(candidates: list[set[str]]) -> str:
    names = next(filter(None, (names - {""} for names in candidates)), {""})
    if len(names) > 1:
        raise InputError(f"the objects are of {len(names)} nodes: give --node-name")
    return names.pop()
