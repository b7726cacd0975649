"""`numawise preflight`: whether the kubelet will start, and what becomes of its pods."""

import os
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.node import (
    KubeletConfigOption,
    KubeletVersionOption,
    MachineOption,
    check_one_stdin,
    load_settings,
    with_version,
)
from numawise.cli.views.findings import FailOnOption, report_findings
from numawise.cli.views.output import Format, OutputOption, printable, warn
from numawise.model.decision import Admitted, Decision, Refused
from numawise.model.finding import Severity

if TYPE_CHECKING:
    from numawise.audit.preflight import Proposal
    from numawise.model.pod import Pod
    from numawise.model.records import KubeletState

KUBELET_DIR = "/var/lib/kubelet"


def preflight(
    kubelet_config: KubeletConfigOption = None,
    machine: MachineOption = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help=f"The kubelet's files, or a copy. [default: without --machine, {KUBELET_DIR}]",
        ),
    ] = None,
    kubelet_version: KubeletVersionOption = None,
    fail_on: FailOnOption = Severity.WARNING,
    output: OutputOption = Format.TABLE,
) -> None:
    """Check that the kubelet will start with these settings, and keep its pods."""
    from numawise.admission.kubelet.versions import is_modelled
    from numawise.audit.preflight import (
        causes,
        cautions,
        lost_pods,
        never_pinned,
        predict_restart,
        unchecked,
    )
    from numawise.formats.kubelet.state import read_kubelet_state

    check_one_stdin(machine, kubelet_config)
    if state is None and not machine and os.path.isdir(KUBELET_DIR):  # noqa: PTH112
        state = KUBELET_DIR
    saved = None if state is None else read_kubelet_state(state, salvage=True)
    proposal, assumed = _read_proposal(machine, kubelet_config, kubelet_version, saved)
    stops = list(causes(proposal))
    decisions, warnings = (None, []) if stops else predict_restart(proposal, saved)
    warnings = assumed + unchecked(saved) + warnings
    by_intent, left_over = never_pinned(proposal)
    unpinned = None if proposal.refused else str(by_intent | left_over)
    pods = None if decisions is None else [_pod_json(*pair) for pair in decisions]
    warn(warnings)
    if output is Format.TABLE:
        print(f"The kubelet will {'NOT ' * bool(stops)}start.")
        if unpinned:
            print(printable(f"CPUs that can never be pinned: {unpinned}"))
        kept = sum(isinstance(decision, Admitted) for _, decision in decisions or ())
        count = "not checked" if pods is None else f"{kept} of {len(pods)}"
        print(f"Running pods that are admitted again: {count}\n")
    more = {
        "starts": not stops,
        "neverPinned": unpinned,
        "pods": pods,
        "approximate": not is_modelled(proposal.config.version),
        "warnings": warnings,
    }
    findings = [*stops, *lost_pods(proposal, decisions or ()), *cautions(proposal)]
    report_findings(findings, output, fail_on, more)


def _read_proposal(
    machine: list[str] | None,
    sources: list[str] | None,
    version: str | None,
    saved: "KubeletState | None",
) -> tuple["Proposal", list[str]]:
    """Return the proposal, and a warning for each assumption made."""
    from numawise.audit.preflight import Proposal
    from numawise.formats.kubelet.config import proposed_config
    from numawise.formats.machines.machine import describe_machine
    from numawise.formats.machines.requirements import assumptions, machine_for

    settings = load_settings(sources, saved)
    config, refused = proposed_config(settings.values)
    config, found = with_version(config, version, saved), describe_machine(machine or ())
    hardware = machine_for(found, config, has_state=bool(saved))
    proposal = Proposal(machine=hardware, config=config, refused=refused)
    assumed = [*assumptions(found), *settings.warnings]
    if saved is None:
        return proposal, assumed
    return replace(
        proposal,
        node=saved.node.name if saved.node else "",
        checkpoints=saved.checkpoints,
        damage=saved.damage,
        names={uid: pod.full_name for uid, pod in (saved.pods or {}).items()},
    ), assumed


def _pod_json(pod: "Pod", decision: Decision) -> dict[str, object]:
    admitted = isinstance(decision, Admitted) if isinstance(decision, Admitted | Refused) else None
    reason = decision.reason if isinstance(decision, Refused) else None
    return {"name": pod.name, "namespace": pod.namespace, "admitted": admitted, "reason": reason}
