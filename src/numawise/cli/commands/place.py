"""`numawise place`: where do the unbound pods go?"""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
)
from numawise.cli.options.described import MachinesOption, NodeFlags, OfferOption, SettingsOption
from numawise.cli.options.destination import check_destination, write_whole
from numawise.cli.options.scoring import ShapeOption, StrategyOption, WeightsOption, scoring_of
from numawise.cli.views.caveats import warn_about_nodes, warn_unevaluated
from numawise.cli.views.claims import claims_json, note_chosen, with_devices
from numawise.cli.views.decisions import caveats_json
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    note,
    note_approximate,
    print_table,
    printable,
    show,
    warn,
    warned,
)
from numawise.cli.views.progress import progress
from numawise.cli.views.unknown import draw_unknown
from numawise.model.errors import InputError, first_few
from numawise.model.resources import describe_amount
from numawise.placement.index.strategy import DEFAULT_STRATEGY

if TYPE_CHECKING:
    from numawise.formats.snapshot.contents import Snapshot
    from numawise.model.pod import Pod
    from numawise.planning.place import Outcome, Plan

_NO_NAMESPACE = "among a cluster's files, a manifest with no metadata.namespace is in default"


def place(
    sources: ClusterArgument = None,
    machine: MachinesOption = None,
    kubelet_config: SettingsOption = None,
    devices: OfferOption = None,
    strategy: StrategyOption = DEFAULT_STRATEGY,
    weights: WeightsOption = None,
    shape: ShapeOption = None,
    save: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write a snapshot of the cluster as it would then be."),
    ] = None,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Choose a node for each unbound pod, by priority and then in input order.

    With pod/NAME, deploy/NAME and the like among the arguments, place only those. Changes nothing.
    Exits with 1 if a pod fits nowhere.
    """
    from numawise.cli.options.pod_names import named_pods, split_names, watching
    from numawise.cluster.dra.lookups import with_bound_needs
    from numawise.cluster.gangs import cluster_gangs
    from numawise.cluster.view import node_views
    from numawise.planning import place as placing
    from numawise.planning.ranking import waiting

    scoring = scoring_of(strategy, weights, shape)
    finders, sources = split_names(sources, namespace)
    flags = NodeFlags(machine, kubelet_config, devices)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace, flags)
    if save is None:
        cluster = source.load(watching(finders, source.objects()))
    elif flags:
        raise InputError("a snapshot cannot hold --machine, --kubelet-config or --devices")
    else:
        from numawise.formats.snapshot.contents import take_snapshot

        check_destination(save, sources)
        before = take_snapshot(watching(finders, source.objects("MOVING")))
        cluster = source.checked(before.cluster)
    gangs = cluster_gangs(cluster)
    asked = waiting(named_pods(finders, cluster, source, gangs) if finders else cluster.pods)
    pods = [pod for pod in asked if namespace in (None, pod.namespace)]
    if others := [one.full_name for one in asked if _is_elsewhere(one, namespace)]:
        warn([f"--namespace {namespace} leaves out {first_few(others)}: {_NO_NAMESPACE}"])
    cluster = source.described(with_bound_needs(cluster), pods)
    warn_unevaluated(pods)
    with progress("Placing pods", len(pods)) as advance:
        plan = placing.place(node_views(cluster), pods, scoring, advance, gangs)
    chosen = {outcome.node for outcome in plan.outcomes}
    warn_about_nodes(view for view in plan.views if view.node.name in chosen)
    if save is not None:
        _save(save, before, plan)
    summary = _summary(plan)
    order = {i: turn for turn, i in enumerate(plan.order)}
    entries = [_entry(outcome, order.get(i)) for i, outcome in enumerate(plan.outcomes)]
    data = {"strategy": strategy, "pods": entries, "summary": summary, "warnings": warned}
    show(output, data, lambda: _draw(plan))
    if summary["unplaced"]:
        raise typer.Exit(Exit.REFUSED)


def _is_elsewhere(pod: "Pod", namespace: str | None) -> bool:
    """Tell whether kubectl might create the pod in that namespace, where we do not."""
    return not pod.uid and pod.namespace == "default" and namespace not in (None, "default")


def _save(file: str, before: "Snapshot", plan: "Plan") -> None:
    from numawise.formats.snapshot.contents import after_placing
    from numawise.formats.snapshot.envelope import encode_snapshot

    placed = (plan.outcomes[i] for i in plan.order)
    bindings = {outcome.pod.key: outcome.node for outcome in placed if outcome.node}
    claimed = {one.pod.key: one.fit.claims for one in plan.outcomes if one.fit}
    write_whole(file, encode_snapshot(after_placing(before, bindings, plan.views, claimed)))
    if guessed := sum(any(one.is_guess for one in claimed.get(key, ())) for key in bindings):
        note(f"Pods whose devices kube-scheduler picks: {guessed:,}. {file} has one possible pick.")
    nodes = set(bindings.values())
    changed = (view.states for view in plan.views if view.node.name in nodes)
    if open_ended := sum(not states.is_certain for states in changed if states):
        note(f"Nodes that could end in several states: {open_ended:,}. {file} has one of each.")


def _message(outcome: "Outcome") -> str:
    if outcome.nearest is None:
        return outcome.message
    if _is_unknown(outcome):
        return f"no node is known to fit; the nearest is {outcome.nearest}: {outcome.message}"
    return f"no node fits; the nearest is {outcome.nearest}: {outcome.message}"


def _is_unknown(outcome: "Outcome") -> bool:
    return bool(outcome.fit and outcome.fit.is_unknown)


def _entry(outcome: "Outcome", order: int | None) -> dict[str, object]:
    return {
        "name": outcome.pod.name,
        "namespace": outcome.pod.namespace,
        "node": outcome.node,
        "order": order,
        "reason": outcome.reason,
        "message": _message(outcome),
        "aligned": outcome.aligned,
        "numa": str(outcome.numa) or None,
        "approximate": bool(outcome.approximation),
        "gang": outcome.pod.gang.name if outcome.pod.gang else None,
        "fix": outcome.fix or None,
        "claims": claims_json(outcome.fit.claims) if outcome.fit and outcome.fit.claims else [],
        **caveats_json(outcome.fit),
    }


def _summary(plan: "Plan") -> dict[str, object]:
    unplaced = sum(outcome.node is None for outcome in plan.outcomes)
    return {
        "placed": len(plan.outcomes) - unplaced,
        "unplaced": unplaced,
        "unknownNodes": sum(view.unknown is not None for view in plan.views),
        "resources": {
            name: {"requested": requested, "allocatable": allocatable}
            for name, requested, allocatable in plan.totals
        },
    }


def _rows(outcomes: list["Outcome"]) -> Iterator[list[str]]:
    above = None
    for outcome in outcomes:
        name, message = outcome.pod.full_name, _message(outcome)
        if outcome.node:
            is_repeat = message == above and outcome.fit and outcome.fit.unpinned
            text = "not pinned, as above" if is_repeat else message
            yield [
                name,
                outcome.node,
                with_devices(text, outcome.fit),
            ]
        else:
            yield [name, "-", f"{outcome.reason}: {'as above' if message == above else message}"]
        above = message


def _draw(plan: "Plan") -> None:
    from numawise.placement.fit import NOT_ALIGNED

    if not plan.outcomes:
        note("No pod is waiting for a node.")
        return
    placed = [plan.outcomes[i] for i in plan.order]
    left_out = [outcome for outcome in plan.outcomes if outcome.node is None]
    print_table(["POD", "NODE", "RESULT"], _rows(placed + left_out))
    unaligned = sum(outcome.aligned is False for outcome in placed)
    print(f"\nPlaced {len(placed):,} of {len(plan.outcomes):,}", end="")
    print(f", {unaligned:,} not aligned." if unaligned else ".", end="\n\n", flush=True)
    print_table(
        ["RESOURCE", "REQUESTED", "ALLOCATABLE", "SHARE"],
        (
            [r, describe_amount(r, used), describe_amount(r, of), f"{used * 1000 // of / 10}%"]
            for r, used, of in plan.totals
        ),
    )
    if reasons := Counter(outcome.reason for outcome in left_out if outcome.reason):
        print()
        rows = ([reason, f"{count:,}"] for reason, count in reasons.most_common())
        print_table(["LEFT OUT FOR", "PODS"], rows)
    advised = (one for one in (*placed, *left_out) if one.fix and not _is_unknown(one))
    if fixes := {(one.reason or NOT_ALIGNED, one.fix): 0 for one in advised}:
        print("", *(printable(f"{reason}: {fix}") for reason, fix in fixes), sep="\n")
    if any(outcome.nearest for outcome in left_out):
        draw_unknown(plan.views, "add `--machine FILE`")
    sys.stdout.flush()
    note_chosen(claim for one in placed if one.fit for claim in one.fit.claims)
    note_approximate("answers", (outcome.approximation for outcome in plan.outcomes))
    if reasons:
        note("For every node's reason and for remedies, run: numawise explain POD CLUSTER...")
