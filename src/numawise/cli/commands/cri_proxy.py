"""`numawise cri-proxy`: stand between the kubelet and its runtime, and pin containers."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from numawise.cli.options.cluster import KubeconfigOption
from numawise.cli.options.node import AffinityRuleOption, affinity_rule_on
from numawise.cli.options.services import (
    LeaseNamespaceOption,
    LeaseSecondsOption,
    ListenOption,
    NodeNameOption,
    SettingsFileOption,
)
from numawise.model.errors import InputError, located
from numawise.model.kubelet import OperatingSystem

_THIS_SYSTEM = OperatingSystem.WINDOWS if sys.platform == "win32" else OperatingSystem.LINUX


def cri_proxy(
    socket: Annotated[
        str, typer.Option(metavar="ENDPOINT", help="The Unix socket or named pipe to serve.")
    ],
    runtime_endpoint: Annotated[
        str, typer.Option(metavar="ENDPOINT", help="The runtime's Unix socket or named pipe.")
    ],
    no_pinning: Annotated[
        bool, typer.Option("--no-pinning", help="Only pass calls on. This needs no API server.")
    ] = False,
    node_name: NodeNameOption = "",
    machine: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Another machine, as for `topo`. [default: this machine]"
        ),
    ] = None,
    system: Annotated[
        OperatingSystem, typer.Option("--os", help="Set cpusets, or Windows' affinity_cpus.")
    ] = _THIS_SYSTEM,
    affinity_rule: AffinityRuleOption = None,
    kubelet_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="The kubelet's --root-dir.")
    ] = Path("/var/lib/kubelet"),
    kubelet_config: SettingsFileOption = None,
    state_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder of our checkpoint.")
    ] = Path("/var/lib/numawise"),
    kubeconfig: KubeconfigOption = None,
    listen: ListenOption = "127.0.0.1:9446",
    namespace: LeaseNamespaceOption = "numawise",
    lease_seconds: LeaseSecondsOption = 30,
) -> None:
    """Experimental: pin containers on Windows, or without NRI, as a proxy for the runtime."""
    from numawise.agent.proxy.service import PinOptions, run_proxy
    from numawise.agent.service import Options
    from numawise.host.endpoints import parse_endpoint
    from numawise.model.cluster import ReportKind
    from numawise.service import parse_listen

    with located("--socket"):
        ours = parse_endpoint(socket)
    with located("--runtime-endpoint"):
        runtime = parse_endpoint(runtime_endpoint)
    if Path(ours) == Path(runtime):
        raise InputError("--socket and --runtime-endpoint must differ")
    if no_pinning:
        run_proxy(ours, runtime, None)
        return
    rule = affinity_rule_on(system, affinity_rule)
    if not node_name:
        raise InputError("give this node's name with --node-name or $NODE_NAME, or --no-pinning")
    if "-" in (str(machine), str(kubelet_config)):
        raise InputError("--machine and --kubelet-config are read repeatedly, so give files")
    with located("--listen"):
        parse_listen(listen)
    options = Options(
        node_name=node_name,
        host_root=machine,
        kubelet_dir=kubelet_dir,
        kubelet_config=kubelet_config,
        kubeconfig=kubeconfig,
        listen=listen,
        namespace=namespace,
        lease_seconds=lease_seconds,
        reports=(ReportKind.NODE_TOPOLOGY,),
    )
    pinning = PinOptions(agent=options, state_dir=state_dir, system=system, rule=rule)
    run_proxy(ours, runtime, pinning)
