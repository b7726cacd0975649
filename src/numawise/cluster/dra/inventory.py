"""A cluster's DRA objects, kept so that one node or pod can be looked up quickly."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import TypeVar

from msgspec.structs import astuple, replace

from numawise.cluster.dra.needs import Name, with_needs
from numawise.cluster.dra.offers import current, offer_of
from numawise.cluster.dra.slots import SlotNode, slots_for, widest, with_slots
from numawise.model.cluster import Cluster
from numawise.model.dra import (
    SLOT,
    Claim,
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    NodeDevices,
    Offer,
    PublishedDevice,
    Slice,
    TaintRule,
    Unlisted,
)
from numawise.model.errors import first_few
from numawise.model.machine import Machine
from numawise.model.pod import Pod

K = TypeVar("K")
V = TypeVar("V")
DraObject = Slice | DeviceClass | Claim | ClaimTemplate | TaintRule
EVERY_NODE = ""
_Pool = tuple[str, str]


class Inventory:
    def __init__(self, objects: Iterable[object] = ()) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.claims: dict[Name, Claim] = {}
        self.templates: dict[Name, ClaimTemplate] = {}
        self._slices: defaultdict[_Pool, dict[str, Slice]] = defaultdict(dict)
        self._pools: defaultdict[str, Counter[_Pool]] = defaultdict(Counter)
        """By node, how many slices each pool has there."""
        self._holders: dict[_Pool, set[Name]] = {}
        self._offers: dict[str, tuple[Machine | None, Offer]] = {}
        self._rules: dict[tuple[str, ...], set[str]] = {}
        """The names of the taint rules that repel, by the driver, pool and device they select."""
        self._unlisted: set[str] = set()
        for one in objects:
            if isinstance(one, DraObject):
                self.change(None, one)
            elif isinstance(one, Unlisted):
                self._unlisted.add(one.kind)

    def __bool__(self) -> bool:
        return bool(self.classes or self.claims or self.templates or self._slices)

    def change(self, old: DraObject | None, new: DraObject | None) -> set[str]:
        """Replace an object. Return the nodes whose devices may differ, or `EVERY_NODE`."""
        nodes: set[str] = set()
        for one, is_added in (old, False), (new, True):
            match one:
                case Slice():
                    nodes |= self._put_slice(one, is_added)
                case Claim():
                    nodes |= self._put_claim(one, is_added)
                case DeviceClass():
                    _put(self.classes, one.name, one if is_added else None)
                    self._offers.clear()
                    nodes.add(EVERY_NODE)
                case TaintRule(repels=True):
                    mark(self._rules, (one.driver, one.pool, one.device), one.name, is_added)
                    self._offers.clear()
                    nodes.add(EVERY_NODE)
                case ClaimTemplate():
                    _put(self.templates, (one.namespace, one.name), one if is_added else None)
        return nodes

    def _put_slice(self, one: Slice, is_added: bool) -> set[str]:
        pool = one.driver, one.pool
        nodes = {one.node, *self.nodes_of(pool)}
        _put(self._slices[pool], one.name, one if is_added else None)
        self._pools[one.node][pool] += 1 if is_added else -1
        if not self._slices[pool]:
            del self._slices[pool]
        if not self._pools[one.node][pool]:
            del self._pools[one.node][pool]
        if not self._pools[one.node]:
            del self._pools[one.node]
        for node in list(self._offers) if EVERY_NODE in nodes else nodes:
            self._offers.pop(node, None)
        return nodes

    def _put_claim(self, one: Claim, is_added: bool) -> set[str]:
        name = one.namespace, one.name
        _put(self.claims, name, one if is_added else None)
        pools = {(d.driver, d.pool) for _, d in one.allocation.devices} if one.allocation else ()
        for pool in pools:
            mark(self._holders, pool, name, is_added)
        return {node for pool in pools for node in self.nodes_of(pool)}

    def _pools_at(self, node: str) -> list[_Pool]:
        return [*self._pools.get(node, ()), *self._pools.get(EVERY_NODE, ())]

    def nodes_of(self, pool: _Pool) -> set[str]:
        return {one.node for one in self._slices.get(pool, {}).values()}

    def devices(
        self, node: str, machine: Machine | None, pods: Iterable[Pod]
    ) -> NodeDevices | None:
        """Return what the node offers and who holds it, given the pods that are bound there."""
        pools = self._pools_at(node)
        if not pools:
            return None
        if (known := self._offers.get(node)) is None or known[0] != machine:
            offer = offer_of(list(self._published(node, pools)), machine, self.classes.values())
            known = self._offers[node] = machine, offer
        users: defaultdict[Name, list[str]] = defaultdict(list)
        for pod in pods:
            for own in pod.claims:
                users[pod.namespace, own.claim].append(pod.key)
        held = set()
        for claim in self.claims_on(node):
            keys = users.get((claim.namespace, claim.name), [])
            freed_by = keys[0] if len(keys) == 1 and len(claim.reserved_for) <= 1 else ""
            held |= {(device, freed_by) for device in exclusive(claim) if device in known[1].by_id}
        return NodeDevices(known[1], frozenset(held))

    def claims_on(self, node: str) -> list[Claim]:
        """Return the allocated claims that have a device of one of the node's pools."""
        pools = self._pools_at(node)
        names = {name for pool in pools for name in self._holders.get(pool, ())}
        return [self.claims[name] for name in sorted(names)]

    def published(self, node: str) -> list[PublishedDevice]:
        return list(self._published(node, self._pools.get(node, ())))

    def _published(self, node: str, pools: Iterable[_Pool]) -> Iterator[PublishedDevice]:
        for one in current(s for pool in set(pools) for s in self._slices[pool].values()):
            if one.node == node:
                yield from map(self._tainted, one.devices) if self._rules else one.devices
            elif not one.node:
                why = "it is not tied to one node"
                yield from (replace(device, unmodelled=why) for device in one.devices)

    def _tainted(self, device: PublishedDevice) -> PublishedDevice:
        selectors = product(*(("", part) for part in astuple(device.id)))
        if not self._rules.keys().isdisjoint(selectors):
            return replace(device, unmodelled="a DeviceTaintRule taints it")
        return device

    def resolved(self, pod: Pod, shared: Iterable[Name] = (), *, choosing: bool = True) -> Pod:
        if not pod.claims or self._unlisted - {"ResourceClaimTemplate"}:
            return pod
        if self._unlisted and any(own.template and not own.claim for own in pod.claims):
            return pod
        lookups = self.claims, self.templates, self.classes
        return with_needs(pod, *lookups, shared=frozenset(shared), choosing=choosing)


def exclusive(claim: Claim) -> list[DeviceId]:
    """Return the devices that no other claim may have."""
    own = claim.allocation
    return [device for _, device in own.devices if device not in own.shared] if own else []


def with_claims(cluster: Cluster) -> Cluster:
    """Look up the claims of the pods that wait. With no DRA object given, they stay unevaluated."""
    if not (inventory := Inventory(cluster.others)):
        return cluster
    waiting = [pod for pod in cluster.pods if pod.claims and not (pod.node_name or pod.finished)]
    names = Counter(
        (pod.namespace, own.claim) for pod in waiting for own in pod.claims if own.claim
    )
    shared = frozenset(name for name, count in names.items() if count > 1)
    found = {pod.key: inventory.resolved(pod, shared) for pod in waiting}
    slotted = _with_slots(cluster, inventory, [pod for pod in found.values() if not pod.uid])
    found |= {pod.key: pod for pod in slotted}
    warnings = cluster.warnings
    if slotted:
        names_given = first_few([pod.full_name for pod in slotted])
        warnings += (f"pods yet to be created get {SLOT}, as our webhook adds it ({names_given})",)
    pods = tuple(found.get(pod.key, pod) for pod in cluster.pods)
    return replace(cluster, pods=pods, warnings=warnings)


def _with_slots(cluster: Cluster, inventory: Inventory, pods: list[Pod]) -> list[Pod]:
    """Return those of the pods that the webhook would change, as it would leave them."""
    reported = {one.node_name: widest(one.state.setup) for one in cluster.reports if pods}
    nodes = [
        SlotNode(most, inventory.published(node.name))
        for node in (cluster.nodes if pods else ())
        if (most := reported.get(node.name) or node.allocatable.amount(SLOT))
    ]
    if not nodes:
        return []

    def kind_of(pod: Pod) -> object:
        parts = tuple(own.parts for own in pod.claims)
        return pod.shape, pod.constraints.claims, parts, pod.declines_slots

    shapes = {
        kind: with_slots(pod.shape, slots)
        for kind, pod in {kind_of(pod): pod for pod in pods}.items()
        if (slots := slots_for(pod, inventory.classes, nodes))
    }
    return [replace(pod, shape=shape) for pod in pods if (shape := shapes.get(kind_of(pod)))]


def _put(known: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        known.pop(key, None)
    else:
        known[key] = value


def mark(index: dict[K, set[V]], key: K, value: V, is_added: bool) -> None:
    """Add the value under the key, or remove it. No key is left with an empty set."""
    if is_added:
        index.setdefault(key, set()).add(value)
    elif key in index:
        index[key].discard(value)
        if not index[key]:
            del index[key]
