"""`numawise agent`: publish what this node's kubelet has handed out."""

from pathlib import Path
from typing import Annotated

import typer


def agent(
    node_name: Annotated[
        str, typer.Option(envvar="NODE_NAME", metavar="NAME", help="This node's name.")
    ],
    host_root: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the node's /sys and /proc are mounted.")
    ] = Path("/"),
    kubelet_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The kubelet's --root-dir. [default: HOST_ROOT/var/lib/kubelet]"
        ),
    ] = None,
    kubelet_config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read the kubelet's settings here, which misses its flags and drop-ins."
            " [default: its /configz, through the API server]",
        ),
    ] = None,
    kubeconfig: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="[default: the service account, or $KUBECONFIG]"),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For /healthz, /readyz and /metrics.")
    ] = "127.0.0.1:9446",
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where the Lease is kept.")
    ] = "numawise",
    lease_seconds: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="The node is unknown this long after a renewal."),
    ] = 30,
    node_resource_topology: Annotated[
        bool, typer.Option("--node-resource-topology", help="Also publish that kind of report.")
    ] = False,
    custom_node_resource: Annotated[
        bool, typer.Option("--custom-node-resource", help="Also publish that kind of report.")
    ] = False,
) -> None:
    """Publish who holds this node's CPUs, memory and devices. Changes nothing on the node."""
    from numawise.agent.service import Options, run_agent
    from numawise.model.cluster import ReportKind

    wanted = {
        ReportKind.NODE_TOPOLOGY: True,
        ReportKind.NODE_RESOURCE_TOPOLOGY: node_resource_topology,
        ReportKind.CUSTOM_NODE_RESOURCE: custom_node_resource,
    }
    options = Options(
        node_name=node_name,
        host_root=host_root,
        kubelet_dir=kubelet_dir or host_root / "var/lib/kubelet",
        kubelet_config=kubelet_config,
        kubeconfig=kubeconfig,
        listen=listen,
        namespace=namespace,
        lease_seconds=lease_seconds,
        reports=tuple(kind for kind, on in wanted.items() if on),
    )
    run_agent(options)
