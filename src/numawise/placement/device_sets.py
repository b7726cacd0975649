"""Claimed devices as amounts of resources, for the code that narrows a search by counting."""

from collections import Counter
from functools import lru_cache
from hashlib import blake2b

from numawise.cluster.dra.offers import selected
from numawise.cluster.view import NodeView
from numawise.model.dra import Need, NodeDevice
from numawise.model.resources import NO_RESOURCES, Resources


class DeviceSet(str):
    """The name of a resource that stands for the DRA devices that some selectors match."""

    selectors: tuple[str, ...]


@lru_cache(maxsize=4096)
def claimed_by(needs: tuple[Need, ...]) -> Resources:
    """Return the devices that a pod surely takes. Another pod may bring those of a shared claim."""
    counts: Counter[str] = Counter()
    for request in (one for need in needs if not need.shared for one in need.requests):
        digest = blake2b(repr(request.selectors).encode(), digest_size=16).hexdigest()
        name = DeviceSet(f"claimed/{digest}")
        name.selectors = request.selectors
        counts[name] += request.count
    return Resources(sorted(counts.items())) if counts else NO_RESOURCES


def devices_in(view: NodeView, selectors: tuple[str, ...]) -> tuple[NodeDevice, ...] | None:
    """Return the matching devices, free or not; None if only kube-scheduler can count them."""
    found = selected(view.dra.offer, selectors) if view.dra else ()
    if isinstance(found, str) or any(device.published.unmodelled for device in found):
        return None
    return found


def free_for(view: NodeView, needs: tuple[Need, ...]) -> dict[str, int]:
    """Return how many are free of each set in `claimed_by`. Empty if they are not counted here."""
    if any(devices_in(view, one.selectors) is None for need in needs for one in need.requests):
        return {}
    taken = view.dra.taken if view.dra else ()
    return {name: sum(d.id not in taken for d in _of(view, name)) for name in claimed_by(needs)}


def freed_by(view: NodeView, name: str) -> Counter[str]:
    """Return, by pod key, how many devices of the set each pod's exit frees."""
    ids = {device.id for device in _of(view, name)}
    return Counter(key for one, key in (view.dra.held if view.dra else ()) if key and one in ids)


def _of(view: NodeView, name: str) -> tuple[NodeDevice, ...]:
    assert isinstance(name, DeviceSet)
    return devices_in(view, name.selectors) or ()
