"""A node's states from our own report, which names every holder by UID."""

from collections.abc import Sequence

from numawise.admission.kubelet.pod_level import completed
from numawise.admission.managed.devices import beside_claims, beside_prediction, without_served
from numawise.admission.pins import pins
from numawise.admission.uncertain.states import Release, States
from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.reconcile import with_named_pods
from numawise.model.cluster import Report
from numawise.model.dra import Claimed
from numawise.model.pod import Pod
from numawise.model.resources import Resources
from numawise.model.state import NodeSetup, PodAllocation


def exact_states(
    report: Report,
    allocatable: Resources,
    history: Sequence[Pod],
    inventory: Inventory | None = None,
) -> States:
    """Replay the pods that the report lacks, in the order they were bound.

    `history` has each pod as it was bound and, marked finished, again where it ended.
    """
    states = _reported(report, allocatable, history)
    setup, listed = states.first.setup, {held.key for held in states.first.pods}
    unpinned: dict[str, PodAllocation] = {}
    for pod in history:
        key = pod.key
        if setup.managed and pod.claims and key not in listed:
            pod = _beside_its_devices(pod, report.node_name, setup, inventory)
        if pod.finished:
            if unpinned.pop(key, None) is None and states.first.allocation(key):
                states = states.without([Release(key)])
        elif key not in listed and pins(setup, pod.shape).held:
            states = states.with_pod(pod)
        elif key not in listed:
            unpinned[key] = PodAllocation(key, pod.shape.requests)
    return states.counting(list(unpinned.values())) if unpinned else states


def _beside_its_devices(pod: Pod, node: str, setup: NodeSetup, inventory: Inventory | None) -> Pod:
    """Return the pod as our agent will place it. Its binding stands in for a claim that lags."""
    machine = setup.machine
    dra = inventory.devices(node, machine, ()) if inventory else None
    if inventory is None or dra is None:
        return beside_prediction(pod, machine)
    offered, claims = dra.offer.by_id, []
    for own in pod.claims:
        claim = inventory.claims.get((pod.namespace, own.claim))
        if claim is None or claim.allocation is None:
            return beside_prediction(pod, machine)
        devices = tuple((r, offered[d]) for r, d in claim.allocation.devices if d in offered)
        claims.append(Claimed(own.name, devices))
    return beside_claims(without_served(pod, setup), claims, machine)


def unreported(
    report: Report, allocatable: Resources, history: Sequence[Pod]
) -> tuple[States, list[Pod]]:
    """Return the pods that a restarted kubelet would admit anew, and its states before them."""
    listed, latest = {held.key for held in report.state.pods}, {p.key: p for p in history}.values()
    states = _reported(report, allocatable, history)
    pods = [p for p in latest if not (p.is_over or p.key in listed)]
    return states.without(Release(pod.key) for pod in latest if pod.finished), pods


def _reported(report: Report, allocatable: Resources, history: Sequence[Pod]) -> States:
    bound = [pod for pod in history if not pod.finished]
    leaving = frozenset(pod.key for pod in bound if pod.terminating)
    return States(completed(with_named_pods(report, allocatable, bound), bound), leaving)
