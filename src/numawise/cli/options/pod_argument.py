"""Loads a command's POD argument together with its cluster."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.output import warn
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.formats.objects.items import Item
    from numawise.model.cluster import Cluster
    from numawise.planning.subject import Subject

POD_HELP = (
    "A manifest file, or a pod or workload in the cluster: [NAMESPACE/]NAME, deploy/NAME and so on."
)


def load_with_pods(
    pod: str,
    source: ClusterSource,
    namespace: str | None,
    *,
    moving: bool = False,
    more: bool = False,
) -> tuple["Cluster", "Subject"]:
    """Load both. A manifest's rules are looked up among the cluster's pods.

    Its PriorityClass, claims and volumes are looked up in its own file and in the cluster.
    `more` says that the question is about pods on top of those that run.
    """
    from numawise.cli.options.pod_manifest import load_manifest
    from numawise.cli.options.pod_names import is_file, load_named
    from numawise.planning.subject import introduced

    if pod == "-" and "-" in (source.files or ()):
        raise InputError("standard input can hold the pod or the cluster, but not both")
    classes: list[Item] = []

    def objects() -> Iterator["Item"]:
        for item in source.objects("MOVING" if moving else "PLACING"):
            if item.kind == "PriorityClass":
                classes.append(item)
            yield item

    if is_file(pod):
        cluster, subject = load_manifest(pod, namespace, source, objects(), classes, more=more)
    else:
        cluster, subject = load_named(pod, namespace, source, objects(), classes)
    cluster, subject, warnings = introduced(cluster, subject)
    warn(warnings)
    return cluster, subject
