"""A pod's resources, defaulted as the API server does it. Whatever that stores has a shape."""

from collections import Counter
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import Scalars, Sparse, Wire, convert, text_of
from numawise.formats.objects.reclaimed_units import wrong_units
from numawise.model.errors import InputError, located, quoted
from numawise.model.qos import Qos, QosClass
from numawise.model.resources import (
    CPU,
    MEMORY,
    NO_RESOURCES,
    RECLAIMED,
    Resources,
    capped_amount,
    is_hugepages,
    nearest_quantity,
)
from numawise.model.shape import Container, ContainerKind, PodShape, peak


class WirePort(Sparse):
    host_port: int | None = None
    container_port: int | None = None
    protocol: str | None = None
    host_ip: str | None = msgspec.field(default=None, name="hostIP")


class WireContainer(Sparse):
    name: str
    resources: dict[str, Any] | None = None
    """The raw resources, which are decoded once per shape and not once per pod."""
    restart_policy: str | None = None
    ports: list[WirePort] | None = None


class Requirements(Struct, forbid_unknown_fields=True):
    requests: Scalars = None
    limits: Scalars = None
    claims: list[Any] | None = None


class WireClaim(Wire):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class ShapeSpec(Sparse):
    """The part of a pod's spec that decides its shape."""

    containers: list[WireContainer] | None = None
    init_containers: list[WireContainer] | None = None
    overhead: Scalars = None
    resources: dict[str, Any] | None = None
    resource_claims: list[WireClaim] | None = None


def encode_spec(spec: ShapeSpec) -> bytes:
    """Return the part that decides the shape, as a cache key."""
    claims = [WireClaim()] if spec.resource_claims else None  # their names differ among like pods
    own = ShapeSpec(spec.containers, spec.init_containers, spec.overhead, spec.resources, claims)
    return msgspec.json.encode(own)


def shape_of(spec: ShapeSpec, qos: Qos) -> PodShape:
    """Return the pod's shape. Pods with equal specs share one object."""
    return _decode_shape(encode_spec(spec), qos)


@lru_cache(maxsize=8192)
def _decode_shape(encoded: bytes, qos: Qos) -> PodShape:
    spec = msgspec.json.decode(encoded, type=ShapeSpec)
    containers = _containers(spec)
    with located("spec.resources"):
        written = convert(spec.resources or {}, Requirements)
        requests, limits = _pod_level(written, containers)
    overhead = pod_amounts("spec.overhead", spec.overhead)
    if mistake := units_mistake(spec):
        qos = replace(qos, invalid=qos.invalid or mistake)
    # No kubelet enforces these resources, so only the class confines a pod that asks for them.
    if any(one.requests.amount(name) for one in containers for name in RECLAIMED):
        qos = replace(qos, level=QosClass.RECLAIMED, numa_exclusive=False)
    has_claims, has_resources = bool(spec.resource_claims), spec.resources is not None
    fractional = _has_fractional_memory(written)
    return _shared(
        PodShape(containers, overhead, requests, limits, has_claims, has_resources, qos, fractional)
    )


def units_mistake(spec: ShapeSpec) -> str:
    """Describe a wrong unit in a valid pod's reclaimed resources, or return ""."""
    listed = (spec.init_containers or []) + (spec.containers or [])
    return wrong_units((wire.name, wire.resources) for wire in listed)


def pod_amounts(field: str, quantities: Scalars) -> Resources:
    if not quantities:
        return NO_RESOURCES
    amounts = {}
    for name in sorted(quantities):
        with located(f"{field}: {name}"):
            amounts[name] = capped_amount(name, text_of(quantities[name]))
    return Resources(amounts)


@lru_cache(maxsize=8192)
def _shared(shape: PodShape) -> PodShape:
    """Return one shared object for equal shapes that were spelt differently."""
    return shape


def _containers(spec: ShapeSpec) -> tuple[Container, ...]:
    if not spec.containers:
        raise InputError("spec.containers: a pod needs at least one container")
    listed = [
        (wire, ContainerKind.SIDECAR if wire.restart_policy == "Always" else ContainerKind.INIT)
        for wire in spec.init_containers or ()
    ]
    listed += [(wire, ContainerKind.APP) for wire in spec.containers]
    [(name, count)] = Counter(wire.name for wire, _ in listed).most_common(1)
    if count > 1:
        raise InputError(f"{count} containers are named {quoted(name)}")
    return tuple(_container(wire, kind) for wire, kind in listed)


def _container(wire: WireContainer, kind: ContainerKind) -> Container:
    with located(f"container {wire.name}: resources"):
        written = convert(wire.resources or {}, Requirements)
        requests, limits = _requirements(written)
    requests = Resources(sorted((limits | requests).items()))
    return Container(wire.name, requests, limits, kind, _has_fractional_memory(written))


def _has_fractional_memory(wire: Requirements) -> bool:
    memory = ((wire.limits or {}) | (wire.requests or {})).get(MEMORY)
    return memory is not None and nearest_quantity(text_of(memory)).denominator != 1


def _requirements(wire: Requirements) -> tuple[Resources, Resources]:
    return pod_amounts("requests", wire.requests), pod_amounts("limits", wire.limits)


def _pod_level(
    written: Requirements, containers: tuple[Container, ...]
) -> tuple[Resources, Resources]:
    requests, limits = _requirements(written)
    if not requests and not limits:
        return NO_RESOURCES, NO_RESOURCES
    summed = peak([(container.kind, container.requests) for container in containers])
    pages = {name: size for name, size in summed.items() if is_hugepages(name)}
    limits = Resources({name: pages[name] for name in pages if name not in requests}) | limits
    if limits:
        requests = limits | {n: summed[n] for n in (CPU, MEMORY) if n in summed} | requests
    return requests, limits
