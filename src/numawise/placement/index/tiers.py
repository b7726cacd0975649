"""Node tiers, which outrank the strategy: alignment, then NUMA node count. Lowest is best."""

import math
from collections.abc import Hashable
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.pins import Pins, may_need_alignment, pinnable_anywhere
from numawise.admission.topology.alignment import floats
from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.peers import PeerRules, Peers
from numawise.model.pod import Constraints, Pod
from numawise.model.resources import may_be_device
from numawise.placement.claims import needs_on, unmet_claim, without_claims
from numawise.placement.constraints import (
    CORDONED,
    NODE_AFFINITY,
    NODE_SELECTOR,
    UNTOLERATED_TAINT,
    VOLUME_NODE_AFFINITY,
    is_down,
    unmet_constraint,
    unmet_constraints,
)
from numawise.placement.fit import has_unseen_devices, policy_mismatch

MAX_WIDTH = 127
"""Placements wider than this rank alike."""
NO_FIT = math.inf
NOT_ALIGNED = 2 * (MAX_WIDTH + 1)


def tier(pod: Pod, found: Fit) -> float:
    if not found.fits:
        return NO_FIT
    return _alignment(pod, found.pins_aligned) + min(max(len(found.numa), 1), MAX_WIDTH)


def best_alignment(view: NodeView, pod: Pod) -> float:
    """Return the least that alignment adds to the tier on this node, whatever runs there."""
    shape = pod.shape
    if unmet_constraint(view.node, pod.constraints) or policy_mismatch(view, pod):
        return NO_FIT
    if pod.constraints.claims and unmet_claim(view, pod.constraints.claims):
        return NO_FIT
    if not view.states:
        return NO_FIT if view.pinnable(shape).needs_alignment else 0
    setup = view.state.setup
    if floats(setup, shape):
        return _alignment(pod, False)
    if (view.dra or pod.constraints.claims) and (needs := needs_on(view, pod)):
        if len(setup.machine.numa_nodes) > 1 and not all(need.ours for need in needs):
            return _alignment(pod, None)
        shape = without_claims(shape, view.served)
    return _alignment(pod, None if has_unseen_devices(setup, shape) else True)


def is_judged_by_zone(pod: Pod) -> bool:
    """Tell whether the pod takes one zone, whose free devices alone say if it can be aligned."""
    ways, needs = pinnable_anywhere(pod.shape), pod.constraints.claims
    in_one_piece = len(ways) == 1 and sum(map(bool, ways[0].containers)) == 1
    # A constraint may be one that only kube-scheduler can judge.
    return in_one_piece and all(need.ours and not need.matches for need in needs)


def obstacles(view: NodeView, pod: Pod) -> int:
    """Return what closes the node to the pod, as an addition to its `distance`.

    A node that needs only a report or a toleration is nearer than one that is too small. One that
    the pod does not select is nearer only than one that lacks a resource altogether. One that
    a claim rules out is the farthest.
    """
    unmet = {one.reason for one in unmet_constraints(view.node, pod.constraints)}
    unknown = not view.states and view.pinnable(pod.shape).needs_alignment
    mismatch = bool(policy_mismatch(view, pod))
    elsewhere = unmet & {NODE_SELECTOR, NODE_AFFINITY, VOLUME_NODE_AFFINITY}
    unselected = bool(elsewhere) or (mismatch and not unknown)
    barred = bool(unmet & {UNTOLERATED_TAINT, CORDONED})
    closed = 4 * unknown + barred * (32 if is_down(view.node) else 16) + 112 * unselected
    return closed + 512 * bool(pod.constraints.claims and unmet_claim(view, pod.constraints.claims))


def pod_traits(pod: Pod) -> Hashable:
    """Return all that `best_alignment` reads of a pod."""
    shape = pod.shape
    devices = frozenset(r for r, n in shape.container_requests.items() if n and may_be_device(r))
    flags = tuple((p.memory, p.needs_alignment, p.peak_cpus > 0) for p in pinnable_anywhere(shape))
    return on_one_node(pod.constraints), shape.qos.policy, shape.has_claims, devices, flags


def on_one_node(constraints: Constraints) -> Constraints:
    """Return what `fit` reads of the constraints. Of the rules on other pods, that is the ports."""
    return constraints if constraints.peers is None else _with_ports_only(constraints)


@lru_cache(maxsize=8192)
def _with_ports_only(constraints: Constraints) -> Constraints:
    ports = constraints.peers and constraints.peers.rules.ports
    return replace(constraints, peers=Peers(PeerRules(ports=ports)) if ports else None)


def pinned_traits(pod: Pod, pinned: Pins) -> Hashable:
    """Return all that decides the pod's tier on an unmanaged node that has room by totals."""
    shape = pod.shape
    containers = tuple((one.kind, frozenset(one.requests)) for one in shape.containers)
    return pod_traits(pod), containers, pinned.demand


def node_traits(view: NodeView) -> Hashable:
    """Return all that `best_alignment` reads of a node."""
    return view.node, view.states and view.state.setup, view.dra and (view.served,)


def _alignment(pod: Pod, aligned: bool | None) -> int:
    # Unknown alignment is no penalty if it is unknown on every node, or the pod needs none.
    shape, needs = pod.shape, pod.constraints.claims
    if aligned is not None:
        unknown = False
    elif needs:
        unknown = all(need.ours and not need.unknown for need in needs)
    else:
        unknown = may_need_alignment(shape) and not shape.has_claims
    return NOT_ALIGNED if aligned is False else unknown * (MAX_WIDTH + 1)
