"""A command's POD, together with the cluster that it is asked about."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numawise.cli.options.cluster import checked, cluster_objects
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod

POD_HELP = "[NAMESPACE/]NAME of a pod in the cluster, or a manifest file."


def load_with_pod(
    pod: str,
    sources: list[str] | None,
    kubeconfig: str | None,
    context: str | None,
    agent_namespace: str | None,
    *,
    namespace: str | None = None,
    policies: bool = False,
) -> tuple["Cluster", "Pod"]:
    """A manifest takes its priority from the cluster's classes."""
    from numawise.formats.files.documents import read_objects
    from numawise.formats.objects.cluster import parse_cluster
    from numawise.planning.explain import find_pod

    if pod == "-" and "-" in (sources or ()):
        raise InputError("standard input can hold the pod or the cluster, but not both")
    manifest = list(read_objects([pod])) if _is_file(pod) else None
    classes = []

    def objects() -> Iterator[tuple[str, dict[str, Any]]]:
        for found in cluster_objects(
            sources, kubeconfig, context, agent_namespace, policies=policies
        ):
            if found[1].get("kind") == "PriorityClass":
                classes.append(found)
            yield found

    own = None if manifest is None else _one_pod(pod, manifest)
    if namespace:
        pod, own = _in_namespace(namespace, pod, own)
    cluster = checked(parse_cluster(objects(), strict=True), sources)
    if own is None:
        return cluster, find_pod(cluster, pod)
    return cluster, parse_cluster([*classes, own], strict=True).pods[0]


def _in_namespace(
    namespace: str, name: str, own: tuple[str, dict[str, Any]] | None
) -> tuple[str, tuple[str, dict[str, Any]] | None]:
    """As for kubectl, it is an error if the name or the manifest has another."""
    metadata = own[1].get("metadata") or {} if own else {}
    given = metadata.get("namespace") if own else name.rpartition("/")[0]
    if given and given != namespace:
        raise InputError(f"{name} is in the namespace {given}, but --namespace is {namespace}")
    if own:
        return name, (own[0], own[1] | {"metadata": metadata | {"namespace": namespace}})
    return f"{namespace}/{name.rpartition('/')[2]}", None


def _is_file(pod: str) -> bool:
    try:
        return pod == "-" or (Path(pod).exists() and not Path(pod).is_dir())
    except OSError:
        return False


def _one_pod(source: str, objects: list[tuple[str, dict[str, Any]]]) -> tuple[str, dict[str, Any]]:
    from numawise.formats.files.text import source_name
    from numawise.formats.objects.workloads import parse_pods
    from numawise.model.errors import located

    found = []
    for place, document in objects:
        with located(place):
            found += [(place, document)] if parse_pods(document) else []
    if len(found) == 1:
        return found[0]
    advice = ": give the file as part of CLUSTER, and one pod's name as POD" if found else ""
    raise InputError(
        f"{source_name(source)}: expected one Pod or workload with replicas,"
        f" found {len(found)}{advice}"
    )
