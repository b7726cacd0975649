"""`numawise admit`: what one kubelet will do with these pods, in order."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace

from numawise.cli.options.node import (
    AffinityRuleOption,
    DevicesOption,
    KubeletConfigOption,
    KubeletVersionOption,
    MachineOption,
    affinity_rule_on,
    check_one_stdin,
    collected_in,
    load_settings,
    with_collected,
    with_version,
)
from numawise.cli.views.decisions import decision_json, warnings_of
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    note,
    print_table,
    printable,
    show,
    warn,
)
from numawise.cli.views.remedies import draw_remedies
from numawise.cli.views.unknown import collect_advice
from numawise.model.decision import UNKNOWN, Admitted, Refused
from numawise.model.errors import InputError, first_few, located
from numawise.model.event import PodSeen
from numawise.model.kubelet import AffinityRule, OperatingSystem
from numawise.model.machine import Device
from numawise.model.peers import PORTS
from numawise.model.pod import ALIGNMENT, Pod
from numawise.model.shape import ContainerKind

if TYPE_CHECKING:
    from numawise.admission.managed.pools import Assignment
    from numawise.admission.replay import Replay, Start, Verdict
    from numawise.formats.machines.machine import Description
    from numawise.model.cluster import Node
    from numawise.model.records import KubeletState

_HEADERS: tuple[str, ...] = ("POD", "VERDICT", "CONTAINER", "CPUS", "MEMS", "DEVICES")
_KUBELET_CHECKS = frozenset(("runtimeClassName", PORTS))
"""What a kubelet may refuse a pod for, besides what the engine judges. A class adds overhead."""
_WITH_STATE = "add `--state FILE`"
_ALIGNMENT = {True: "admitted", False: "admitted, not aligned", None: "admitted, alignment unknown"}


def admit(
    pods: Annotated[
        list[str],
        typer.Argument(
            metavar="PODS",
            help="Files or folders of Pods, workloads or watch events; - is standard input.",
        ),
    ],
    kubelet_config: KubeletConfigOption = None,
    machine: MachineOption = None,
    devices: DevicesOption = None,
    kubelet_version: KubeletVersionOption = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Start from a file from `collect`, or a folder of a kubelet's files, which may"
            " include its settings and devices. [default: an empty node]",
        ),
    ] = None,
    manage: Annotated[
        bool, typer.Option("--manage", help="Predict `agent --manage` in place of the kubelet.")
    ] = False,
    system: Annotated[
        OperatingSystem, typer.Option("--os", help="On Windows, containers get an affinity.")
    ] = OperatingSystem.LINUX,
    affinity_rule: AffinityRuleOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Predict what a kubelet does with these pods, in order.

    Changes nothing. Exits with 1 if a pod is refused, or its verdict is unknown.
    """
    from numawise.admission.kubelet.versions import approximation
    from numawise.admission.replay import replay, retried
    from numawise.admission.warnings import setup_warnings
    from numawise.formats.files.text import source_name
    from numawise.formats.kubelet.folders import is_copy
    from numawise.formats.machines.machine import describe_machine
    from numawise.formats.machines.requirements import check_pods
    from numawise.formats.objects.pod_events import read_pod_events
    from numawise.planning.remedies.replayed import replay_remedies

    check_one_stdin(pods, kubelet_config, machine, devices)
    if copy := next(filter(is_copy, pods), None) if state is None else None:
        state, pods = copy, [one for one in pods if one != copy]
        if not pods:
            raise InputError(f"{copy} is the node: give the pods to try on it as well")
    machine, state = with_collected(machine, kubelet_config or [""] * manage, state)
    windows, rule = system is OperatingSystem.WINDOWS, affinity_rule_on(system, affinity_rule)
    found = describe_machine(machine or ())
    saved = _read_state(state, manage)
    copied, unread = collected_in(machine, saved)
    if manage and not (kubelet_config or (copied and copied.config_file)):
        warn(unread)
        raise InputError("--manage needs --kubelet-config, or a file from `collect` as --machine")
    start = _read_start(
        found, kubelet_config, devices, kubelet_version, saved, copied, manage, windows
    )
    setup = start.state.setup
    events, skipped = read_pod_events(pods)
    events, again = retried(events)
    skipped += again
    warn(skipped)
    if not events:
        raise InputError(f"no pods in {', '.join(map(source_name, pods))}")
    given = [event.pod for event in events if isinstance(event, PodSeen)]
    check_pods(found, given, setup)
    result = replay(start.state, events, start.running)
    verdicts = result.verdicts
    warnings = list(dict.fromkeys((*start.warnings, *setup_warnings(setup), *result.warnings)))
    warnings += (*unread, *_input_warnings(given))
    warnings += _rules_unmet(copied.node, verdicts) if copied and copied.node else ()
    answers = [
        {"name": v.pod.name, "namespace": v.pod.namespace, "failed": v.pod.failure or None}
        | decision_json(v.decision, assigned)
        | {"message": _message(v)}
        for v, assigned in zip(verdicts, result.assignments, strict=True)
    ]
    remedies = replay_remedies(verdicts, start.running)
    for index, some in remedies.items():
        answers[index]["remedies"] = some
    masks = None
    if windows:
        masks, overlaps = _add_affinities(answers, result, rule)
        warnings += overlaps
    approximate = bool(approximation(setup.config))
    data = {
        "pods": answers,
        "approximate": approximate,
        "startsEmpty": state is None,
        "warnings": skipped + warnings,
    }
    show(output, data, lambda: _draw(result, masks))
    for index, some in remedies.items() if output is Format.TABLE else ():
        draw_remedies(some, verdicts[index].pod.name)
    warn([*warnings, *_pod_warnings(verdicts)])
    if output is Format.TABLE and state is None and _rests_on_emptiness(verdicts):
        advice = "list them first" if manage else collect_advice("", _WITH_STATE)
        note(f"The node was taken to be empty. For its pods, {advice}.")
    if not all(isinstance(verdict.decision, Admitted) for verdict in verdicts):
        raise typer.Exit(Exit.REFUSED)


def _add_affinities(
    answers: list[dict[str, Any]], result: "Replay", rule: AffinityRule
) -> tuple[list[dict[str, str]], list[str]]:
    """Add affinities to `answers`. Return them as text for the table, and the warnings."""
    from numawise.admission.affinities import affinities, overlap_warnings
    from numawise.cli.views.affinities import affinity_json, affinity_text

    found = affinities(result, rule)
    for answer, own in zip(answers, found, strict=True):
        for name, cpus in own.items():
            answer["containers"][name]["affinity"] = affinity_json(cpus)
    texts = [{name: affinity_text(cpus) for name, cpus in own.items()} for own in found]
    overlaps = overlap_warnings(result, found) if rule is AffinityRule.UNION else ()
    return texts, list(dict.fromkeys(overlaps))


def _read_state(state: str | None, manage: bool) -> "KubeletState | None":
    if state is None:
        return None
    if manage:
        raise InputError(
            "--state holds what a kubelet pinned, so it cannot go with --manage:"
            f" for the node without its pods, give --machine {shlex.quote(state)}"
        )
    from numawise.formats.kubelet.state import read_kubelet_state

    return read_kubelet_state(state)


def _read_start(
    found: "Description",
    kubelet_config: list[str] | None,
    devices: list[str] | None,
    version: str | None,
    saved: "KubeletState | None",
    copied: "KubeletState | None",
    manage: bool,
    windows: bool,
) -> "Start":
    """`saved` gives the node's pods, and `copied` whatever else the options leave open."""
    from numawise.admission.kubelet.setup import empty_node, node_setup
    from numawise.admission.kubelet.windows import on_windows
    from numawise.admission.replay import Start
    from numawise.formats.kubelet.config import parse_kubelet_config
    from numawise.formats.kubelet.devices import load_devices
    from numawise.formats.machines.requirements import assumptions, machine_for, with_recorded

    settings = load_settings(kubelet_config, copied)
    with located(settings.name):
        config = parse_kubelet_config(settings.values)
    config, about_version = with_version(config, version, copied, settings)
    found = with_recorded(found, saved.checkpoints) if saved else found
    hardware = machine_for(found, config, managed=manage)
    offered, about_devices = load_devices(devices, found, has_state=bool(saved))
    if offered is None and not saved and copied and copied.offer:
        offered = copied.offer.devices
    with located(f"{settings.name} on {found.name}"):
        if windows:
            config, assumed = on_windows(config)
            warn(assumed * (not manage))
        if saved:
            from numawise.admission.kubelet.saved_state import start_from

            start = start_from(saved, hardware, config, offered)
        else:
            start = Start(empty_node(node_setup(hardware, config, offered or (), managed=manage)))
    warnings = (*assumptions(found), *about_devices, *settings.warnings, *about_version)
    return replace(start, warnings=(*warnings, *start.warnings))


def _pod_warnings(verdicts: Sequence["Verdict"]) -> Iterator[str]:
    for verdict in verdicts:
        if isinstance(verdict.decision, Admitted):
            yield from (
                f"{verdict.pod.full_name}: {text}" for text in warnings_of(verdict.decision)
            )


def _input_warnings(pods: Sequence[Pod]) -> Iterator[str]:
    from numawise.admission.warnings import uncounted_networks

    live = [pod for pod in pods if not pod.finished]
    if (nodes := sorted({pod.node_name for pod in live} - {""}))[1:]:
        yield f"the pods are bound to {first_few(nodes)}, and all are taken to be on one node"
    yield from (f"{pod.full_name}: {text}" for pod in live if (text := uncounted_networks(pod)))
    for pod in (one for one in live if one.failure or not one.node_name):
        for field in sorted(_KUBELET_CHECKS.intersection(pod.constraints.unevaluated)):
            yield f"{pod.full_name}: {field} is not evaluated"
    newest = max((pod.created for pod in live if pod.node_name and not pod.failure), default="")
    for pod in live:
        if pod.failure and pod.created and pod.created < newest:
            yield f"{pod.full_name} is tried beside newer pods, which it may not have met"


def _rules_unmet(node: "Node", verdicts: Sequence["Verdict"]) -> Iterator[str]:
    """The engine judges resources alone, but a kubelet also checks labels and NoExecute taints."""
    from numawise.placement.constraints import unmet_constraint

    taints = tuple(one for one in node.taints if one.effect == "NoExecute")
    node = replace(node, cordoned=False, taints=taints)
    for pod in (one.pod for one in verdicts if isinstance(one.decision, Admitted)):
        is_new = pod.failure or not pod.node_name
        if is_new and (unmet := unmet_constraint(node, pod.constraints)):
            yield f"{pod.full_name} has room, but may not run here: {unmet.message}"


def _rests_on_emptiness(verdicts: Sequence["Verdict"]) -> bool:
    """Tell whether a new pod is admitted, and the input has none of the node's running pods."""
    admitted = [v.pod for v in verdicts if isinstance(v.decision, Admitted) and not v.pod.failure]
    return bool(admitted) and not any(pod.node_name for pod in admitted)


def _message(verdict: "Verdict") -> str:
    """Return the cause of a refusal, an unmet demand, or what it means that a failed pod fits."""
    pod = verdict.pod
    if not isinstance(verdict.decision, Admitted):
        return verdict.decision.message
    if not pod.failure:
        return _unmet_alignment(pod, verdict.decision)
    if not pod.was_refused:
        return f"it failed with {pod.failure}, which is not predicted here, and fits as a new pod"
    if not verdict.alone:
        return (
            f"it failed with {pod.failure}, but fits beside these pods: those in its way have left"
            " or are not given, or the settings were different"
        )
    selector = shlex.quote(f"spec.nodeName={pod.node_name or 'NODE'}")
    is_managed = verdict.decision.state.setup.managed
    other_way = "" if is_managed else f", or {collect_advice(pod.node_name, _WITH_STATE)}"
    return (
        f"it failed with {pod.failure}, but fits an empty node. If these are the node's settings"
        " and devices, other pods were the cause: add the output of"
        f" `kubectl get pods -A --field-selector {selector} -o yaml`{other_way}"
    )


def _unmet_alignment(pod: Pod, decision: Admitted) -> str:
    if decision.aligned or not pod.constraints.requires_alignment:
        return ""
    return (
        f"{ALIGNMENT}: required is {'not' if decision.aligned is False else 'not surely'} met."
        " The kubelet ignores the annotation, and numawise's scheduler would not bind the pod here"
    )


def _draw(result: "Replay", masks: list[dict[str, str]] | None) -> None:
    verdicts, headers = result.verdicts, _HEADERS
    if result.state.setup.managed:
        headers = (*headers[:-1], "POOL", "QUOTA", headers[-1])
    if masks is not None:
        headers = (*headers[:-1], "AFFINITY", headers[-1])
    is_one_namespace = len({verdict.pod.namespace for verdict in verdicts}) == 1
    named = [(v.pod.name if is_one_namespace else v.pod.full_name, v) for v in verdicts]
    extras = zip(result.assignments, masks or [{}] * len(named), strict=True)
    groups = (_rows(*pair, *extra) for pair, extra in zip(named, extras, strict=True))
    rows = (row for group in groups for row in group)
    print_table(headers, ((*row, *"-" * (len(headers) - len(row))) for row in rows))
    causes = [f"{name}: {text}" for name, verdict in named if (text := _message(verdict))]
    if causes:
        print("", *map(printable, causes), sep="\n")


def _rows(
    name: str, verdict: "Verdict", assigned: Mapping[str, "Assignment"], masks: Mapping[str, str]
) -> Iterator[tuple[str, ...]]:
    decision = verdict.decision
    if not isinstance(decision, Admitted):
        yield name, decision.reason if isinstance(decision, Refused) else UNKNOWN
        return
    said = "admitted, not pinned" if decision.unpinned else _ALIGNMENT[decision.aligned]
    pod = (name, said.replace("admitted", "fits an empty node") if verdict.alone else said)
    random = dict(decision.random_picks)
    for container in decision.placement.containers:
        kind = "" if container.kind is ContainerKind.APP else f" ({container.kind})"
        own = assigned.get(container.name)
        place = own or container
        cpus, mems = str(place.cpus) or "shared", str(place.mems) or "any"
        pool = (own.pool, str(own.quota or "none")) if own else ()
        mask = [masks[container.name]] if masks else []
        devices = _describe(container.devices, random)
        yield *pod, container.name + kind, cpus, mems, *pool, *mask, devices
        pod = ("", "")


def _describe(devices: tuple[Device, ...], random: Collection[str]) -> str:
    counts = Counter((device.resource, str(device.numa)) for device in devices)
    parts = (
        f"{count} {resource}"
        + (f" on NUMA {numa}" if numa else "")
        + " (random pick)" * (resource in random)
        for (resource, numa), count in sorted(counts.items())
    )
    return ", ".join(parts) or "-"
