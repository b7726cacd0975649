"""`numawise agent`: publish who holds what on this node, and with --manage decide it."""

from pathlib import Path
from typing import Annotated

import typer

from numawise.cli.options.cluster import KubeconfigOption
from numawise.cli.options.colocation import CpuMarginOption, MemoryReserveOption
from numawise.cli.options.services import (
    LeaseNamespaceOption,
    LeaseSecondsOption,
    ListenOption,
    NodeNameOption,
    SettingsFileOption,
)
from numawise.colocation.thresholds import Thresholds
from numawise.model.errors import InputError, located

_USUAL = Thresholds()


def agent(
    node_name: NodeNameOption = "",
    host_root: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the node's /sys and /proc are mounted.")
    ] = Path("/"),
    kubelet_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            readable=False,  # the agent checks, and tells the Node
            help="The kubelet's --root-dir. [default: HOST_ROOT/var/lib/kubelet]",
        ),
    ] = None,
    kubelet_config: SettingsFileOption = None,
    kubelet_address: Annotated[
        str | None,
        typer.Option(
            metavar="IP:PORT", help="Ask the kubelet itself for /configz. Only on this machine."
        ),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    listen: ListenOption = "127.0.0.1:9446",
    namespace: LeaseNamespaceOption = "numawise",
    lease_seconds: LeaseSecondsOption = 30,
    node_resource_topology: Annotated[
        bool, typer.Option("--node-resource-topology", help="Also publish a NodeResourceTopology.")
    ] = False,
    custom_node_resource: Annotated[
        bool,
        typer.Option("--custom-node-resource", help="Also publish Katalyst's CustomNodeResource."),
    ] = False,
    gpu_slots: Annotated[
        bool,
        typer.Option("--gpu-slots", help="Offer the kubelet an empty device beside each DRA GPU."),
    ] = False,
    manage: Annotated[
        bool,
        typer.Option(
            "--manage", help="Pin containers by QoS class, as an NRI plugin. Running ones move too."
        ),
    ] = False,
    release: Annotated[
        bool,
        typer.Option(
            "--release", help="Undo --manage: give every container the whole machine, and exit."
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only log what would be written, offered or evicted.")
    ] = False,
    nri_socket: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The runtime's NRI socket. [default: HOST_ROOT/run/nri/nri.sock]"
        ),
    ] = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder of our checkpoint. [default: HOST_ROOT/var/lib/numawise]",
        ),
    ] = None,
    cgroup_root: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The node's cgroups. [default: HOST_ROOT/sys/fs/cgroup]"),
    ] = None,
    reclaim: Annotated[
        bool,
        typer.Option("--reclaim", help="With --manage, offer what services leave to batch pods."),
    ] = False,
    dry_run_evictions: Annotated[
        bool, typer.Option("--dry-run-evictions", help="Record an event in place of each eviction.")
    ] = False,
    cpu_margin: CpuMarginOption = _USUAL.cpu_margin,
    memory_reserve: MemoryReserveOption = _USUAL.memory_reserve,
    rise_seconds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Offer only what has been spare this long.")
    ] = _USUAL.rise_seconds,
    overcommit: Annotated[
        int,
        typer.Option(
            min=100, metavar="PERCENT", help="The share of the offer that batch pods may request."
        ),
    ] = _USUAL.overcommit,
    evict_seconds: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="Evict batch pods that exceed --overcommit for this long."
        ),
    ] = _USUAL.evict_seconds,
) -> None:
    """Publish who holds this node's CPUs, memory and devices.

    Without --manage, --release or --gpu-slots, it only reads the node.
    """
    from numawise.agent.manage.release import run_release
    from numawise.agent.manage.service import ManageOptions
    from numawise.agent.node_events import NodeEvents
    from numawise.agent.reclaim import ReclaimOptions
    from numawise.agent.service import Options, run_agent
    from numawise.formats.kubelet.folders import USUAL_DIR
    from numawise.model.cluster import ReportKind
    from numawise.service import parse_listen

    kubelet_dir = kubelet_dir or host_root / USUAL_DIR
    with NodeEvents(node_name, kubelet_dir, host_root).on_exit(kubeconfig):
        if manage and release:
            raise InputError("give either --manage or --release")
        if gpu_slots and release:
            raise InputError("--release exits at once, so it cannot serve --gpu-slots")
        if not (manage or release) and (dry_run or nri_socket or state_dir or cgroup_root):
            raise InputError("--dry-run, --nri-socket, --state-dir and --cgroup-root need --manage")
        thresholds = Thresholds(
            cpu_margin=cpu_margin,
            memory_reserve=memory_reserve,
            rise_seconds=rise_seconds,
            overcommit=overcommit,
            evict_seconds=evict_seconds,
        )
        if reclaim and not manage:
            raise InputError("--reclaim needs --manage; add --dry-run to change nothing")
        if not reclaim and (dry_run_evictions or thresholds != _USUAL):
            raise InputError("--dry-run-evictions and the thresholds for batch pods need --reclaim")
        managing = ManageOptions(
            nri_socket=nri_socket or host_root / "run/nri/nri.sock",
            state_dir=state_dir or host_root / "var/lib/numawise",
            cgroup_root=cgroup_root or host_root / "sys/fs/cgroup",
            dry_run=dry_run,
        )
        if release:
            run_release(managing, host_root, kubelet_dir)
            return
        if not node_name:
            raise InputError("give this node's name with --node-name or $NODE_NAME")
        with located("--listen"):
            parse_listen(listen)
        wanted = {
            ReportKind.NODE_TOPOLOGY: True,
            ReportKind.NODE_RESOURCE_TOPOLOGY: node_resource_topology,
            ReportKind.CUSTOM_NODE_RESOURCE: custom_node_resource,
        }
        options = Options(
            node_name=node_name,
            host_root=host_root,
            kubelet_dir=kubelet_dir,
            kubelet_config=kubelet_config,
            kubelet_url=_kubelet_url(kubelet_address, kubelet_config) if kubelet_address else "",
            kubeconfig=kubeconfig,
            listen=listen,
            namespace=namespace,
            lease_seconds=lease_seconds,
            reports=tuple(kind for kind, on in wanted.items() if on),
            gpu_slots=gpu_slots,
            manage=managing if manage else None,
            reclaim=ReclaimOptions(thresholds, dry_run_evictions) if reclaim else None,
        )
        run_agent(options)


def _kubelet_url(address: str, kubelet_config: Path | None) -> str:
    from numawise.agent.obstacles import Obstacle, blocked_by
    from numawise.kube.configz import own_kubelet_url
    from numawise.service import parse_listen

    if kubelet_config:
        raise InputError("give either --kubelet-address or --kubelet-config")
    with blocked_by(Obstacle.CONFIGZ), located("--kubelet-address"):
        return own_kubelet_url(*parse_listen(address))
