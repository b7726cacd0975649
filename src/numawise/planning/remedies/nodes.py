"""Changes to a node: its kubelet's settings, and the pods that it runs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product

from msgspec.structs import replace

from numawise.cluster.view import NodeView, without
from numawise.model.cluster import ReportKind
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, KubeletConfig, Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.resources import CPU
from numawise.model.state import NodeSetup, NodeState
from numawise.placement.conflicts import peers_of
from numawise.placement.exits import estimated_exits, fewest_exits
from numawise.placement.fit import NOT_ALIGNED
from numawise.planning.remedies.pastes import kubectl, kubelet_setting
from numawise.planning.remedies.remedy import RemedyKind, Step, Trial

MAX_NODES_SEARCHED = 12
"""The most nodes to search for pods to remove. The most promising come first."""
_LOOSER = {
    TopologyPolicy.SINGLE_NUMA_NODE: (TopologyPolicy.RESTRICTED, TopologyPolicy.BEST_EFFORT),
    TopologyPolicy.RESTRICTED: (TopologyPolicy.BEST_EFFORT,),
}


def fewer_pods(trials: Sequence[Trial]) -> Trial | None:
    hopeful = [trial for trial in trials if trial.view.pods and not trial.found.permanent]
    hopeful.sort(key=lambda trial: estimated_exits(trial.view, trial.pod, trial.found.shortfalls))
    best: tuple[tuple[Pod, ...], Trial] | None = None
    for trial in hopeful[:MAX_NODES_SEARCHED]:
        if leaving := exits_on(trial, len(best[0]) - 1 if best else None):
            best = leaving, trial
            if len(leaving) == 1:
                break
    return removing(*best) if best else None


def removable(view: NodeView) -> list[Pod]:
    """Return the pods that a remedy may remove: lowest priority first, then newest."""
    reserved = {pod.key for pod in view.reserved}
    newest_first = (p for p in view.pods[::-1] if not (p.belongs_to_node or p.key in reserved))
    return sorted(newest_first, key=lambda pod: pod.priority)


def exits_on(trial: Trial, most: int | None = None) -> tuple[Pod, ...] | None:
    view, pod = trial.view, trial.pod

    def permitted(leaving: Sequence[Pod]) -> bool:
        return not peers_of(pod).rules.affinity or trial.permits(without(view, leaving), pod)

    return fewest_exits(view, pod, removable(view), most, permitted=permitted)


def removing(leaving: Sequence[Pod], trial: Trial) -> Trial:
    """Some of the pods may be on other nodes."""
    names = tuple(other.full_name for other in leaving)
    words = f"remove or wait for {', '.join(names)}"
    if trial.view.source is ReportKind.NODE_RESOURCE_TOPOLOGY:
        words += " (which pod is on which NUMA node is inferred)"
    commands = (
        (["delete", "pod", "-n", space], [one.name for one in leaving if one.namespace == space])
        for space in dict.fromkeys(other.namespace for other in leaving)
    )
    step = Step(RemedyKind.REMOVE_PODS, words, pods=names, paste=kubectl(*commands))
    here = [other for other in leaving if other in trial.view.pods]
    return trial.then(step, view=without(trial.view, here))


def other_scope(trials: Sequence[Trial]) -> Trial | None:
    for trial in trials:
        if len(trial.pod.shape.containers) > 1:
            config = trial.view.state.setup.config
            scope = Scope.POD if config.scope is Scope.CONTAINER else Scope.CONTAINER
            view = configured(trial.view, replace(config, scope=scope))
            if (after := trial.then(view=view)).found.fits:
                return after.then(_setting(RemedyKind.SCOPE, "topologyManagerScope", scope))
    return None


def other_policy(trials: Sequence[Trial]) -> Trial | None:
    # The smaller change is tried on every node before the larger.
    for policy, trial in product((TopologyPolicy.RESTRICTED, TopologyPolicy.BEST_EFFORT), trials):
        config = trial.view.state.setup.config
        aligns = policy is TopologyPolicy.BEST_EFFORT and trial.found.reason == NOT_ALIGNED
        if policy in _LOOSER.get(config.topology_policy, ()) or aligns:
            view = configured(trial.view, replace(config, topology_policy=policy))
            if (after := trial.then(view=view)).found.fits:
                return after.then(_setting(RemedyKind.POLICY, "topologyManagerPolicy", policy))
    return None


def may_move_reserved_cpus(trial: Trial) -> bool:
    """Tell whether CPUs are short, and it is known by their real ids which are free."""
    view = trial.view
    return (
        view.source is ReportKind.NODE_TOPOLOGY
        and bool(view.states and not view.states.steps)
        and view.state.setup.config.cpu_policy is CpuPolicy.STATIC
        and any(one.resource == CPU for one in trial.found.shortfalls)
    )


def other_reserved_cpus(trial: Trial) -> Trial | None:
    """Reserve as many CPUs elsewhere, on whole cores that no pod holds."""
    view, setup = trial.view, trial.view.state.setup
    # A list of CPUs overrides a reservation by amount, which may have been a fraction less.
    left = min(view.allocatable.amount(CPU), len(setup.machine.cpus - setup.reserved_cpus) * 1000)
    node = replace(view.node, allocatable=view.node.allocatable | {CPU: left})
    for cpus in dict.fromkeys(_reservations(view.state)):
        moved = replace(
            setup,
            config=replace(setup.config, reserved_cpus=cpus),
            allocatable=setup.allocatable | {CPU: left},
            reserved_cpus=cpus,
        )
        after = trial.then(view=replace(_under(view, moved), node=node))
        if after.found.fits:
            step = _setting(RemedyKind.RESERVED_CPUS, "reservedSystemCPUs", str(cpus))
            words = f"move the kubelet's reserved CPUs from {setup.reserved_cpus} to {cpus}"
            return after.then(replace(step, words=words, caveat=_before_moving(setup.config)))
    return None


def _reservations(state: NodeState) -> Iterator[IdSet]:
    """Yield reserved CPUs that leave one NUMA node alone, then those that keep to a single one."""
    machine, reserved = state.setup.machine, state.setup.reserved_cpus
    held = IdSet.union(pod.cpus for pod in state.pods) | state.taken_cpus
    cores = [core for core in machine.cores if not core & held]
    cores.sort(key=lambda core: -len(core & reserved))
    zones = [node.cpus for node in machine.numa_nodes]
    for allowed in [machine.cpus - zone for zone in reversed(zones) if zone & reserved] + zones:
        offered = (cpu for core in cores if core <= allowed for cpu in core)
        cpus = IdSet.of(islice(offered, len(reserved)))
        if len(cpus) == len(reserved) and cpus != reserved:
            yield cpus


def _before_moving(config: KubeletConfig) -> str:
    parts = ["Leave reservedMemory as it is."] * bool(config.reserved_memory)
    if CpuOption.STRICT_RESERVATION in config.cpu_options:
        parts.append(
            f"Under {CpuOption.STRICT_RESERVATION}, the kubelet starts again only once the node is"
            " drained and its cpu_manager_state is removed."
        )
    return " ".join([*parts, "Run numawise preflight before you restart the kubelet."])


def _setting(kind: RemedyKind, name: str, value: str) -> Step:
    words = f"set the kubelet's {name} to {value}"
    return Step(kind, words, value=value, paste=kubelet_setting(name, value))


def configured(view: NodeView, config: KubeletConfig) -> NodeView:
    return _under(view, _setup_with(view.state.setup, config))


def _under(view: NodeView, setup: NodeSetup) -> NodeView:
    return replace(view, states=view.states and view.states.under(setup))


@lru_cache(maxsize=256)
def _setup_with(setup: NodeSetup, config: KubeletConfig) -> NodeSetup:
    return replace(setup, config=config)
