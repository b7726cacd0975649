"""The rule that names the pods which a kubelet would stop if it restarted as it is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from numawise.admission.kubelet.restart import restart
from numawise.admission.kubelet.totals import without_totals
from numawise.admission.kubelet.versions import behaviour_of
from numawise.admission.pins import pins
from numawise.audit.node_data import NodeData
from numawise.model.cluster import ReportKind
from numawise.model.decision import SMT_ALIGNMENT_ERROR, Refused
from numawise.model.finding import Finding, Severity
from numawise.model.idset import IdSet
from numawise.model.kubelet import STRICT_POLICIES, CpuOption
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, Resources, is_memory
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.model.state import ContainerAllocation, NodeState, PodAllocation

RESTART_STOPS_PODS = "RestartStopsPods"
_DRAIN = "drain the node before its kubelet restarts"


def restart_stops_pods(node_data: NodeData) -> Iterator[Finding]:
    """Only our own report has the kubelet's options, and what each container holds."""
    view = node_data.view
    if not view or view.unknown or view.source is not ReportKind.NODE_TOPOLOGY:
        return
    if view.state.setup.managed or not (keys := at_risk(view.state, view.pods)):
        return
    if node_data.pods is None:
        pods = _from_report(node_data, view.state, keys)
    else:
        pods = [pod for pod in view.pods if pod.key in keys and _stays(node_data, pod)]
    refused: defaultdict[str, dict[str, Refused]] = defaultdict(dict)
    asked = frozenset(name for pod in pods for name in pod.shape.requests)
    setup = without_totals(view.state.setup, asked)
    for pod, decision in zip(pods, restart(view.state, setup, pods)[0], strict=True):
        if isinstance(decision, Refused):
            refused[decision.reason][pod.full_name] = decision
    for reason, decisions in refused.items():
        name = min(decisions)
        yield node_data.finding(
            RESTART_STOPS_PODS,
            Severity.WARNING,
            expected="a restarted kubelet admits its running pods again",
            seen=f"it would stop these with {reason}; for {name}: {decisions[name].message}",
            remedy=_DRAIN
            + "; or upgrade it to 1.37, which mends this" * (reason == SMT_ALIGNMENT_ERROR),
            pods=decisions,
        )


def at_risk(state: NodeState, pods: Sequence[Pod]) -> set[str]:
    """Return the keys of the pods that a restart can refuse or change, so as to replay no others.

    Any other pod holds what it asks for, so its hints are what it holds.
    """
    setup, config = state.setup, state.setup.config
    machine, is_strict = setup.machine, config.topology_policy in STRICT_POLICIES
    most = len(machine.cpus)
    if (
        CpuOption.FULL_PCPUS_ONLY in config.cpu_options
        and behaviour_of(config.version).rechecks_whole_cores
    ):
        most = len(state.free_cpus - machine.whole_cores(setup.reserved_cpus))
    short = _short_of_init_memory(state, pods) if state.memory else set()
    return {pod.key for pod in pods if pod.shape.has_pod_resources} | {
        held.key
        for held in state.pods
        if held.containers
        and (
            held.pod_level
            or held.key in short
            or any(len(c.cpus) > most for c in held.containers)
            or any(c.devices for c in held.containers if c.kind is ContainerKind.INIT)
            or (held.containers[1:] and _has_a_cpu_twice(held))
            or (is_strict and len(held.numa(machine)) > 1)
        )
    }


def _has_a_cpu_twice(held: PodAllocation) -> bool:
    running = [one.cpus for one in held.containers if one.kind is not ContainerKind.INIT]
    return sum(map(len, running)) != len(IdSet.union(running))


def _short_of_init_memory(state: NodeState, pods: Sequence[Pod]) -> set[str]:
    """Return the pods whose init containers take memory again, unless all of it surely fits."""
    inits = {
        pod.key: [
            asks
            for one, asks in zip(pod.shape.containers, pinned.containers, strict=True)
            if one.kind is ContainerKind.INIT
        ]
        for pod in pods
        if pod.shape.has_init_containers and (pinned := pins(state.setup, pod.shape)).memory
    }
    total = Resources.total(asks for own in inits.values() for asks in own)
    roomy = IdSet.of(
        node.id
        for node in state.memory
        if len(node.group) == 1
        and all(node.free.amount(name) >= size for name, size in total.items() if is_memory(name))
    )
    places = (held.numa(state.setup.machine) for held in state.pods if held.key in inits)
    return set(inits) if any(numa - roomy or not numa for numa in places) else set()


def _stays(node_data: NodeData, pod: Pod) -> bool:
    return not pod.terminating and pod.full_name not in node_data.starting


def _from_report(node_data: NodeData, state: NodeState, keys: set[str]) -> Sequence[Pod]:
    """Make up pods that ask for what they hold. Their init containers' memory is not on record."""
    names = {one.uid: one.name for report in node_data.reports for one in report.holders or ()}
    return [
        Pod(name=name, namespace=namespace, uid=held.key, shape=_shape(held))
        for held in state.pods
        if held.key in keys and held.key in names
        for namespace, _, name in [names[held.key].partition("/")]
    ]


def _shape(held: PodAllocation) -> PodShape:
    def asks(part: ContainerAllocation) -> Resources:
        memory = {block.resource: block.size for block in part.memory}
        return Resources({CPU: len(part.cpus) * 1000 or 1, MEMORY: 1} | memory)

    if held.pod_level:
        whole = asks(held.pod_level)
        bare = tuple(Container(one.name, kind=one.kind) for one in held.containers)
        return PodShape(bare, pod_requests=whole, pod_limits=whole, has_pod_resources=True)
    is_pinned = any(one.cpus or one.memory for one in held.containers)
    amounts = [asks(one) if is_pinned else NO_RESOURCES for one in held.containers]
    pairs = zip(held.containers, amounts, strict=True)
    return PodShape(tuple(Container(one.name, own, own, one.kind) for one, own in pairs))
