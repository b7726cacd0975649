"""What the commands that read a cluster share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from numawise.cli.output import warn
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod

ClusterArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="CLUSTER...",
        help="Files and folders of Nodes, Pods, workloads and node reports; - is standard input.",
        show_default=False,
    ),
]

KubeconfigOption = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="By default $KUBECONFIG, then the pod's service account, then ~/.kube/config.",
    ),
]
ContextOption = Annotated[
    str | None,
    typer.Option("--context", metavar="NAME", help="By default the kubeconfig's current context."),
]


def load_cluster(sources: list[str]) -> "Cluster":
    """Read the cluster and print what was doubtful in it."""
    from numawise.formats.cluster import read_cluster

    cluster = read_cluster(sources)
    warn(cluster.warnings)
    if not cluster.nodes:
        raise InputError(f"{', '.join(sources)}: no Node and no node report found")
    return cluster


def warn_unevaluated(pods: Iterable["Pod"]) -> None:
    """One warning for each kind of constraint that only kube-scheduler evaluates."""
    names: dict[str, list[str]] = {}
    for pod in pods:
        for constraint in pod.constraints.unevaluated:
            names.setdefault(constraint, []).append(pod.full_name)
    warn(
        f"{constraint} is not evaluated (pod {first}{f' and {len(rest)} more' if rest else ''})"
        for constraint, (first, *rest) in names.items()
    )
