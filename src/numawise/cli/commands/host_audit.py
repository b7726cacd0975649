"""`numawise audit --host`: compare one node's checkpoints, reports and cgroups."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from numawise.audit.host.host_data import HostAudit
from numawise.audit.host.locality import Locality
from numawise.audit.host.rules import RULE_NAMES, host_findings, missing_sources
from numawise.audit.silence import Silences
from numawise.cli.views.findings import report_findings
from numawise.cli.views.output import Format, note, print_table, warn
from numawise.formats.files.filetree import FileTree, FolderTree
from numawise.formats.files.text import source_name
from numawise.formats.host.files import (
    open_host,
    read_host,
    saved_objects,
    with_objects,
)
from numawise.formats.kubelet.folders import SOCKET, kubelet_dir
from numawise.formats.objects.audit import DRA_KINDS
from numawise.formats.objects.items import read_objects
from numawise.formats.objects.kinds import UNREAD_KINDS, Purpose
from numawise.formats.objects.notes import UnreadKind
from numawise.model.errors import InputError, located
from numawise.model.finding import Severity
from numawise.model.host import Host
from numawise.model.records import UnreadableFile

_HEADERS = ("POD", "CONTAINER", "CPUS", "NUMA", "MEMORY THERE", "DEVICES THERE", "LOCAL")
_VERDICTS = {True: "yes", False: "no", None: "unknown"}


class HostSources(Struct, frozen=True):
    paths: Sequence[str]
    """A node's root, and files of objects."""
    node_name: str | None = None
    kubelet_dir: Path | None = None
    live: bool = False
    kubeconfig: str | None = None
    context: str | None = None


def audit_host(
    sources: HostSources, silence: Sequence[str], output: Format, fail_on: Severity
) -> None:
    with located("--silence"):
        silences = Silences.parse(silence, RULE_NAMES)
    audit = HostAudit(_read(sources))
    found, missing = host_findings(audit), list(missing_sources(audit))
    findings = [one for one in found if not silences.cover(one.rule, one.node)]
    if silenced := len(found) - len(findings):
        note(f"silenced findings: {silenced}")
    if output is Format.TABLE:
        _draw(audit.localities, missing)
    else:
        warn(f"missing, so not compared: {one}" for one in missing)
    more = {"pods": _pods_json(audit.localities), "missing": missing, "silenced": silenced}
    report_findings(findings, output, fail_on, more)


def _find_root(paths: Sequence[str]) -> tuple[str, FileTree]:
    for path in paths:
        if tree := open_host(path):
            return path, tree
    raise InputError(
        f"{', '.join(map(source_name, paths))}: no node's root, which is a folder with sys in it"
        " or a tar archive; give / for this machine"
    )


def _read(sources: HostSources) -> Host:
    root, tree = _find_root(sources.paths or ["/"])
    folder = sources.kubelet_dir
    with located(source_name(root)):
        host = read_host(tree, FolderTree(folder) if folder else None)
        objects = list(saved_objects(tree))
    host = _with_podresources(host, folder or Path(root, kubelet_dir(tree)))
    objects += read_objects(path for path in sources.paths if path != root)
    name = sources.node_name or host.name
    if sources.live:
        from numawise.kube.live import live_objects

        hostname = (tree.read("proc/sys/kernel/hostname") or "").lower()
        name = name or (os.environ.get("NODE_NAME") if root == "/" else "") or hostname
        objects = list(
            live_objects(sources.kubeconfig, sources.context, purpose=Purpose.AUDIT, node=name)
        )
        unread = (one.read(UnreadKind) for one in objects if one.kind == UNREAD_KINDS.kind)
        # A claim that a pod uses is named among the missing sources.
        warn(one.warning for one in unread if one.metadata.name not in DRA_KINDS)
    host = with_objects(host, objects, name)
    has_record = host.checkpoints.cpu_policy or host.checkpoints.pods or host.managed
    if host.cgroups is None and not has_record and not host.damage:
        raise InputError(
            f"{source_name(root)}: it has no kubelet checkpoint and no kubepods cgroup,"
            " so there is nothing to audit"
        )
    return host


def _with_podresources(host: Host, folder: Path) -> Host:
    """Add the podresources list if the kubelet's socket exists, which it does not in a copy."""
    if not os.path.exists(folder / SOCKET):  # noqa: PTH110 - never raises
        return host
    from numawise.host.grpc import RpcError
    from numawise.host.kubelet import Kubelet

    async def ask() -> Host:
        try:
            with closing(Kubelet(folder)) as kubelet:
                return replace(host, listed=await kubelet.listed())
        except RpcError as error:
            return replace(host, damage=(*host.damage, UnreadableFile("podresources", str(error))))

    return asyncio.run(ask())


def _pods_json(places: Sequence[Locality]) -> list[dict[str, object]]:
    by_pod = defaultdict(list)
    for place in places:
        by_pod[place.container.uid].append(place)
    pods: list[dict[str, object]] = []
    for own in by_pod.values():
        namespace, _, name = own[0].container.pod.partition("/")
        verdicts = {place.is_local for place in own}
        local = next(verdict for verdict in (False, None, True) if verdict in verdicts)
        containers = {place.container.name: _container_json(place) for place in own}
        pods.append(
            {"name": name, "namespace": namespace, "local": local, "containers": containers}
        )
    return pods


def _container_json(place: Locality) -> dict[str, object]:
    one = place.container
    return {
        "local": place.is_local,
        "cpus": str(one.cpus) or None,
        "numa": str(place.numa) or None,
        "localMemoryShare": None if place.share is None else round(place.share, 3),
        "devices": {f"{d.resource}/{d.id}": str(d.numa) or None for d in one.record.devices},
    }


def _draw(places: Sequence[Locality], missing: Sequence[str]) -> None:
    if places:
        print_table(_HEADERS, map(_row, places))
    else:
        print("No container is pinned or holds a device.")
    if missing:
        print()
        print_table(["MISSING, SO NOT COMPARED"], ([one] for one in missing))
    print()


def _row(place: Locality) -> tuple[str, ...]:
    one = place.container
    placed = [device for device in one.record.devices if device.numa and place.numa]
    return (
        one.pod,
        one.name,
        str(one.cpus) or "unknown",
        str(place.numa) or "unknown",
        "unknown" if place.share is None else f"{place.share:.0%}",
        f"{len(placed) - len(place.remote_devices)} of {len(placed)}" if placed else "-",
        _VERDICTS[place.is_local],
    )
