"""The file that `collect` writes: a node's copied files, with its objects and settings added."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.kubelet.saved_state import saved_report
from numawise.cluster.dra.inventory import DraObject
from numawise.formats.files.archive import MAX_FILE_BYTES, decompressed, is_tar, tar_members
from numawise.formats.host.files import open_host
from numawise.formats.kubelet.config import parse_kubelet_config, read_settings
from numawise.formats.kubelet.contents import CONFIGZ_KEY
from numawise.formats.kubelet.folders import USUAL_DIR, VERSION_FILE
from numawise.formats.kubelet.sources import SERVED
from numawise.formats.kubelet.state import (
    DRA_OBJECTS_FILE,
    RULES_FILE,
    VERSION,
    archived_objects,
    read_kubelet_state,
)
from numawise.formats.machines.sysfs import read_sysfs
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import (
    NAMESPACES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    UNREAD_KINDS,
    VOLUME_CLAIMS,
    VOLUMES,
    decode,
)
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.node_topology import node_topology
from numawise.formats.snapshot import objects as rules
from numawise.formats.snapshot.contents import pruned
from numawise.formats.snapshot.dra import dra_documents
from numawise.formats.snapshot.envelope import LIVE
from numawise.formats.snapshot.rules import Rule, apply, kept, unchanged
from numawise.model.cluster import Report
from numawise.model.dra import Claim, ClaimTemplate, Slice
from numawise.model.errors import InputError, located
from numawise.model.kubelet import KubeletConfig
from numawise.model.machine import Device

Json = Mapping[str, Any]
_SECRET_SETTINGS = ("staticPodURL", "staticPodURLHeader")


class Collected(Struct, frozen=True):
    report: Report
    warnings: tuple[str, ...]


def collected_file(
    copy: bytes,
    node: Json | None,
    pods: Iterable[Json] | None,
    settings: Json | None,
    dra: Sequence[Json] = (),
    referred: Sequence[Json] = (),
) -> bytes:
    """Add to what copy-node.sh wrote. Objects keep no more than in a snapshot, so no secret."""
    with decompressed(copy) as stream:
        if not is_tar(stream):
            raise InputError("the copy is no archive")
        files = {path.removeprefix("./"): data for path, data in tar_members(stream)}
    added: dict[str, object] = {VERSION_FILE: {"version": VERSION}}
    if node is not None:
        added["node.json"] = {"kind": NODES.kind} | apply(rules.NODES, node, unchanged)
    if dra:
        added[DRA_OBJECTS_FILE] = {"kind": "List", "items": dra}
    if referred:
        added[RULES_FILE] = {"kind": "List", "items": referred}
    if settings is not None:
        added["configz.json"] = _without_secrets(settings)
    for number, items in enumerate(_in_parts(map(_pod, pods)) if pods is not None else ()):
        added[f"pods-{number}.json" if number else "pods.json"] = {"kind": "List", "items": items}
    files |= {f"{USUAL_DIR}/{name}": msgspec.json.encode(value) for name, value in added.items()}
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for path, data in sorted(files.items()):
            if isinstance(data, bytes):
                entry = tarfile.TarInfo(path)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def dra_of_node(items: Sequence[Item], pods: Iterable[Json]) -> list[dict[str, Any]]:
    """Keep the slices, classes and rules, and the claims and templates that concern the node."""
    objects = [one for one in map(decode, items) if isinstance(one, DraObject)]
    pools = {(one.driver, one.pool) for one in objects if isinstance(one, Slice)}
    unread = [dict(one.document) for one in items if one.kind == UNREAD_KINDS.kind]
    if not pools:
        return unread
    named = {
        (pod.namespace, name)
        for pod in (parse_pod(one, live=True) for one in pods)
        for own in pod.claims
        for name in (own.claim, own.template)
    }

    def matters(one: DraObject) -> bool:
        held = one.allocation.devices if isinstance(one, Claim) and one.allocation else ()
        return (
            not isinstance(one, Claim | ClaimTemplate)
            or (one.namespace, one.name) in named
            or any((device.driver, device.pool) in pools for _, device in held)
        )

    return [*dra_documents(filter(matters, objects)), *unread]


def referred_of_node(items: Sequence[Item], pods: Iterable[Json]) -> list[dict[str, Any]]:
    """Keep the namespaces of the node's pods, and the claims that they name with their volumes."""
    own = [parse_pod(one, live=True) for one in pods]
    wanted = {(NAMESPACES.kind, "", pod.namespace) for pod in own}
    wanted |= {(VOLUME_CLAIMS.kind, p.namespace, name) for p in own for name in p.volume_claims}

    def is_wanted(one: Item) -> bool:
        key = one.kind, one.text("metadata", "namespace"), one.text("metadata", "name")
        return one.kind == UNREAD_KINDS.kind or key in wanted

    wanted |= {
        (VOLUMES.kind, "", one.text("spec", "volumeName")) for one in items if is_wanted(one)
    }
    return [pruned({**one.document, LIVE: True}) for one in items if is_wanted(one)]


def _without_secrets(settings: Json) -> Json:
    if isinstance(served := settings.get(CONFIGZ_KEY), dict):
        return {CONFIGZ_KEY: _without_secrets(served)}
    return {k: v for k, v in settings.items() if k not in (*_SECRET_SETTINGS, SERVED)}


def _pod(pod: Json) -> Json:
    """Keep also what ties the pod to its cgroups, and the kubelet's words if it failed it."""
    statuses: Rule = [rules.CONTAINER_STATUS | kept("containerID")]
    status = rules.POD_STATUS | kept("message")
    status |= {"containerStatuses": statuses, "initContainerStatuses": statuses}
    found: Json = apply({**rules.PODS, "status": rules.pod_status(status)}, pod, unchanged)
    return {"kind": PODS.kind, **found}


def _in_parts(pods: Iterable[Json]) -> Iterator[list[Json]]:
    part: list[Json] = []
    room = MAX_FILE_BYTES // 2
    for pod in pods:
        if (room := room - len(msgspec.json.encode(pod))) < 0 and part:
            yield part
            part, room = [], MAX_FILE_BYTES // 2
        part.append(pod)
    yield part


def read_collected(
    source: str, config: KubeletConfig | None = None, devices: tuple[Device, ...] | None = None
) -> Collected:
    """Return the node as our agent would report it. The arguments replace what the file says."""
    saved, tree = read_kubelet_state(source), open_host(source)
    if tree is None:
        raise InputError(f"{source}: it lacks the folder sys, which describes the machine")
    if config is None:
        if not saved.config_file:
            raise InputError(f"{source}: it lacks the kubelet's settings: give --kubelet-config")
        settings = read_settings([saved.config_file])
        with located(settings.name):
            config = parse_kubelet_config(settings.values)
    if saved.node:
        config = replace(config, version=saved.node.kubelet_version)
    with located(source):
        report, warnings = saved_report(saved, read_sysfs(tree), config, devices)
        name = report.node_name or (tree.read("proc/sys/kernel/hostname") or "node").lower()
    return Collected(replace(report, node_name=name), tuple(f"{source}: {w}" for w in warnings))


def collected_objects(source: str, found: Collected) -> Iterator[Item]:
    """Yield the file as the Node, Pods and NodeTopology of a cluster of one node."""
    yield from archived_objects(source)
    yield Item(NODE_TOPOLOGIES.kind, node_topology(found.report), file=source)
