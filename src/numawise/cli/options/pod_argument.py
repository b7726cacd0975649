"""Loads a command's POD argument together with its cluster."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from numawise.cli.options.cluster import ClusterSource
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.formats.objects.items import Item
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod

POD_HELP = "[NAMESPACE/]NAME of a pod in the cluster, or a manifest file."


def load_with_pod(
    pod: str, source: ClusterSource, namespace: str | None, *, moving: bool = False
) -> tuple["Cluster", "Pod"]:
    """Load both. A pod from a manifest takes its priority from the cluster's PriorityClasses."""
    from numawise.formats.objects.cluster import parse_cluster
    from numawise.planning.explain import find_pod

    if pod == "-" and "-" in (source.files or ()):
        raise InputError("standard input can hold the pod or the cluster, but not both")
    own, classes = _manifest(pod) if _is_file(pod) else None, []

    def objects() -> Iterator["Item"]:
        for item in source.objects("MOVING" if moving else "PLACING"):
            if item.kind == "PriorityClass":
                classes.append(item)
            yield item

    if namespace:
        pod, own = _in_namespace(namespace, pod, own)
    cluster = source.load(objects())
    return cluster, parse_cluster([*classes, own]).pods[0] if own else find_pod(cluster, pod)


def _in_namespace(namespace: str, name: str, own: "Item | None") -> tuple[str, "Item | None"]:
    """Apply --namespace. As in kubectl, a different one in the name or manifest is an error."""
    given = own.text("metadata", "namespace") if own else name.rpartition("/")[0]
    if given and given != namespace:
        raise InputError(f"{name} is in the namespace {given}, but --namespace is {namespace}")
    if own:
        metadata = own.document["metadata"] | {"namespace": namespace}
        return name, replace(own, content={**own.document, "metadata": metadata})
    return f"{namespace}/{name.rpartition('/')[2]}", None


def _is_file(pod: str) -> bool:
    try:
        return pod == "-" or (Path(pod).exists() and not Path(pod).is_dir())
    except OSError:
        return False


def _manifest(file: str) -> "Item":
    from numawise.formats.files.text import source_name
    from numawise.formats.objects.items import read_objects
    from numawise.formats.objects.workloads import pods_in

    found = []
    for item in read_objects([file]):
        with item.located():
            found += [item] if pods_in(item) else []
    if len(found) == 1:
        return found[0]
    advice = ": give the file as part of CLUSTER, and one pod's name as POD" if found else ""
    raise InputError(
        f"{source_name(file)}: expected one Pod or workload with replicas,"
        f" found {len(found)}{advice}"
    )
