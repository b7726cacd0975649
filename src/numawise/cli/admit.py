"""`numawise admit`: what one kubelet will do with these pods, in order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace

from numawise.cli.output import Exit, Format, OutputOption, print_table, printable, show, warn
from numawise.model.decision import UNKNOWN, Admitted, Decision, Refused
from numawise.model.errors import InputError, located, quoted
from numawise.model.kubelet import AffinityRule, KubeletConfig, OperatingSystem
from numawise.model.machine import Device
from numawise.model.shape import ContainerKind

if TYPE_CHECKING:
    from numawise.admission.managed.pools import Assignment
    from numawise.admission.replay import Replay, Verdict
    from numawise.cli.state import Start

_HEADERS: tuple[str, ...] = ("POD", "VERDICT", "CONTAINER", "CPUS", "MEMS", "DEVICES")
_ALIGNMENT = {True: "admitted", False: "admitted, not aligned", None: "admitted, alignment unknown"}

MachineOption = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="A sysfs folder or tar archive, or hwloc XML. [default: this machine]",
    ),
]
KubeletVersionOption = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="Such as 1.31 or v1.31.4-eks-abc. [default: 1.34]"),
]


def admit(
    pods: Annotated[
        list[str],
        typer.Argument(
            metavar="PODS",
            help="Files or folders of Pods, workloads or watch events; - is standard input.",
        ),
    ],
    kubelet_config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A KubeletConfiguration or a /configz reply."),
    ] = None,
    machine: MachineOption = None,
    devices: Annotated[
        str | None, typer.Option(metavar="FILE", help="What the device plugins offer.")
    ] = None,
    kubelet_version: KubeletVersionOption = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Start from a copy of a kubelet's files, which may include its settings and"
            " devices. [default: an empty node]",
        ),
    ] = None,
    manage: Annotated[
        bool, typer.Option("--manage", help="What our agent would do, if it owned the cpusets.")
    ] = False,
    system: Annotated[
        OperatingSystem, typer.Option("--os", help="On Windows, containers get an affinity.")
    ] = OperatingSystem.LINUX,
    affinity_rule: Annotated[
        AffinityRule | None, typer.Option(help="With --os windows. [default: exclusive]")
    ] = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Predict what a kubelet does with these pods, in order."""
    from numawise.admission.replay import replay
    from numawise.admission.versions import is_approximate
    from numawise.admission.warnings import setup_warnings
    from numawise.cli.decisions import decision_json
    from numawise.formats.pod_events import read_pod_events
    from numawise.formats.text import STDIN, source_name

    if [*pods, kubelet_config, machine, devices].count(STDIN) > 1:
        raise InputError("standard input (-) can be read only once")
    windows = system is OperatingSystem.WINDOWS
    if affinity_rule and not windows:
        raise InputError("--affinity-rule needs --os windows")
    start = _read_start(machine, kubelet_config, devices, kubelet_version, state, manage, windows)
    setup = start.state.setup
    events, skipped = read_pod_events(pods)
    warn(skipped)
    if not events:
        raise InputError(f"no pods in {', '.join(map(source_name, pods))}")
    result = replay(start.state, events, start.running)
    verdicts = result.verdicts
    warnings = list(dict.fromkeys((*start.warnings, *setup_warnings(setup), *result.warnings)))
    answers = [
        {"name": v.pod.name, "namespace": v.pod.namespace} | decision_json(v.decision, assigned)
        for v, assigned in zip(verdicts, result.assignments, strict=True)
    ]
    masks = None
    if windows:
        masks, overlaps = _add_affinities(answers, result, affinity_rule or AffinityRule.EXCLUSIVE)
        warnings += overlaps
    data = {"pods": answers, "approximate": is_approximate(setup), "warnings": skipped + warnings}
    show(output, data, lambda: _draw(result, masks))
    warn([*warnings, *_pod_warnings(verdicts)])
    if not all(isinstance(verdict.decision, Admitted) for verdict in verdicts):
        raise typer.Exit(Exit.REFUSED)


def _add_affinities(
    answers: list[dict[str, Any]], result: "Replay", rule: AffinityRule
) -> tuple[list[dict[str, str]], list[str]]:
    """Put them into the JSON; give them as text for the table, and the warnings."""
    from numawise.cli.affinities import affinities, affinity_json, affinity_text, overlap_warnings

    found = affinities(result, rule)
    for answer, own in zip(answers, found, strict=True):
        for name, cpus in own.items():
            answer["containers"][name]["affinity"] = affinity_json(cpus)
    texts = [{name: affinity_text(cpus) for name, cpus in own.items()} for own in found]
    overlaps = overlap_warnings(result, found) if rule is AffinityRule.UNION else ()
    return texts, list(dict.fromkeys(overlaps))


def with_version(config: KubeletConfig, version: str | None) -> KubeletConfig:
    from numawise.admission.versions import parse_version

    if version is None:
        return config
    text = version.strip().removeprefix("Kubernetes ")  # as `kubelet --version` prints it
    if parse_version(text) is None:
        raise InputError(
            f"--kubelet-version: {quoted(version)} is not a version such as 1.31 or v1.31.4"
        )
    return replace(config, version=text)


def _read_start(
    machine: str | None,
    kubelet_config: str | None,
    devices: str | None,
    version: str | None,
    state: str | None,
    manage: bool,
    windows: bool,
) -> "Start":
    from numawise.admission.setup import empty_node, node_setup
    from numawise.admission.windows import on_windows
    from numawise.cli.state import Start, start_from
    from numawise.formats.devices import read_devices
    from numawise.formats.kubelet_config import read_kubelet_config
    from numawise.formats.kubelet_state import read_kubelet_state
    from numawise.formats.machine import read_machine
    from numawise.formats.text import source_name

    if manage and state is not None:
        raise InputError("--state holds what a kubelet pinned, so it cannot go with --manage")
    saved = None if state is None else read_kubelet_state(state)
    settings = saved.config_file if saved and kubelet_config is None else kubelet_config
    if settings is None:
        raise InputError("give --kubelet-config, or a --state with configz.json or config.yaml")
    hardware, config = read_machine(machine), read_kubelet_config(settings)
    if saved and saved.node:
        config = replace(config, version=saved.node.kubelet_version)
    config = with_version(config, version)
    offered = None if devices is None else read_devices(devices)
    where = "this machine" if machine is None else source_name(machine)
    with located(f"{source_name(settings)} on {where}"):
        if windows:
            config, assumed = on_windows(config)
            warn(assumed * (not manage))
        if saved:
            return start_from(saved, hardware, config, offered)
        return Start(empty_node(node_setup(hardware, config, offered or (), managed=manage)))


def _pod_warnings(verdicts: Sequence["Verdict"]) -> Iterator[str]:
    for verdict in verdicts:
        if isinstance(verdict.decision, Admitted):
            yield from (f"{verdict.pod.full_name}: {text}" for text in verdict.decision.warnings)


def _draw(result: "Replay", masks: list[dict[str, str]] | None) -> None:
    verdicts, headers = result.verdicts, _HEADERS
    if result.state.setup.managed:
        headers = (*headers[:-1], "POOL", "QUOTA", headers[-1])
    if masks is not None:
        headers = (*headers[:-1], "AFFINITY", headers[-1])
    is_one_namespace = len({verdict.pod.namespace for verdict in verdicts}) == 1
    named = [(v.pod.name if is_one_namespace else v.pod.full_name, v.decision) for v in verdicts]
    extras = zip(result.assignments, masks or [{}] * len(named), strict=True)
    groups = (_rows(*pair, *extra) for pair, extra in zip(named, extras, strict=True))
    rows = (row for group in groups for row in group)
    print_table(headers, ((*row, *"-" * (len(headers) - len(row))) for row in rows))
    causes = [f"{name}: {d.message}" for name, d in named if not isinstance(d, Admitted)]
    if causes:
        print("", *map(printable, causes), sep="\n")


def _rows(
    name: str, decision: Decision, assigned: Mapping[str, "Assignment"], masks: Mapping[str, str]
) -> Iterator[tuple[str, ...]]:
    if not isinstance(decision, Admitted):
        yield name, decision.reason if isinstance(decision, Refused) else UNKNOWN
        return
    pod = (name, _ALIGNMENT[decision.aligned])
    for container in decision.placement.containers:
        kind = "" if container.kind is ContainerKind.APP else f" ({container.kind})"
        own = assigned.get(container.name)
        place = own or container
        cpus, mems = str(place.cpus) or "shared", str(place.mems) or "any"
        pool = (own.pool, str(own.quota or "none")) if own else ()
        mask = [masks[container.name]] if masks else []
        yield *pod, container.name + kind, cpus, mems, *pool, *mask, _describe(container.devices)
        pod = ("", "")


def _describe(devices: tuple[Device, ...]) -> str:
    counts = Counter((device.resource, str(device.numa)) for device in devices)
    parts = (
        f"{count} {resource}" + (f" on NUMA {numa}" if numa else "")
        for (resource, numa), count in sorted(counts.items())
    )
    return ", ".join(parts) or "-"
