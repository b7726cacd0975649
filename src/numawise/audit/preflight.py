"""Predicts whether a kubelet will start with given settings, machine and checkpoints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import add_pod, unassign
from numawise.admission.kubelet.features import in_effect
from numawise.admission.kubelet.gates import MEMORY_MANAGER_GATE, is_on
from numawise.admission.kubelet.restart import restart
from numawise.admission.kubelet.setup import empty_node, node_setup, reserved_cpus, startup_errors
from numawise.admission.kubelet.validation import ignored_keys, undecided, validation_errors
from numawise.admission.kubelet.versions import behaviour_of, is_modelled, other_versions
from numawise.admission.warnings import setup_warnings
from numawise.audit.preflight_checkpoints import (
    CPU_FILE,
    MEMORY_FILE,
    Mismatch,
    as_read,
    cpu_mismatches,
    layout_mismatch,
    memory_mismatches,
    policy_mismatch,
)
from numawise.cluster.unknown import crashing_kubelet
from numawise.model.decision import Decision, Refused, Unknown
from numawise.model.errors import InputError, first_few
from numawise.model.finding import Finding, Severity
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import (
    PREFER_CLOSEST_OPTION,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    MemoryPolicy,
    TopologyPolicy,
)
from numawise.model.machine import Machine
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, KubeletState, Layout, UnreadableFile, stand_in_name
from numawise.model.resources import Resources
from numawise.model.startup import HostFacts, StartupSettings
from numawise.model.state import NodeSetup

_RESERVATIONS = ("kubeReserved", "systemReserved")
_POLICY_FIELDS = {CPU_FILE: "cpu_policy", MEMORY_FILE: "memory_policy"}
_READS = {
    "cpuManagerPolicy": ("reservedSystemCPUs", *_RESERVATIONS),
    "cpuManagerPolicyOptions": ("cpuManagerPolicy", "featureGates"),
    "topologyManagerPolicyOptions": ("featureGates",),
    "reservedMemory": ("evictionHard", *_RESERVATIONS),
    "enforceNodeAllocatable": (
        "cgroupsPerQOS",
        "reservedSystemCPUs",
        *_RESERVATIONS,
        *(f"{key}Cgroup" for key in _RESERVATIONS),
    ),
    "evictionSoft": ("evictionSoftGracePeriod",),
    "imageGCLowThresholdPercent": ("imageGCHighThresholdPercent",),
    "systemCgroups": ("cgroupRoot",),
    "cpuCFSQuotaPeriod": ("featureGates",),
    "memoryReservationPolicy": ("featureGates",),
    CPU_FILE: ("cpuManagerPolicyOptions", "reservedSystemCPUs", *_RESERVATIONS),
}
"""For each setting, the other settings that its checks depend on."""


class Proposal(Struct, frozen=True, kw_only=True):
    node: str = ""
    machine: Machine
    config: KubeletConfig
    refused: Mapping[str, str] = {}
    """The error for each key that the kubelet rejects. `config` has the default instead."""
    startup: StartupSettings = StartupSettings()
    unread: tuple[str, ...] = ()
    """The keys and flags whose values no check reads."""
    served_by: str | None = None
    """The version of the kubelet whose /configz gave `failCgroupV1`, or "" if that is unknown."""
    host: HostFacts = HostFacts()
    is_openshift: bool = False
    checkpoints: Checkpoints = Checkpoints()
    damage: tuple[UnreadableFile, ...] = ()
    names: Mapping[str, str] = {}
    """Each pod's `namespace/name`, by the kubelet's UID."""

    def knows(self, key: str) -> bool:
        """Tell whether `key` can be checked. A substituted default would give a false cause."""
        return self.refused.keys().isdisjoint((key, *_READS.get(key, ())))

    def finding(
        self,
        rule: str,
        severity: Severity,
        expected: str,
        seen: str,
        remedy: str,
        *,
        zone: int | None = None,
        pods: tuple[str, ...] = (),
    ) -> Finding:
        return Finding(
            rule=rule,
            severity=severity,
            node=self.node,
            zone=zone,
            pods=pods,
            expected=expected,
            seen=seen,
            remedy=remedy,
        )


def causes(proposal: Proposal) -> Iterator[Finding]:
    """Yield everything that keeps the kubelet from starting."""
    for key, cause in proposal.refused.items():
        expected = "a value that the kubelet accepts"
        if key not in ignored_keys(proposal.config):
            yield proposal.finding(
                "InvalidSetting", Severity.ERROR, expected, cause, f"correct {key}"
            )
    errors = (
        *startup_errors(proposal.machine, proposal.config),
        *validation_errors(proposal.config, proposal.startup, proposal.host),
    )
    for one in dict.fromkeys(errors):
        if proposal.knows(one.field):
            seen = f"{one.field}: {one.cause}"
            yield proposal.finding(one.rule, Severity.ERROR, one.expected, seen, one.remedy)
    for found in _mismatches(proposal):
        remedy = f"drain the node, stop the kubelet, remove {found.file} and start it"
        yield proposal.finding(
            found.rule,
            Severity.ERROR,
            found.expected,
            found.seen,
            remedy + (f"; or {found.instead}" if found.instead else ""),
            zone=found.zone,
            pods=tuple(proposal.names.get(key, stand_in_name(key)) for key in found.keys),
        )


def _mismatches(proposal: Proposal) -> Iterator[Mismatch]:
    machine, config, saved = proposal.machine, in_effect(proposal.config), proposal.checkpoints
    saved = as_read(saved, config)
    has_memory_manager = is_on(config, MEMORY_MANAGER_GATE)
    for one in proposal.damage:
        if one.file == CPU_FILE or (one.file == MEMORY_FILE and has_memory_manager):
            expected = f"{one.file} as the kubelet wrote it"
            yield Mismatch("CheckpointCorrupt", one.file, expected, one.cause)
            saved = replace(saved, **{_POLICY_FIELDS[one.file]: None})  # it reads no further
    for file, layout in () if "featureGates" in proposal.refused else saved.layouts:
        is_read = file == CPU_FILE or has_memory_manager
        for found in layout_mismatch(file, layout, config) if is_read else ():
            yield found
            saved = replace(saved, **{_POLICY_FIELDS[file]: None})
    if "cpuManagerPolicy" not in proposal.refused:
        yield from policy_mismatch(CPU_FILE, saved.cpu_policy, config.cpu_policy)
    if config.cpu_policy == saved.cpu_policy == CpuPolicy.STATIC and proposal.knows(CPU_FILE):
        yield from cpu_mismatches(machine, config, _reserved(proposal), saved)
    if has_memory_manager and "memoryManagerPolicy" not in proposal.refused:
        yield from policy_mismatch(MEMORY_FILE, saved.memory_policy, config.memory_policy)
    if config.memory_policy == saved.memory_policy == MemoryPolicy.STATIC:
        for found in memory_mismatches(machine, config, saved):
            if found.rule in ("MemoryChanged", "NUMANodesChanged") or (
                "reservedMemory" not in proposal.refused
            ):
                yield found


def _reserved(proposal: Proposal) -> IdSet:
    try:
        return reserved_cpus(proposal.machine, proposal.config)
    except InputError:
        if any(startup_errors(proposal.machine, proposal.config)):  # these name the cause
            return EMPTY
        raise


def never_pinned(proposal: Proposal) -> tuple[IdSet, IdSet]:
    """Return the CPUs that cannot be exclusive: those reserved, and their left-over siblings."""
    machine, config = proposal.machine, proposal.config
    if config.cpu_policy is not CpuPolicy.STATIC:
        return machine.cpus, EMPTY
    reserved = _reserved(proposal) & machine.cpus
    whole_only = CpuOption.FULL_PCPUS_ONLY in config.cpu_options
    return reserved, machine.whole_cores(reserved) - reserved if whole_only else EMPTY


def crashes(proposal: Proposal) -> Iterator[Finding]:
    """Yield what crashes a kubelet that has started, once it is given a pod."""
    setup = node_setup(proposal.machine, proposal.config)
    if not (why := crashing_kubelet(empty_node(setup))):
        return
    config = setup.config
    without_option = replace(setup, config=replace(config, prefer_closest_numa_nodes=False))
    if crashing_kubelet(empty_node(without_option)):
        changes = {
            "topologyManagerPolicy: none": config.topology_policy is not TopologyPolicy.NONE,
            "memoryManagerPolicy: None": config.memory_policy is not MemoryPolicy.NONE,
        }
        remedy = f"set {' and '.join(change for change, needed in changes.items() if needed)}"
    else:
        remedy = f"remove {PREFER_CLOSEST_OPTION}"
    expected = "a kubelet that survives its pods"
    yield proposal.finding(why.cause, Severity.ERROR, expected, why.message, remedy)


def cautions(proposal: Proposal) -> Iterator[Finding]:
    """Yield the problems that do not stop the kubelet."""
    reserved, left_over = never_pinned(proposal)
    if left_over:
        yield proposal.finding(
            "UnpinnableCPUs",
            Severity.WARNING,
            "whole cores reserved, as full-pcpus-only pins only whole cores",
            f"CPUs {left_over} cannot be pinned: their sibling threads {reserved} are reserved",
            f'reserve whole cores, as with reservedSystemCPUs: "{reserved | left_over}"',
        )
    for one in proposal.damage:
        if one.file not in (CPU_FILE, MEMORY_FILE):
            yield proposal.finding(
                "CheckpointCorrupt",
                Severity.WARNING,
                f"{one.file} as the kubelet wrote it",
                f"{one.cause}; the kubelet starts, but forgets who holds its devices",
                "move the pods that hold devices away before the restart",
            )


def readmissions(
    setup: NodeSetup, checkpoints: Checkpoints, pods: Mapping[str, Pod], totals: Resources | None
) -> list[tuple[Pod, Decision]]:
    """Return a restarted kubelet's decision on each running pod, oldest first.

    `pods` are keyed by the kubelet's UID. `totals` come from the Node, which lists more resources.
    """
    live = {uid: pod for uid, pod in pods.items() if not pod.finished and not pod.terminating}
    offered = Counter(device.resource for device in checkpoints.registered or ())
    setup = replace(setup, allocatable=(totals or Resources(offered)) | setup.allocatable)
    state = empty_node(setup)
    # Without its file a manager starts afresh, and gives each pod its share anew.
    state = replace(state, memory=checkpoints.memory or state.memory)
    for held in as_read(checkpoints, setup.config).pods:
        if pod := live.get(held.key):
            kinds = {container.name: container.kind for container in pod.shape.containers}
            own = (replace(one, kind=kinds.get(one.name, one.kind)) for one in held.containers)
            state = add_pod(state, replace(held, key=pod.key, containers=tuple(own)))
        else:
            state = unassign(state, held)
    state = replace(state, taken_cpus=IdSet.union(held.cpus for held in state.pods))
    running = sorted(live.values(), key=lambda pod: pod.created)
    return list(zip(running, restart(state, setup, running)[0], strict=True))


def lost_pods(proposal: Proposal, decisions: Sequence[tuple[Pod, Decision]]) -> Iterator[Finding]:
    for pod, decision in decisions:
        if isinstance(decision, Refused):
            rule, severity = "PodNotReadmitted", Severity.ERROR
            seen = f"{decision.reason}: {decision.message}"
        elif isinstance(decision, Unknown):
            rule, severity, seen = "PodReadmissionUnknown", Severity.WARNING, decision.message
        else:
            continue
        expected = "the restarted kubelet admits it again"
        remedy = "move it to another node first: the kubelet stops the pods that it refuses"
        yield proposal.finding(rule, severity, expected, seen, remedy, pods=(pod.full_name,))


def not_checked(proposal: Proposal, shown: int) -> list[str]:
    """Name what could still stop the kubelet. A list of settings is cut after `shown` names."""
    config = proposal.config
    found = list(undecided(config, proposal.startup, proposal.host))
    found += [
        f"the checksum of {file}, which has fields that no modelled kubelet writes"
        for file, layout in proposal.checkpoints.layouts
        if layout is Layout.LATER and not is_modelled(config.version)
    ]
    if proposal.host.cgroup_version != 2 and _may_be_an_old_default(proposal):
        found.append(
            "whether the kubelet's own file sets failCgroupV1: false, which /configz also shows as"
            f" an old default: if not, {behaviour_of(config.version)} does not start on cgroup v1"
        )
    if proposal.unread:
        found.append(f"the values of {first_few(proposal.unread, shown)}")
    return [*found, "the container runtime, certificates, kernel settings and DRA's checkpoint"]


def _may_be_an_old_default(proposal: Proposal) -> bool:
    if proposal.served_by is None or proposal.startup.fail_cgroup_v1 is not False:
        return False
    before, after = map(behaviour_of, (proposal.served_by, proposal.config.version))
    return bool(after.fails_cgroup_v1) and not before.fails_cgroup_v1


def version_warnings(proposal: Proposal) -> list[str]:
    """Say where the verdict rests on a version that is assumed, or that was never recorded."""

    def stops(version: str) -> bool:
        return any(causes(replace(proposal, config=replace(proposal.config, version=version))))

    version = proposal.config.version
    if not behaviour_of(version).recorded:
        return [
            f"the start-up rules of {behaviour_of(version)} follow its source, and are not recorded"
        ]
    starts = not stops(version)
    others = [] if version else [one for one in other_versions() if starts == stops(one)]
    verdict = f"kubelet {', '.join(others)} would {'not ' * starts}start"
    return [f"no --kubelet-version: this holds for {behaviour_of(version)}; {verdict}"] * bool(
        others
    )


def reboot_warnings(proposal: Proposal) -> list[str]:
    """Say which causes do not outlast the way that the node's distribution applies a change."""
    rules = sorted({one.rule for one in _mismatches(proposal)}) if proposal.is_openshift else []
    return [
        "OpenShift applies a change by a drain and a reboot, which removes the checkpoints and so"
        f" ends {', '.join(rules)}; to check only the settings, give --machine without --state"
    ] * bool(rules)


def unchecked(saved: KubeletState | None) -> list[str]:
    if saved is None:
        return ["no --state: this holds for a kubelet without checkpoints"]
    found = {CPU_FILE: saved.checkpoints.cpu_policy, MEMORY_FILE: saved.checkpoints.memory_policy}
    damaged = {one.file for one in saved.damage}
    return [
        f"no {file}: this holds for a kubelet without one"
        for file, policy in found.items()
        if policy is None and file not in damaged
    ]


def predict_restart(
    proposal: Proposal, saved: "KubeletState | None"
) -> tuple[list[tuple[Pod, Decision]] | None, list[str]]:
    """Return the decision on each running pod, or None if the pods are unknown, and warnings."""
    setup = node_setup(proposal.machine, proposal.config)
    warnings = [text for text in setup_warnings(setup) if not text.startswith("full-pcpus-only")]
    if saved is None:
        return None, warnings
    if saved.pods is None:
        return None, [*warnings, "no pods.json in --state: the running pods are not checked"]
    allocatable = saved.node.allocatable if saved.node else None
    return readmissions(setup, saved.checkpoints, saved.pods, allocatable), warnings
