"""The options that describe one node: its machine, its kubelet's settings and its devices."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.model.errors import InputError, located, quoted
from numawise.model.kubelet import (
    PREFER_CLOSEST_OPTION,
    CpuOption,
    KubeletConfig,
    MemoryPolicy,
)
from numawise.model.machine import Device, Machine
from numawise.model.resources import is_hugepages

if TYPE_CHECKING:
    from numawise.formats.kubelet.sources import Settings
    from numawise.formats.machines.machine import Description
    from numawise.model.pod import Pod
    from numawise.model.records import KubeletState

MACHINE_HELP = (
    "A sysfs folder or tar archive, hwloc XML, or the output of lscpu, numactl -H,"
    " nvidia-smi topo -m or topo -o json. Several are combined. [default: this machine]"
)
_ENOUGH_MEMORY = 1 << 50
_RESTS_ON = {
    CpuOption.FULL_PCPUS_ONLY: "cores",
    CpuOption.DISTRIBUTE_ACROSS_CORES: "cores",
    CpuOption.ALIGN_BY_SOCKET: "sockets",
    CpuOption.ALIGN_BY_UNCORE_CACHE: "l3Cpus",
}

MachineOption = Annotated[list[str] | None, typer.Option(metavar="PATH", help=MACHINE_HELP)]
KubeletConfigOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="A KubeletConfiguration, a /configz reply, kubeadm's ConfigMap, a drop-in folder, or"
        " flags from ps, a systemd unit or kubeadm-flags.env. Several are merged as the kubelet"
        " merges them. [default: those in --state]",
    ),
]
DevicesOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE",
        help="What the device plugins offer: a list, or the output of nvidia-smi topo -m."
        " Several add up.",
    ),
]
KubeletVersionOption = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="Such as 1.31 or v1.31.4-eks-abc. [default: 1.34]"),
]


def check_one_stdin(*groups: Sequence[str] | None) -> None:
    if sum(group.count("-") for group in groups if group) > 1:
        raise InputError("standard input (-) can be read only once")


def load_settings(sources: Sequence[str] | None, saved: "KubeletState | None") -> "Settings":
    from numawise.formats.kubelet.config import read_settings

    if sources:
        return read_settings(sources)
    if saved and saved.config_file:
        return read_settings([saved.config_file])
    raise InputError("give --kubelet-config, or a --state with configz.json or config.yaml")


def with_version(
    config: KubeletConfig, version: str | None, saved: "KubeletState | None"
) -> KubeletConfig:
    from numawise.admission.kubelet.versions import parse_version

    if version is None:
        return (
            replace(config, version=saved.node.kubelet_version) if saved and saved.node else config
        )
    text = version.strip().removeprefix("Kubernetes ")  # as `kubelet --version` prints it
    if parse_version(text) is None:
        raise InputError(
            f"--kubelet-version: {quoted(version)} is not a version such as 1.31 or v1.31.4"
        )
    return replace(config, version=text)


def machine_for(
    found: "Description", config: KubeletConfig, *, managed: bool = False, has_state: bool = False
) -> Machine:
    """The machine, unless these settings make the answer rest on what had to be assumed."""
    machine, policy = found.machine, f"memoryManagerPolicy {config.memory_policy}"
    with located(found.name):
        for option, key in _RESTS_ON.items():
            found.require([key] if option in config.cpu_options else [], option)
        found.require(["memory", "cores"] if managed else [], "--manage")
        if config.memory_policy is not MemoryPolicy.NONE:
            # Checkpoints hold each pool to the byte, and only a source with hugepages is as exact.
            kept = (name for _, limits in config.reserved_memory for name in limits)
            is_exact = has_state or any(map(is_hugepages, kept))
            found.require(["memory", "hugepages"] if is_exact else ["memory"], policy)
        is_flat = not all(node.distances for node in machine.numa_nodes)
        if found.assumed and config.prefer_closest_numa_nodes and is_flat:
            raise InputError(f"{PREFER_CLOSEST_OPTION} needs the NUMA distances: add numactl -H")
    return replace(machine, memory=_ENOUGH_MEMORY) if "memory" in found.assumed else machine


def check_pods(found: "Description", pods: Iterable["Pod"]) -> None:
    for pod in pods if "hugepages" in found.assumed else ():
        if any(is_hugepages(name) and size for name, size in pod.shape.requests.items()):
            with located(found.name):
                found.require(["hugepages"], f"the answer for {pod.full_name}")


def assumptions(found: "Description") -> Iterator[str]:
    for key, text in found.assumed.items():
        if key != "hugepages" or "memory" not in found.assumed:
            yield f"assumed: {text}"


def load_devices(
    sources: Sequence[str] | None, found: "Description", *, has_state: bool
) -> tuple[tuple[Device, ...] | None, list[str]]:
    """With warnings. A matrix in the machine's paste counts if nothing else lists devices."""
    from numawise.formats.files.text import source_name
    from numawise.formats.kubelet.devices import (
        NVIDIA_GPU,
        is_from_matrix,
        nvidia_offer,
        read_devices,
    )

    if not sources and (has_state or not found.nvidia_gpus):
        return None, []
    offers = [read_devices(source, found.machine) for source in sources or ()]
    devices: dict[tuple[str, str], Device] = {}
    for source, offer in zip(sources or (), offers, strict=True):
        for device in offer:
            if devices.setdefault((device.resource, device.id), device) is not device:
                where = f"{source_name(source)}: {device.resource}"
                raise InputError(f"{where}: the device {quoted(device.id)} is listed twice")
    offered = tuple(devices.values()) if sources else nvidia_offer(found.nvidia_gpus)
    gpus = [device for device in offered if is_from_matrix(device)]
    warnings = [f"assumed: each GPU is offered whole, as one {NVIDIA_GPU}"] if gpus else []
    if len(found.machine.numa_nodes) > 1 and (loose := [gpu.id for gpu in gpus if not gpu.numa]):
        warnings.append(f"assumed: {', '.join(loose)} can go with any NUMA node, as none is shown")
    return offered, warnings
