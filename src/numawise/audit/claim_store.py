"""The audit's data on DRA slices and claims, updated one object at a time."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from numawise.cluster.dra.inventory import EVERY_NODE, Inventory, exclusive, mark
from numawise.cluster.dra.needs import Name
from numawise.model.dra import Claim, DeviceId, NodeDevice, Slice
from numawise.model.machine import Machine
from numawise.model.pod import Pod

NO_NODE = EVERY_NODE
"""Where findings go for a claim whose devices belong to no one node."""


class UsedClaim(Struct, frozen=True):
    claim: Claim
    pods: tuple[Pod, ...]
    """The unfinished pods that name it, bound or not."""

    @property
    def name(self) -> str:
        return f"{self.claim.namespace}/{self.claim.name}"


class NodeClaims(Struct, frozen=True):
    """What the rules need to know of DRA on one node."""

    devices: Mapping[DeviceId, NodeDevice]
    claims: Mapping[Name, UsedClaim]
    """The allocated claims that are on this node, or that its pods name."""
    own: tuple[UsedClaim, ...]
    """Those that are on this node."""
    doubles: Mapping[DeviceId, tuple[UsedClaim, ...]]
    """The devices that several claims hold. Each is given to one node only."""
    pods: tuple[Pod, ...]
    """The node's unfinished pods that have claims, with those looked up."""

    def numa_of(self, device: DeviceId) -> int | None:
        return self.devices[device].numa if device in self.devices else None


class ClaimStore:
    """Each method that changes it returns the nodes to audit again."""

    def __init__(self) -> None:
        self._inventory = Inventory()
        self._slices: dict[str, Slice] = {}
        self._pods: dict[str, Pod] = {}
        self._users: dict[Name, set[str]] = {}
        self._holders: dict[DeviceId, set[Name]] = {}
        self._allocated: dict[str, set[Name]] = {}
        """By the node that the allocation names."""

    @property
    def is_used(self) -> bool:
        """Whether some unfinished pod has claims."""
        return bool(self._pods)

    def nodes(self) -> set[str]:
        """Return the nodes that have allocated claims."""
        return self._homes(name for names in self._allocated.values() for name in names)

    def missing(self) -> list[str]:
        """Return the claims of bound pods that are not given."""
        return sorted(
            "/".join(name)
            for name, users in self._users.items()
            if name not in self._inventory.claims and any(self._pods[u].node_name for u in users)
        )

    def put_slice(self, name: str, new: Slice | None) -> set[str]:
        old = self._slices.pop(name, None)
        if new:
            self._slices[name] = new
        if old == new:
            return set()
        nodes = self._inventory.change(old, new)
        if EVERY_NODE in nodes:
            nodes |= {pod.node_name for pod in self._pods.values()}
        return nodes | ({NO_NODE} & self._allocated.keys())

    def put_claim(self, name: Name, new: Claim | None) -> set[str]:
        old, nodes = self._inventory.claims.get(name), self._touched(name)
        self._inventory.change(old, new)
        for claim, is_added in (old, False), (new, True):
            if claim and claim.allocation:
                mark(self._allocated, claim.allocation.node, name, is_added)
                for device in exclusive(claim):
                    mark(self._holders, device, name, is_added)
        return nodes | self._touched(name)

    def put_pod(self, name: str, pod: Pod | None) -> set[str]:
        new = pod if pod and pod.claims and not pod.finished else None
        old = self._pods.pop(name, None)
        if new:
            self._pods[name] = new
        nodes: set[str] = set()
        for one, is_added in ((old, False), (new, True)) if old != new else ():
            for claim in _named_by(one) if one else ():
                mark(self._users, claim, name, is_added)
                nodes |= self._homes(self._sharing(claim))
        return nodes

    def on(self, node: str, machine: Machine | None, pods: Iterable[Pod]) -> NodeClaims | None:
        if not (self._pods or self._inventory):
            return None
        inventory = self._inventory
        claiming = [pod for pod in pods if pod.claims and not pod.finished]
        listed = self._allocated.get(node, set()) | self._allocated.get(NO_NODE, set())
        own = sorted(name for name in listed if self._home(name) == node)
        named = (name for pod in claiming for name in _named_by(pod) if self._is_allocated(name))
        claims = {name: self._used(name) for name in (*own, *named)}
        doubles = {
            device: tuple(map(self._used, sorted(holders)))
            for name in own
            for device in exclusive(inventory.claims[name])
            if len(holders := self._holders[device]) > 1 and max(self._homes(holders)) == node
        }
        offered = inventory.devices(node, machine, ())
        devices = offered.offer.by_id if offered else {}
        resolved = tuple(map(inventory.resolved, claiming))
        return NodeClaims(devices, claims, tuple(claims[name] for name in own), doubles, resolved)

    def _used(self, name: Name) -> UsedClaim:
        users = sorted(self._users.get(name, ()))
        return UsedClaim(self._inventory.claims[name], tuple(self._pods[user] for user in users))

    def _is_allocated(self, name: Name) -> bool:
        return bool((claim := self._inventory.claims.get(name)) and claim.allocation)

    def _home(self, name: Name) -> str:
        """Return the node that the allocation names, or else the one that has its pools."""
        allocation = self._inventory.claims[name].allocation
        assert allocation is not None
        if allocation.node:
            return allocation.node
        pools = {(device.driver, device.pool) for _, device in allocation.devices}
        nodes = {node for pool in pools for node in self._inventory.nodes_of(pool)} - {EVERY_NODE}
        return nodes.pop() if len(nodes) == 1 else NO_NODE

    def _homes(self, names: Iterable[Name]) -> set[str]:
        return set(map(self._home, names))

    def _sharing(self, name: Name) -> set[Name]:
        """Return the claim if it is allocated, and those that hold a device of its own."""
        if not self._is_allocated(name):
            return set()
        return {name}.union(*(self._holders[d] for d in exclusive(self._inventory.claims[name])))

    def _touched(self, name: Name) -> set[str]:
        bound = {self._pods[user].node_name for user in self._users.get(name, ())} - {""}
        return bound | self._homes(self._sharing(name))


def _named_by(pod: Pod) -> list[Name]:
    return [(pod.namespace, own.claim) for own in pod.claims if own.claim]
