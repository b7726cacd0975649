"""The options and loading shared by the commands that read a cluster."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from msgspec import Struct
from msgspec.structs import astuple

from numawise.cli.options.described import NodeFlags
from numawise.cli.options.node import check_one_stdin
from numawise.cli.options.services import checked_namespace
from numawise.cli.views.output import warn
from numawise.cli.views.progress import with_progress
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.formats.objects.items import Item
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod

ClusterArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CLUSTER]...",
        help="Files and folders of Nodes, Pods, workloads and node reports; - is standard input."
        " A file from `collect` is one node. With none, the live cluster is read.",
        show_default=False,
    ),
]

KubeconfigOption = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="How to reach the cluster."
        " [default: $KUBECONFIG, then the pod's service account, then ~/.kube/config]",
    ),
]
ContextOption = Annotated[
    str | None,
    typer.Option(
        "--context", metavar="NAME", help="The kubeconfig's context. [default: its current one]"
    ),
]
NamespaceOption = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The namespace of the pods that you ask about. All others still take up room.",
    ),
]
AgentNamespaceOption = Annotated[
    str | None,
    typer.Option(
        "--agent-namespace",
        metavar="NAME",
        callback=checked_namespace,
        help="Where the agents keep their Leases. [default: numawise]",
    ),
]


class ClusterSource(Struct, frozen=True):
    """The files that a command was given or, with none, the live cluster."""

    files: list[str] | None
    kubeconfig: str | None = None
    context: str | None = None
    agent_namespace: str | None = None
    nodes: NodeFlags = NodeFlags()

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context or self.agent_namespace)

    def objects(
        self, purpose: Literal["AUDIT", "PLACING", "MOVING"] = "PLACING"
    ) -> Iterator["Item"]:
        if not self.files:
            from numawise.formats.objects.kinds import Purpose
            from numawise.kube.live import live_objects

            listed = live_objects(
                self.kubeconfig, self.context, self.agent_namespace, purpose=Purpose[purpose]
            )
            return self.with_progress(listed)
        if self.names_a_cluster:
            raise InputError(
                "--kubeconfig, --context and --agent-namespace are for the live cluster:"
                " give those or files, not both"
            )
        return self.with_progress(self.nodes.objects(self.files))

    def with_progress(self, objects: Iterable["Item"]) -> Iterator["Item"]:
        """Show progress. A credential plugin, ours or that of a pipe's kubectl, may ask first."""
        is_stored = self.files and all(os.path.isfile(f) or os.path.isdir(f) for f in self.files)  # noqa: PTH112, PTH113
        return with_progress("Reading objects", objects, may_ask=not is_stored)

    def load(self, objects: Iterable["Item"] | None = None) -> "Cluster":
        from numawise.formats.files.documents import collector_paused
        from numawise.formats.objects.cluster import parse_cluster

        with collector_paused():
            cluster = parse_cluster(self.objects() if objects is None else objects)
            gc.freeze()  # the command keeps it to the end, so no collection need scan it
        return self.checked(cluster)

    def described(self, cluster: "Cluster", pods: Sequence["Pod"]) -> "Cluster":
        """Describe the nodes that lack our agent, from the flags and from live kubelets."""
        live = None if self.files else (self.kubeconfig, self.context)
        check_one_stdin(self.files, *astuple(self.nodes))
        return self.nodes.applied(cluster, pods, live)

    def checked(self, cluster: "Cluster") -> "Cluster":
        warn(cluster.warnings)
        if not cluster.nodes:
            raise self.empty()
        return cluster

    def empty(self) -> InputError:
        from numawise.formats.files.text import source_name

        where = ", ".join(map(source_name, self.files)) if self.files else "the live cluster"
        return InputError(f"{where}: no Node and no node report found")
