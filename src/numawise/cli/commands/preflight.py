"""`numawise preflight`: whether the kubelet will start, and what becomes of its pods."""

from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.findings import FailOnOption
from numawise.cli.options.node import (
    KubeletConfigOption,
    KubeletVersionOption,
    MachineOption,
    check_one_stdin,
    collected_in,
    load_settings,
    with_collected,
    with_version,
)
from numawise.cli.views.findings import report_findings
from numawise.cli.views.output import Format, OutputOption, printable, say, warn
from numawise.model.decision import Admitted, Decision, Refused
from numawise.model.errors import InputError, located
from numawise.model.finding import Finding, Severity
from numawise.model.kubelet import KubeletConfig, MemoryPolicy
from numawise.model.resources import NO_RESOURCES
from numawise.model.startup import HostFacts
from numawise.model.state import NodeSetup

if TYPE_CHECKING:
    from numawise.audit.preflight import Proposal
    from numawise.formats.machines.machine import Description
    from numawise.model.pod import Pod
    from numawise.model.records import KubeletState

_OWN = "[default: without --machine and --state, this machine's]"
_NAMES_SHOWN = 6
_RESTS_ON_LAYOUT = ("ReservedCPUsChanged", "CheckpointInconsistent")
"""The causes that a wrong guess at the machine's cores or memory could bring about."""


def preflight(
    kubelet_config: KubeletConfigOption = None,
    machine: MachineOption = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="A file from `collect`, or the kubelet's folder."
            " [default: without --machine, this machine's]",
        ),
    ] = None,
    kubelet_version: KubeletVersionOption = None,
    cgroup_version: Annotated[
        int | None, typer.Option(min=1, max=2, metavar="1|2", help=f"The node's cgroups. {_OWN}")
    ] = None,
    swap: Annotated[bool | None, typer.Option(help=f"Whether the node has swap on. {_OWN}")] = None,
    fail_on: FailOnOption = Severity.WARNING,
    output: OutputOption = Format.TABLE,
) -> None:
    """Check that the kubelet will start with these settings, and keep its pods.

    Changes nothing. Exits with 1 if a finding reaches --fail-on.
    """
    from numawise.admission.kubelet.versions import approximation
    from numawise.audit.preflight import (
        causes,
        cautions,
        crashes,
        lost_pods,
        never_pinned,
        not_checked,
        predict_restart,
        reboot_warnings,
        unchecked,
        version_warnings,
    )
    from numawise.formats.kubelet.state import read_kubelet_state
    from numawise.host.startup_facts import own_kubelet_dir, read_host_facts

    check_one_stdin(machine, kubelet_config)
    machine, state = with_collected(machine, kubelet_config, state)
    own = HostFacts() if machine or state else read_host_facts()
    host = HostFacts(cgroup_version or own.cgroup_version, own.has_swap if swap is None else swap)
    is_guess = bool(state) and not machine
    if state is None and not machine:
        state = own_kubelet_dir()
    saved = None if state is None else read_kubelet_state(state, salvage=True)
    proposal, found, assumed = _read_proposal(machine, kubelet_config, kubelet_version, saved)
    assumed += ["no --machine: --state is taken to be that of this machine"] * is_guess
    proposal = replace(proposal, host=host)
    stops = list(causes(proposal))
    stops = _without_guesses(stops, found, proposal, saved)
    crash = [] if stops else list(crashes(proposal))
    decisions, warnings = (None, []) if stops else predict_restart(proposal, saved)
    warnings = assumed + unchecked(saved) + version_warnings(proposal) + warnings
    warnings += reboot_warnings(proposal)
    by_intent, left_over = never_pinned(proposal)
    unpinned = None if proposal.refused else str(by_intent | left_over)
    pods = None if decisions is None else [_pod_json(*pair) for pair in decisions]
    warn(warnings)
    if output is Format.TABLE:
        print(f"The kubelet will {'NOT ' * bool(stops)}start{', and then crash' * bool(crash)}.")
        if unpinned:
            say(f"CPUs that can never be pinned: {unpinned}")
        kept = sum(isinstance(decision, Admitted) for _, decision in decisions or ())
        count = "not checked" if pods is None else f"{kept} of {len(pods)}"
        print(f"Running pods that are admitted again: {count}")
        print("Not checked:")
        print(*(printable(f"  {one}") for one in not_checked(proposal, _NAMES_SHOWN)), "", sep="\n")
    more = {
        "starts": not stops,
        "neverPinned": unpinned,
        "pods": pods,
        "approximate": bool(approximation(proposal.config)),
        "notChecked": not_checked(proposal, len(proposal.unread)),
        "warnings": warnings,
    }
    findings = [*stops, *crash, *lost_pods(proposal, decisions or ()), *cautions(proposal)]
    report_findings(findings, output, fail_on, more)


def _read_proposal(
    machine: list[str] | None,
    sources: list[str] | None,
    version: str | None,
    saved: "KubeletState | None",
) -> tuple["Proposal", "Description", list[str]]:
    """Return the proposal, the machine as described, and a warning for each assumption."""
    from numawise.admission.kubelet.validation import without_unknown_gates
    from numawise.audit.preflight import Proposal
    from numawise.formats.kubelet.distributions.openshift import OPENSHIFT
    from numawise.formats.kubelet.proposal import is_as_served, proposed_settings
    from numawise.formats.machines.machine import describe_machine
    from numawise.formats.machines.requirements import as_assumed, assumptions, with_recorded

    settings = load_settings(sources, saved)
    proposed = proposed_settings(settings)
    copied, unread = collected_in(machine, saved)
    config, about_version = with_version(proposed.config, version, copied, settings)
    found = describe_machine(machine or ())
    found = with_recorded(found, saved.checkpoints) if saved else found
    assumed = [*assumptions(found), *settings.warnings, *unread, *about_version]
    is_openshift = settings.distribution is OPENSHIFT or _is_openshift(config, copied)
    if is_openshift and (known := without_unknown_gates(config)) != config:
        config = known
        assumed.append("the kubelet is taken for OpenShift's, which skips gates that it lacks")
    running = copied.node.kubelet_version if copied and copied.node else ""
    proposal = Proposal(
        served_by=running if is_as_served(settings, "failCgroupV1") else None,
        is_openshift=is_openshift,
        machine=as_assumed(found, config),
        config=config,
        refused=proposed.refused,
        startup=proposed.startup,
        unread=proposed.unread,
    )
    if saved is None:
        return proposal, found, assumed
    return (
        replace(
            proposal,
            node=saved.node.name if saved.node else "",
            checkpoints=saved.checkpoints,
            damage=saved.damage,
            names={uid: pod.full_name for uid, pod in (saved.pods or {}).items()},
        ),
        found,
        [*assumed, *saved.checkpoints.warnings],
    )


def _without_guesses(
    stops: list[Finding], found: "Description", proposal: "Proposal", saved: "KubeletState | None"
) -> list[Finding]:
    """Return the causes that hold whatever was assumed. Refuse if the answer rests on it."""
    from numawise.formats.kubelet.checkpoints import NOT_ONE_CHECKPOINT
    from numawise.formats.machines.requirements import RECORDED, check_pods, machine_for

    for one in proposal.damage:
        if one.cause.startswith(NOT_ONE_CHECKPOINT):
            raise InputError(f"{one.file}: {one.cause}")
    config, pods = proposal.config, (saved.pods if saved else None) or {}
    if not pods:  # starting takes no more of the memory manager than its settings and checkpoint
        config = replace(config, memory_policy=MemoryPolicy.NONE, prefer_closest_numa_nodes=False)
    try:
        machine_for(found, config)
        check_pods(found, pods.values(), NodeSetup(proposal.machine, config, NO_RESOURCES))
        if proposal.config.memory_policy is MemoryPolicy.STATIC:
            with located(found.name):
                found.require([RECORDED], "memoryManagerPolicy Static")
    except InputError:
        if not (certain := [one for one in stops if one.rule not in _RESTS_ON_LAYOUT]):
            raise
        return certain
    return stops


def _is_openshift(config: KubeletConfig, saved: "KubeletState | None") -> bool:
    from numawise.admission.kubelet.versions import OPENSHIFT
    from numawise.formats.objects.nodes import OPENSHIFT_LABEL

    return (
        config.version.endswith(OPENSHIFT)
        or bool(saved and saved.node and OPENSHIFT_LABEL in dict(saved.node.labels))
        or any(gate.startswith("OpenShift") for gate, _ in config.feature_gates)
    )


def _pod_json(pod: "Pod", decision: Decision) -> dict[str, object]:
    admitted = isinstance(decision, Admitted) if isinstance(decision, Admitted | Refused) else None
    reason = decision.reason if isinstance(decision, Refused) else None
    return {"name": pod.name, "namespace": pod.namespace, "admitted": admitted, "reason": reason}
