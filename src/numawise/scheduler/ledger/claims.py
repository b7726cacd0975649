"""The DRA objects, and the waiting pods whose needs depend on each."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject, Inventory, exclusive
from numawise.cluster.dra.needs import with_needs
from numawise.cluster.dra.rivals import rival_schedulers
from numawise.cluster.view import NodeView
from numawise.model.dra import FREEING, Claim, ClaimTemplate, DeviceClass, DeviceId, NodeDevices
from numawise.model.pod import Pod
from numawise.model.resources import is_extended


class Claims:
    def __init__(self, scheduler: str, choosing: bool) -> None:
        """`choosing` says that we allocate the claims of this scheduler's pods."""
        self.inventory = Inventory()
        self._scheduler, self.choosing = scheduler, choosing
        self.waiting: dict[str, Pod] = {}
        """Our unbound pods that have claims, by key."""
        self._users: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """Their keys, by the namespace and name of each claim and template."""

    def put_pod(self, pod: Pod) -> set[str]:
        """Add, update or remove a pod. Return the keys of the others that name a claim of its."""
        if old := self.waiting.pop(pod.key, None):
            for name in _names(old):
                self._users[name].discard(pod.key)
                if not self._users[name]:
                    del self._users[name]
        if is_waiting := bool(pod.claims) and self._is_ours(pod):
            self.waiting[pod.key] = pod
            for name in _names(pod):
                self._users[name].add(pod.key)
        if is_waiting == (old is not None):
            return set()
        sharers = (self._sharers(pod.namespace, own.claim) for own in pod.claims if own.claim)
        return {key for keys in sharers if len(keys) <= 2 for key in keys} - {pod.key}

    def users(self, changed: DraObject) -> list[str]:
        """Return the keys of the waiting pods whose needs may depend on this object."""
        match changed:
            case Claim():
                return list(self._sharers(changed.namespace, changed.name))
            case ClaimTemplate():
                return list(self._users.get((changed.namespace, f"/{changed.name}"), ()))
        return list(self.waiting) if isinstance(changed, DeviceClass) else []

    def may_concern(self, pod: Pod) -> bool:
        """Tell whether the pod has claims, or asks for a resource that DRA may serve."""
        asks = pod.shape.has_claims or any(map(is_extended, pod.shape.container_requests))
        return asks and bool(self.inventory)

    def resolved(self, pod: Pod) -> Pod:
        """Return the pod with its claims as they are now. Copies of it are kept in many places."""
        if not (pod.claims and self.inventory and self._is_ours(pod)):
            return pod
        if (stored := self.waiting.get(pod.key)) and all(own.claim for own in stored.claims):
            pod = replace(pod, claims=stored.claims)
        names = ((pod.namespace, own.claim) for own in pod.claims)
        shared = [name for name in names if self._sharers(*name) - {pod.key}]
        return self.inventory.resolved(pod, shared, choosing=self.choosing)

    def cleared(self, view: NodeView, pod: Pod) -> tuple[NodeView, Pod]:
        """Return the node and the pod as they would be if its claims were not allocated."""
        own = self.of(pod).values()
        freed = {device for claim in own for device in exclusive(claim)}
        held = frozenset(one for one in view.dra.held if one[0] not in freed) if view.dra else None
        claims = {(one.namespace, one.name): replace(one, allocation=None) for one in own}
        pod = with_needs(pod, claims, self.inventory.templates, self.inventory.classes)
        return replace(view, dra=view.dra and replace(view.dra, held=held)), pod

    def with_freeing(
        self, dra: NodeDevices, node: str, has_ended: Callable[[str], bool]
    ) -> NodeDevices:
        """Mark the devices whose pods have gone, so that no other pod is evicted for them."""
        unowned = {device for device, holder in dra.held if not holder}
        claims = self.inventory.claims_on(node) if unowned else ()
        left = (c for c in claims if c.reserved_for and all(map(has_ended, c.reserved_for)))
        if not (freeing := unowned.intersection(d for claim in left for d in exclusive(claim))):
            return dra
        held = dra.held - {(d, "") for d in freeing} | {(d, FREEING) for d in freeing}
        return replace(dra, held=held)

    def is_lacking(self, pod: Pod) -> bool:
        """Tell whether a claim, template or class of the pod's is missing or being deleted."""
        return any(need.missing for need in self.resolved(pod).constraints.claims)

    def withdrawn(self, pod: Pod, view: NodeView) -> DeviceId | None:
        """Return a device that we gave the pod, and that its driver no longer offers."""
        offered = view.dra.offer.by_id if view.dra else {}
        ours = (one for one in self.of(pod).values() if one.allocated_for == pod.uid)
        return next((d for claim in ours for d in exclusive(claim) if d not in offered), None)

    def of(self, pod: Pod) -> dict[str, Claim]:
        """Return those of the pod's claims that exist, by the pod's name for each."""
        found = (
            (own.name, self.inventory.claims.get((pod.namespace, own.claim))) for own in pod.claims
        )
        return {name: claim for name, claim in found if claim}

    def given_twice(self, pod: Pod, node: str) -> DeviceId | None:
        """Return a device of the pod's that another claim has too, if its own is not in use yet."""
        own = {one for one in self.of(pod).values() if set(one.reserved_for) <= {pod.uid}}
        devices = sorted(device for claim in own for device in exclusive(claim))
        theirs = self.held_by_others(pod, node) if devices else set()
        return next((one for one in devices if one in theirs or devices.count(one) > 1), None)

    def held_by_others(self, pod: Pod, node: str) -> set[DeviceId]:
        own = self.of(pod).values()
        others = (claim for claim in self.inventory.claims_on(node) if claim not in own)
        return {device for claim in others for device in exclusive(claim)}

    def rivals(self, view: NodeView | None) -> tuple[str, ...]:
        return rival_schedulers(map(self.inventory.resolved, view.pods if view else ()))

    def _sharers(self, namespace: str, claim: str) -> set[str]:
        return self._users.get((namespace, claim), set())

    def _is_ours(self, pod: Pod) -> bool:
        return pod.scheduler_name == self._scheduler and not (pod.node_name or pod.finished)


def _names(pod: Pod) -> set[tuple[str, str]]:
    """A template's name starts with a slash, which no claim's can."""
    return {(pod.namespace, own.claim or f"/{own.template}") for own in pod.claims}
