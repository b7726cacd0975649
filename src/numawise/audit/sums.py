"""Katalyst's three anomaly rules, under Katalyst's names."""

from collections import defaultdict
from collections.abc import Iterator

from numawise.audit.node_data import NodeData, amount_text, check_writer, is_numa_binding
from numawise.model.finding import Finding, Severity
from numawise.model.resources import CPU, MEMORY, format_quantity, may_be_device

NUMA_EXCLUSIVE = "NumaExclusiveAnomaly"
ALLOCATABLE_SUM = "AllocatableSumAnomaly"
POD_ALLOCATION_SUM = "PodAllocationSumAnomaly"


def numa_exclusive(node_data: NodeData) -> Iterator[Finding]:
    for report, held in node_data.listings:
        bound = [(holder, pod) for holder, pod in held if pod and is_numa_binding(pod)]
        for zone in report.zones:
            here = [pod for holder, pod in bound if zone.id in holder.zones]
            owner = next((pod for pod in here if pod.shape.qos.numa_exclusive), None)
            if owner and len(here) > 1:
                yield node_data.finding(
                    NUMA_EXCLUSIVE,
                    Severity.ERROR,
                    zone=zone.id,
                    pods=(pod.full_name for pod in here),
                    expected=f"{owner.full_name} alone, as it is numa_exclusive",
                    seen=f"the {report.kind} lists {len(here)} numa_binding pods",
                    remedy="delete the pods that came later, so that they are placed again",
                )


def allocatable_sum(node_data: NodeData) -> Iterator[Finding]:
    if node_data.node is None:
        return
    cpu, memory = node_data.node.allocatable.get(CPU), node_data.node.capacity.get(MEMORY)
    for report in node_data.reports:
        totals, wrong = report.totals, []
        # The static policy rounds reserved CPUs up.
        if cpu is not None and totals.get(CPU) not in (None, cpu, cpu // 1000 * 1000):
            wrong.append((f"{amount_text(CPU, cpu)}, the Node's allocatable", CPU))
        if memory is not None and totals.amount(MEMORY) > memory:
            limit = format_quantity(MEMORY, memory)
            wrong.append((f"at most {limit} of memory, the Node's capacity", MEMORY))
        for expected, resource in wrong:
            total = format_quantity(resource, totals[resource])
            yield node_data.finding(
                ALLOCATABLE_SUM,
                Severity.ERROR,
                expected=expected,
                seen=f"allocatable {resource} in the {report.kind} adds up to {total}",
                remedy="make the kubelet and the report's writer reserve the same; if they do, "
                + check_writer(report),
            )


def pod_allocation_sum(node_data: NodeData) -> Iterator[Finding]:
    for report, held in node_data.listings:
        parts: defaultdict[tuple[int, str], list[tuple[str, int]]] = defaultdict(list)
        for holder, pod in held:
            counts = not report.binding_only or is_numa_binding(pod)
            for zone, resource, amount in holder.amounts:
                if counts or may_be_device(resource):
                    parts[zone, resource].append((holder.name, amount))
        offers = {zone.id: zone.allocatable for zone in report.zones}
        stated = {resource for offer in offers.values() for resource in offer}
        for (zone, resource), shares in parts.items():
            total, offer = sum(amount for _, amount in shares), offers[zone]
            if offer and resource in stated and total > offer.amount(resource):
                limit, total_text = (
                    format_quantity(resource, n) for n in (offer.amount(resource), total)
                )
                yield node_data.finding(
                    POD_ALLOCATION_SUM,
                    Severity.ERROR,
                    zone=zone,
                    pods=(name for name, _ in shares),
                    expected=f"at most {limit} of {resource}, the zone's allocatable",
                    seen=f"pods in the {report.kind} hold {total_text}",
                    remedy="move a pod off this NUMA node; if they do fit, " + check_writer(report),
                )
