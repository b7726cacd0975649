"""The options that describe one node: its machine, its kubelet's settings and its devices."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.model.errors import InputError, quoted
from numawise.model.kubelet import AffinityRule, KubeletConfig, OperatingSystem

if TYPE_CHECKING:
    from numawise.formats.kubelet.sources import Settings
    from numawise.model.records import KubeletState

MACHINE_HELP = (
    "A sysfs folder or tar archive, hwloc XML, or the output of lscpu, numactl -H,"
    " nvidia-smi topo -m or topo -o json. Several are combined. [default: this machine]"
)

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
    typer.Option(
        metavar="VERSION",
        help="Such as 1.31 or v1.31.4-eks-abc. [default: that in --state or the settings, or 1.34]",
    ),
]
AffinityRuleOption = Annotated[
    AffinityRule | None,
    typer.Option(
        help="With --os windows, how CPUs and memory make one affinity. [default: exclusive]"
    ),
]


def affinity_rule_on(system: OperatingSystem, given: AffinityRule | None) -> AffinityRule:
    if given and system is not OperatingSystem.WINDOWS:
        raise InputError("--affinity-rule needs --os windows")
    return given or AffinityRule.EXCLUSIVE


def check_one_stdin(*groups: Sequence[str] | None) -> None:
    if sum(group.count("-") for group in groups if group) > 1:
        raise InputError("standard input (-) can be read only once")


def load_settings(sources: Sequence[str] | None, saved: "KubeletState | None") -> "Settings":
    from numawise.formats.kubelet.config import read_settings
    from numawise.formats.kubelet.folders import is_copy

    if sources:
        return read_settings([_settings_in(one) if is_copy(one) else one for one in sources])
    if saved and saved.config_file:
        return read_settings([saved.config_file])
    raise InputError(
        "give --kubelet-config, or a --state with configz.json or config.yaml,"
        " as `numawise collect` makes"
    )


def _settings_in(archive: str) -> str:
    from numawise.formats.kubelet.state import read_kubelet_state

    if found := read_kubelet_state(archive, salvage=True).config_file:
        return found
    raise InputError(f"{archive}: it lacks the kubelet's settings")


def with_collected(
    machine: list[str] | None, settings: list[str] | None, state: str | None
) -> tuple[list[str] | None, str | None]:
    """Return --machine and --state, where a file from `collect` as either one is the other too.

    As --machine beside other settings it is no state, to try those on an empty node.
    """
    from numawise.formats.files.copies import is_archive
    from numawise.formats.kubelet.folders import has_kubelet_state

    is_unpacked = state and os.path.isdir(f"{state}/sys")  # noqa: PTH112 - never raises
    if state and not machine and (is_unpacked or is_archive(state)):
        return [state], state
    if machine and not (state or settings) and has_kubelet_state(machine[0]):
        return machine, machine[0]
    return machine, state


def collected_in(
    machine: Sequence[str] | None, saved: "KubeletState | None"
) -> tuple["KubeletState | None", list[str]]:
    """Return the state that gives the node's devices and version, and warnings.

    Without `saved`, it is that of a file from `collect` in --machine, if it can be read.
    """
    from numawise.formats.kubelet.folders import has_kubelet_state

    if saved or not (copy := next(filter(has_kubelet_state, machine or ()), None)):
        return saved, []
    from numawise.formats.kubelet.state import read_kubelet_state

    try:
        return read_kubelet_state(copy, salvage=True), []
    except InputError as error:
        return None, [f"--machine gives neither devices nor the kubelet's version: {error}"]


def with_version(
    config: KubeletConfig, version: str | None, saved: "KubeletState | None", settings: "Settings"
) -> tuple[KubeletConfig, list[str]]:
    """Also return warnings. The Node wins over a file, which an upgrade may have left behind."""
    from numawise.admission.kubelet.versions import parse_version

    if version is None:
        named = settings.version
        taken = (saved.node.kubelet_version if saved and saved.node else "") or named
        differs = bool(named) and parse_version(named) != parse_version(taken)
        warning = (
            f"{settings.name} is for kubelet {named}, but the node's {taken} is taken:"
            f" for the other, give --kubelet-version {named}"
        )
        return replace(config, version=taken), [warning] * differs
    text = version.strip().removeprefix("Kubernetes ")  # as `kubelet --version` prints it
    if parse_version(text) is None:
        raise InputError(
            f"--kubelet-version: {quoted(version)} is not a version such as 1.31 or v1.31.4"
        )
    return replace(config, version=text), []
