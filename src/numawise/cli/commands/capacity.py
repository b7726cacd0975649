"""`numawise capacity`: how many more of these fit?"""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
)
from numawise.cli.options.described import MachinesOption, NodeFlags, OfferOption, SettingsOption
from numawise.cli.options.pod_argument import POD_HELP, load_with_pods
from numawise.cli.views.caveats import warn_about_nodes, warn_unevaluated
from numawise.cli.views.claims import claims_json, known, note_chosen
from numawise.cli.views.decisions import shortfall_json
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    note_approximate,
    print_table,
    printable,
    show,
    warn,
    warned,
)
from numawise.cli.views.progress import progress
from numawise.cli.views.unknown import draw_unknown
from numawise.model.errors import first_few
from numawise.model.resources import PODS, describe_amount, format_quantity

if TYPE_CHECKING:
    from numawise.cluster.view import NodeView
    from numawise.model.pod import Pod
    from numawise.planning.capacity import NodeCapacity

_ROWS = 20
_TOTALS = "the node's totals"
_ORDER_MATTERS = (
    "its rules limit the replicas by several labels at once, so the count is for one valid order"
    " of binding, and others may give more or fewer"
)


def capacity(
    pod: Annotated[str, typer.Argument(metavar="POD", help=POD_HELP)],
    sources: ClusterArgument = None,
    machine: MachinesOption = None,
    kubelet_config: SettingsOption = None,
    devices: OfferOption = None,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Count how many more replicas would be admitted, against how many fit by totals.

    Changes nothing. Exits with 1 if not one more fits.
    """
    from numawise.cluster.view import node_views
    from numawise.formats.objects.markers import OWN_LABELS
    from numawise.formats.objects.replicas import tied_node, tied_to
    from numawise.model.volumes import VolumeClaim
    from numawise.planning.capacity import capacities, is_daemon, stranded_by_reason
    from numawise.planning.copies import copies_of
    from numawise.planning.replicas import unknown_for, whole_gangs
    from numawise.planning.shares import depends_on_order

    flags = NodeFlags(machine, kubelet_config, devices)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace, flags)
    cluster, asked = load_with_pods(pod, source, namespace, more=True)
    if is_daemon(asked.pod) and tied_node(asked.pod):
        asked = replace(asked, pod=tied_to(asked.pod, map(tied_node, asked.pods)))
    cluster, copies = copies_of(cluster, asked, OWN_LABELS)
    subject, gang = copies.pod, copies.gang
    warn([asked.fault] if asked.fault else [])
    cluster = source.described(cluster, [replace(subject, node_name=""), *copies.members])
    warn_unevaluated({one.full_name: one for one in (subject, *copies.members)}.values())
    claims = list(cluster.all(VolumeClaim))
    with progress("Counting replicas"):
        nodes = capacities(views := node_views(cluster), subject, claims)
        whole = whole_gangs(views, copies, claims)
    if depends_on_order(views, subject):
        warn([f"{subject.full_name}: {_ORDER_MATTERS}"])
    warn_about_nodes(view for view in views if view.assumed or view.doubts)
    warn(f"{subject.full_name}: {one.unpinned}" for one in nodes if one.unpinned)
    warn(f"{subject.full_name}: {one.doubt}" for one in islice((n for n in nodes if n.doubt), 1))
    replicas, by_reason = sum(one.replicas for one in nodes), stranded_by_reason(nodes)
    if unknown := unknown_for(views, copies.members):
        warn([f"more gangs may fit on unknown nodes: {first_few(list(unknown))}"])
    replicas = whole * gang.minimum.count if gang else replicas
    data = {
        "name": subject.name,
        "namespace": subject.namespace,
        "replicas": replicas,
        "gangs": {"size": gang.minimum.count, "count": whole} if gang else None,
        "byTotals": sum(one.by_totals for one in nodes),
        "unknown": sum(one.unknown for one in nodes),
        "approximate": any(one.approximation and one.by_totals for one in nodes)
        or _is_uncounted(subject, nodes),
        "stranded": [
            {
                "reason": reason,
                "nodes": len(group),
                "replicas": (lost := sum(one.stranded for one in group)),
                "resources": {r: format_quantity(r, n) for r, n in _worth(subject, lost)},
            }
            for reason, group in by_reason.items()
        ],
        "nodes": [] if output is Format.TABLE else list(map(_entry, nodes)),
        "warnings": warned,
    }
    if gang and output is Format.TABLE:
        head = f"Whole gangs like {gang.name}, of {gang.minimum.count:,} pods,"
        head += f" that {'are known to ' * bool(unknown)}fit: {whole:,}."
        print(printable(head), end="\n\nOne by one: ")
    show(output, data, lambda: _draw(subject, views, nodes, by_reason))
    if not replicas:
        raise typer.Exit(Exit.REFUSED)


def _worth(pod: "Pod", replicas: int) -> list[tuple[str, int]]:
    """Return what so many replicas request, and the devices of their own, by DeviceClass."""
    devices: Counter[str] = Counter()
    named = {one.name for one in pod.claims if not one.template}
    for need in pod.constraints.claims:
        for request in need.requests if need.name not in named else ():
            devices[request.device_class] += request.count
    amounts = *pod.shape.requests.items(), *devices.items()
    return [(r, n * replicas) for r, n in amounts if n and r != PODS]


def _entry(one: "NodeCapacity") -> dict[str, object]:
    refusal = one.refusal
    return {
        "name": one.node,
        "replicas": one.replicas,
        "byTotals": one.by_totals,
        "unknown": one.unknown,
        "unpinned": one.unpinned or None,
        "reason": refusal.reason if refusal else None,
        "message": refusal.message if refusal else None,
        "shortfalls": list(map(shortfall_json, refusal.shortfalls)) if refusal else [],
        "approximate": bool(one.approximation),
        "claims": [
            claim | {"replica": replica}
            for replica, claims in enumerate(one.claims)
            for claim in claims_json(c for c in claims if c.is_new or not replica)
        ],
    }


def _is_uncounted(pod: "Pod", nodes: list["NodeCapacity"]) -> bool:
    """Tell whether replicas were admitted without devices for one of their claims."""
    wanted = {one.name for one in pod.claims}
    firsts = (one.claims[0] if one.claims else () for one in nodes if one.replicas)
    return any(wanted - {claim.name for claim in first} for first in firsts)


def _headline(pod: "Pod", nodes: list["NodeCapacity"]) -> str:
    replicas, by_totals = sum(n.replicas for n in nodes), sum(n.by_totals for n in nodes)
    unknown, totals = sum(n.unknown for n in nodes), f"{by_totals:,} would fit by totals"
    if replicas and not unknown and _is_uncounted(pod, nodes):
        head = f"At most {replicas:,} more of {pod.full_name} would be admitted"
        return f"{head}, as its claimed devices were not counted; {totals}."
    if not unknown:
        return f"{replicas:,} more of {pod.full_name} would be admitted; {totals}."
    if replicas:
        head = f"At least {replicas:,} more of {pod.full_name} would be admitted"
    else:
        head = f"It is unknown how many more of {pod.full_name} would be admitted"
    rest = f", and the verdict on {unknown:,} of those is unknown" * (unknown < by_totals)
    return f"{head}; {totals}{rest}."


def _draw(
    pod: "Pod",
    views: Sequence["NodeView"],
    nodes: list["NodeCapacity"],
    by_reason: dict[str, list["NodeCapacity"]],
) -> None:
    from numawise.planning.capacity import is_daemon

    print(printable(_headline(pod, nodes)), end="\n\n")
    claims = [claim for one in nodes for replica in one.claims for claim in known(replica)]
    if devices := {device.id for claim in claims for _, device in claim.devices}:
        counts = Counter(device.driver for device in devices)
        each = ", ".join(f"{count:,} of {driver}" for driver, count in sorted(counts.items()))
        unaligned = sum(one.unaligned for one in nodes)
        rest = f" {unaligned:,} of the replicas would not be aligned." * bool(unaligned)
        print(printable(f"Their devices, which -o json lists: {each}.{rest}"), end="\n\n")
    full = "a DaemonSet runs one pod on each node" if is_daemon(pod) else _TOTALS
    print_table(["NODES", "REPLICAS", "BY TOTALS", "WHAT STOPS THE NEXT"], _rows(nodes, full))
    rows = [
        [
            reason,
            f"{len(group):,}",
            f"{(lost := sum(one.stranded for one in group)):,}",
            ", ".join(f"{describe_amount(r, n)} {r}" for r, n in _worth(pod, lost)),
        ]
        for reason, group in by_reason.items()
    ]
    if rows:
        print()
        print_table(["STRANDED BY", "NODES", "REPLICAS", "FREE, BUT OUT OF REACH"], rows)
    unknown = (view for view, one in zip(views, nodes, strict=True) if one.unknown)
    draw_unknown(unknown, "add `--machine FILE`")
    sys.stdout.flush()
    note_chosen(claims)
    note_approximate("nodes", (n.approximation for n in nodes if n.by_totals > n.unknown))


def _rows(nodes: list["NodeCapacity"], full: str) -> list[list[str]]:
    """Give identical nodes one row, with those that strand the most first."""
    groups: dict[tuple[int, int, str, bool], list[str]] = {}
    for one in nodes:
        why = full if one.replicas else _TOTALS
        why = f"{one.refusal.reason}: {one.refusal.message}" if one.refusal else why
        groups.setdefault((one.replicas, one.by_totals, why, bool(one.unknown)), []).append(
            one.node
        )
    ranked = sorted(groups, key=lambda k: ((k[0] - k[1]) * len(groups[k]), -k[0] * len(groups[k])))
    rows = []
    for key in ranked[:_ROWS]:
        names, each = first_few(groups[key], 1), " each" * (len(groups[key]) > 1)
        replicas = f"{'at least ' * key[3]}{key[0]:,}{each}" if key[0] or not key[3] else "unknown"
        rows.append([names, replicas, f"{key[1]:,}{each}", key[2]])
    if rest := ranked[_ROWS:]:
        counts = [key[:2] for key in rest for _ in groups[key]]
        sums = (f"{sum(column):,} in all" for column in zip(*counts, strict=True))
        rows.append([f"{len(counts):,} others", *sums, "see -o json"])
    return rows
