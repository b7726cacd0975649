"""Dynamic Resource Allocation: the devices that drivers publish, and the claims on them."""

from functools import cached_property

from msgspec import Struct

STANDARD = "resource.kubernetes.io/"
PCIE_ROOT = f"{STANDARD}pcieRoot"
CLASS_RESOURCE = f"deviceclass.{STANDARD}"
"""With a class's name, the extended resource that every DeviceClass serves."""
SLOT = "numawise.io/gpu-slot"
"""An empty device beside each DRA GPU. The kubelet aligns a pod's CPUs with those that it gets."""
EXTENDED = "extended-resources"
"""What we call the claim that kube-scheduler makes for a pod's extended resources."""
GPU_SLOTS = "numawise.io/gpu-slots"
"""The label that tells whether a DeviceClass is of GPUs, and the annotation to decline slots."""
FREEING = "-"
"""In `NodeDevices.held`, the holder of a device whose pods have gone. Kubernetes soon frees it."""


class DeviceId(Struct, frozen=True, order=True):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"


class Version(Struct, frozen=True):
    text: str


Value = bool | int | str | Version | tuple[bool | int | str | Version, ...]


class PublishedDevice(Struct, frozen=True, dict=True, cache_hash=True):
    id: DeviceId
    attributes: tuple[tuple[str, Value], ...] = ()
    """By full name, which has the driver's domain if the slice gives none."""
    capacity: tuple[tuple[str, str], ...] = ()
    """Quantities as they are written, by full name."""
    unmodelled: str = ""
    """What makes its allocation more than taking it, such as counters or a taint."""
    allows_multiple: bool = False
    """Its `allowMultipleAllocations`, which a selector can read."""

    @cached_property
    def values(self) -> dict[str, Value]:
        return dict(self.attributes)


class Slice(Struct, frozen=True):
    name: str
    driver: str
    pool: str
    generation: int
    count: int
    """How many slices the pool has in this generation."""
    node: str
    """Empty if its devices are not those of one node."""
    devices: tuple[PublishedDevice, ...] = ()
    fault: str = ""
    """Why the live object cannot be read. As for the other kinds, this then stands in for it."""


class TaintRule(Struct, frozen=True):
    """A DeviceTaintRule. An empty driver, pool or device selects any."""

    name: str
    driver: str = ""
    pool: str = ""
    device: str = ""
    repels: bool = True
    fault: str = ""


class Unlisted(Struct, frozen=True):
    """A kind of DRA object that the input lacks, though the cluster may have some."""

    kind: str


class DeviceClass(Struct, frozen=True):
    name: str
    selectors: tuple[str, ...] = ()
    config: tuple[str, ...] = ()
    """Each entry as JSON, to be copied into an allocation."""
    extended_resource: str = ""
    created: str = ""
    fault: str = ""
    gpu_slots: bool | None = None
    """What its label says, if it has one."""


class Request(Struct, frozen=True):
    name: str
    device_class: str
    count: int = 1
    selectors: tuple[str, ...] = ()


class Match(Struct, frozen=True):
    """A `matchAttribute` constraint. With no requests named, it covers all."""

    attribute: str
    requests: tuple[str, ...] = ()


class ClaimSpec(Struct, frozen=True):
    requests: tuple[Request, ...] = ()
    matches: tuple[Match, ...] = ()
    config: tuple[str, ...] = ()
    """Each entry as JSON, to be copied into an allocation."""
    unmodelled: str = ""
    """Why only kube-scheduler can allocate it, such as `firstAvailable`."""


class Allocation(Struct, frozen=True):
    devices: tuple[tuple[str, DeviceId], ...]
    """Each with the name of its request."""
    node: str = ""
    """Empty if it is not tied to one node by name."""
    shared: frozenset[DeviceId] = frozenset()
    """Those that others may hold too, by admin access or as a share of their capacity."""


class Claim(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    spec: ClaimSpec
    uid: str = ""
    version: str = ""
    allocation: Allocation | None = None
    reserved_for: tuple[str, ...] = ()
    """The UIDs of the pods that use it."""
    allocated_for: str = ""
    """The UID of the pod for which our scheduler wrote the allocation."""
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    fault: str = ""


class ClaimTemplate(Struct, frozen=True):
    namespace: str
    name: str
    spec: ClaimSpec
    fault: str = ""


class PodClaim(Struct, frozen=True):
    """An entry of a pod's `resourceClaims`, or the claim that its status has for its limits."""

    name: str
    claim: str = ""
    """The ResourceClaim's name; empty until one has been made from the template."""
    template: str = ""
    containers: tuple[str, ...] = ()
    """The containers that use it."""
    extended: bool = False
    """Whether kube-scheduler made it to serve an extended resource."""
    parts: tuple[tuple[str, str], ...] = ()
    """Pairs of a container and a request, for the containers that use only those requests."""


class Need(Struct, frozen=True, kw_only=True, cache_hash=True):
    """A pod's claim with all that it refers to looked up. Like pods have equal ones."""

    name: str
    containers: tuple[str, ...] = ()
    requests: tuple[Request, ...] = ()
    """Each with its class's selectors before its own."""
    matches: tuple[Match, ...] = ()
    allocation: Allocation | None = None
    """What the claim has already."""
    unknown: str = ""
    """Why its devices are left to kube-scheduler."""
    missing: str = ""
    """The object without which the pod cannot be placed."""
    ours: bool = True
    """Whether we choose its devices. If not, they are only counted."""
    shared: str = ""
    """The claim's full name, if it is not allocated and other waiting pods name it too."""


class NodeDevice(Struct, frozen=True, cache_hash=True):
    published: PublishedDevice
    numa: int | None

    @property
    def id(self) -> DeviceId:
        return self.published.id


class Claimed(Struct, frozen=True):
    """The devices that one of a pod's claims has, or is to get. Each is with its request."""

    name: str
    devices: tuple[tuple[str, NodeDevice], ...]
    is_new: bool = True
    is_guess: bool = False
    """Whether kube-scheduler will pick the devices, so that these only stand for as many."""


class Offer(Struct, frozen=True, dict=True, cache_hash=True):
    """What DRA drivers offer on one node."""

    devices: tuple[NodeDevice, ...]
    extended: tuple[tuple[str, Request], ...] = ()
    """The extended resources that a DeviceClass serves here, each with a request for all of it."""

    @cached_property
    def by_id(self) -> dict[DeviceId, NodeDevice]:
        return {device.id: device for device in self.devices}

    @cached_property
    def by_numa(self) -> dict[int, frozenset[DeviceId]]:
        """The devices on each NUMA node that has some, in ascending order of those."""
        known = sorted({device.numa for device in self.devices if device.numa is not None})
        return {numa: frozenset(d.id for d in self.devices if d.numa == numa) for numa in known}

    @cached_property
    def memo(self) -> dict[tuple[str, ...], tuple[NodeDevice, ...] | str]:
        """By selectors, the devices that they match."""
        return {}


class NodeDevices(Struct, frozen=True, dict=True, cache_hash=True):
    offer: Offer
    held: frozenset[tuple[DeviceId, str]] = frozenset()
    """Each allocated device, with the key of the pod whose exit frees it, or "" if none's does."""
    shared: frozenset[tuple[str, Allocation]] = frozenset()
    """By `Need.shared`, the claims that pods which were just placed here have allocated."""

    @cached_property
    def taken(self) -> frozenset[DeviceId]:
        return frozenset(dict(self.held))
