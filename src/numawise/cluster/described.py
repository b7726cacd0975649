"""Nodes without our agent, from what the user or their kubelets say of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.admission.kubelet.setup import node_setup
from numawise.cluster.filling import filled
from numawise.cluster.history import replayed
from numawise.cluster.unknown import Cause, IgnoredReport, WhyUnknown
from numawise.cluster.view import best_report
from numawise.model.cluster import Cluster, Node, Report
from numawise.model.errors import InputError, first_few
from numawise.model.kubelet import CpuPolicy, KubeletConfig
from numawise.model.machine import Device, Machine
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY, describe_amount, is_hugepages
from numawise.model.state import NodeSetup

_MEMORY_TOLERANCE = 0.05  # like machines differ by what their firmware and kernel keep


class Given(Struct, frozen=True, kw_only=True):
    machine: Machine | None = None
    machine_under: Callable[[KubeletConfig], Machine] | None = None
    """The machine, or InputError if these settings need more of it than is known."""
    sized: bool = True
    """Whether the machine's memory and hugepages are known."""
    config: KubeletConfig | None = None
    """The settings that the user gave, which outrank all others."""
    served: Mapping[str, KubeletConfig] = {}
    """Each kubelet's own settings, by node."""
    devices: tuple[Device, ...] | None = None
    collected: tuple[Report, ...] = ()
    """Nodes whose kubelet's state was copied. The first stands for the settings of like nodes."""


def described(cluster: Cluster, given: Given) -> Cluster:
    """Give a report to each node that lacks ours and can have one, and to the others the cause."""
    reports: defaultdict[str, list[Report]] = defaultdict(list)
    for report in cluster.reports:
        reports[report.node_name].append(report)
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in cluster.pods:
        pods[pod.node_name].append(pod)
    collected = {report.node_name: report for report in given.collected}
    setup_of, causes, warnings = cache(node_setup), [], defaultdict[str, list[str]](list)
    for node in cluster.nodes:
        best, own = best_report(reports[node.name]), pods[node.name]
        try:
            if best and best.is_exact:
                continue
            if node.name in collected:
                reports[node.name].append(_current(collected[node.name], own, cluster))
            elif best and (found := _filled(best, node, given)):
                reports[node.name] = [found if one is best else one for one in reports[node.name]]
            elif not best and (found := _replayed(node, own, given, setup_of)):
                reports[node.name].append(found)
        except InputError as error:
            if best:
                warnings[f"a {best.kind} is not filled in: {error}"].append(node.name)
            else:
                why = WhyUnknown(Cause.NO_REPORT, f"it has no report, and {error}")
                causes.append(IgnoredReport(node.name, why))
    return replace(
        cluster,
        reports=tuple(report for own in reports.values() for report in own),
        warnings=tuple(f"{text} ({first_few(names)})" for text, names in warnings.items()),
        others=(*cluster.others, *causes),
    )


def _current(report: Report, pods: Sequence[Pod], cluster: Cluster) -> Report:
    """Release the pods that have been deleted since the copy was made."""
    known = {name for pod in pods for name in (pod.key, pod.full_name * (not pod.uid))}
    gone = [key for key, name in report.holders if not {key, name} & known]
    state = report.state
    for key in gone if any(pod.node_name for pod in cluster.pods) else ():
        state = release(state, key)
    holders = tuple(pair for pair in report.holders if state.allocation(pair[0]))
    return replace(report, state=state, holders=holders)


def _settings(node: Node, given: Given) -> tuple[KubeletConfig | None, tuple[str, ...]]:
    """Return the kubelet's settings if they are known, and what is assumed of them."""
    config, assumed = given.config or given.served.get(node.name), tuple[str, ...]()
    if config is None and given.collected:
        like = given.collected[0]
        config, assumed = like.state.setup.config, (f"the kubelet is set up as {like.node_name}'s",)
    return config and replace(config, version=node.kubelet_version), assumed


def _filled(report: Report, node: Node, given: Given) -> Report | None:
    config, assumed = _settings(node, given)
    pinned = report.state.setup.config.cpu_policy is CpuPolicy.STATIC
    if config and not given.config and pinned and config.cpu_policy is CpuPolicy.NONE:
        return None  # the report's own agent pins, as Katalyst's and Koordinator's do
    if not (config or given.machine or given.devices):
        return None
    machine = _machine(node, given, config or report.state.setup.config)
    devices, doubted = _devices(node, given)
    found = filled(report, machine, config, devices)
    return replace(found, assumed=(*found.assumed, *assumed, *doubted))


def _replayed(
    node: Node, pods: Sequence[Pod], given: Given, setup_of: Callable[..., NodeSetup]
) -> Report | None:
    config, assumed = _settings(node, given)
    if given.machine is None:
        if given.config or given.devices:
            raise InputError("its machine is not known: give --machine")
        return None
    machine = _machine(node, given, config or KubeletConfig())
    if config is None:
        raise InputError("its kubelet's settings are not known: give --kubelet-config")
    devices, doubted = _devices(node, given)
    report = replayed(node.name, setup_of(machine, config, devices), pods)
    return replace(report, assumed=(*report.assumed, *assumed, *doubted))


def _machine(node: Node, given: Given, config: KubeletConfig) -> Machine | None:
    machine = matching_machine(node, given)
    return given.machine_under(config) if machine and given.machine_under else machine


def matching_machine(node: Node, given: Given) -> Machine | None:
    """Return the machine that was given, or raise InputError if the node's sizes rule it out."""
    if (machine := given.machine) is None:
        return None
    sizes = {CPU: len(machine.cpus) * 1000}
    sizes |= {MEMORY: machine.memory, **machine.hugepages} if given.sized else {}
    for name in (CPU, MEMORY, *filter(is_hugepages, node.capacity)):
        size, listed = sizes.get(name, 0), node.capacity.get(name)
        slack = size * _MEMORY_TOLERANCE if name == MEMORY else 0
        least = node.allocatable.amount(name) if listed is None else listed
        if (given.sized or name == CPU) and (
            least > size + slack or (listed or size) < size - slack
        ):
            has, ours = describe_amount(name, least), describe_amount(name, size)
            raise InputError(f"--machine is not like it ({name}: {ours} against its {has})")
    return machine


def _devices(node: Node, given: Given) -> tuple[tuple[Device, ...], tuple[str, ...]]:
    """Return the given devices of which the node offers as many, and a word on any others."""
    counts = Counter(device.resource for device in given.devices or ())
    listed = {name: node.allocatable.amount(name) for name in counts}
    doubted = tuple(
        f"{name} can go with any NUMA node, as the Node offers {listed[name]} and {count} are given"
        for name, count in counts.items()
        if listed[name] not in (0, count)
    )
    same = (one for one in given.devices or () if listed[one.resource] == counts[one.resource])
    return tuple(same), doubted
