"""A pod's resources, defaulted and checked as the API server does it."""

from collections import Counter
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import Scalars, Wire, convert, parse_resources, text_of
from numawise.formats.objects.reclaimed_units import too_few_millicores, wrong_unit, wrong_units
from numawise.model.errors import InputError, located, quoted
from numawise.model.qos import Qos
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    HUGEPAGES_PREFIX,
    MEMORY,
    NO_RESOURCES,
    Resources,
    format_quantity,
    is_extended,
    is_hugepages,
    is_memory,
    parse_amount,
    parse_quantity,
)
from numawise.model.shape import Container, ContainerKind, PodShape, peak

MAX_CONTAINERS = 1_000
MAX_RESOURCES = 1_000


class WirePort(Wire):
    host_port: int | None = None


class WireContainer(Wire):
    name: str
    resources: dict[str, Any] | None = None
    """The raw resources, which are validated once per shape and not once per pod."""
    restart_policy: str | None = None
    ports: list[WirePort] | None = None


class _Requirements(Struct, forbid_unknown_fields=True):
    requests: Scalars = None
    limits: Scalars = None
    claims: list[Any] | None = None


class ShapeSpec(Wire):
    """The part of a pod's spec that decides its shape."""

    containers: list[WireContainer] | None = None
    init_containers: list[WireContainer] | None = None
    overhead: Scalars = None
    resources: dict[str, Any] | None = None
    resource_claims: list[Wire] | None = None


def shape_of(spec: ShapeSpec, qos: Qos) -> PodShape:
    """Return the pod's shape. Pods with equal specs share one object, validated once."""
    own = ShapeSpec(
        spec.containers, spec.init_containers, spec.overhead, spec.resources, spec.resource_claims
    )
    return _decode_shape(msgspec.json.encode(own), qos)


@lru_cache(maxsize=8192)
def _decode_shape(encoded: bytes, qos: Qos) -> PodShape:
    spec = msgspec.json.decode(encoded, type=ShapeSpec)
    containers = _containers(spec)
    with located("spec.resources"):
        requests, limits = _pod_level(spec.resources, containers)
    overhead = parse_resources("spec.overhead", spec.overhead)
    if mistake := units_mistake(spec) or too_few_millicores(containers):
        qos = replace(qos, invalid=qos.invalid or mistake)
    has_claims, has_resources = bool(spec.resource_claims), spec.resources is not None
    return _shared(PodShape(containers, overhead, requests, limits, has_claims, has_resources, qos))


def units_mistake(spec: ShapeSpec) -> str:
    """Describe a wrong unit in a valid pod's reclaimed resources, or return ""."""
    listed = (spec.init_containers or []) + (spec.containers or [])
    return wrong_units((wire.name, wire.resources) for wire in listed)


@lru_cache(maxsize=8192)
def _shared(shape: PodShape) -> PodShape:
    """Return one shared object for equal shapes that were spelt differently."""
    return shape


def _containers(spec: ShapeSpec) -> tuple[Container, ...]:
    if not spec.containers:
        raise InputError("spec.containers: a pod needs at least one container")
    listed = [(wire, _init_kind(wire)) for wire in spec.init_containers or ()]
    listed += [(wire, ContainerKind.APP) for wire in spec.containers]
    if len(listed) > MAX_CONTAINERS:
        raise InputError(f"past the limit of {MAX_CONTAINERS:,} containers in a pod")
    [(name, count)] = Counter(wire.name for wire, _ in listed).most_common(1)
    if count > 1:
        raise InputError(f"{count} containers are named {quoted(name)}")
    containers = tuple(_container(wire, kind) for wire, kind in listed)
    if len({name for one in containers for name in one.requests}) > MAX_RESOURCES:
        raise InputError(f"past the limit of {MAX_RESOURCES:,} resources in a pod")
    return containers


def _init_kind(wire: WireContainer) -> ContainerKind:
    if wire.restart_policy not in (None, "Always", "OnFailure", "Never"):
        raise InputError(
            f"container {wire.name}: restartPolicy: {quoted(wire.restart_policy)} is unknown;"
            " a sidecar has Always"
        )
    return ContainerKind.SIDECAR if wire.restart_policy == "Always" else ContainerKind.INIT


def _container(wire: WireContainer, kind: ContainerKind) -> Container:
    with located(f"container {wire.name}: resources"):
        written = convert(wire.resources or {}, _Requirements)
        requests, limits = _requirements(written)
        requests = Resources(sorted((limits | requests).items()))
        _check_requests(requests, limits)
    return Container(wire.name, requests, limits, kind, _has_fractional_memory(written))


def _has_fractional_memory(wire: _Requirements) -> bool:
    memory = ((wire.limits or {}) | (wire.requests or {})).get(MEMORY)
    return memory is not None and parse_quantity(text_of(memory)).denominator != 1


def _requirements(wire: _Requirements) -> tuple[Resources, Resources]:
    return _amounts("requests", wire.requests), _amounts("limits", wire.limits)


def _amounts(field: str, quantities: Scalars) -> Resources:
    amounts = parse_resources(field, quantities)
    for name, value in (quantities or {}).items():
        if is_hugepages(name):
            with located(f"{field}: {name}"):
                page = parse_amount(MEMORY, name.removeprefix(HUGEPAGES_PREFIX))
                if not page or amounts[name] % page:
                    raise InputError(f"{value} is not a whole number of pages")
        elif is_extended(name) and parse_quantity(text_of(value)).denominator != 1:
            mistake = wrong_unit(name, text_of(value)) or f"{value} is not a whole number"
            raise InputError(f"{field}: {name}: {mistake}")
        elif "/" not in name and name not in (CPU, MEMORY, EPHEMERAL_STORAGE):
            raise InputError(
                f"{field}: {quoted(name)} is not cpu, memory, ephemeral-storage, hugepages-SIZE"
                " or a name with a domain, such as nvidia.com/gpu"
            )
    return amounts


def _check_requests(requests: Resources, limits: Resources) -> None:
    for name, request in requests.items():
        limit = limits.get(name)
        asked = f"{name}: the request of {format_quantity(name, request)}"
        if (is_extended(name) or is_hugepages(name)) and limit != request:
            raise InputError(f"{asked} needs an equal limit, as it cannot be overcommitted")
        if limit is not None and request > limit:
            raise InputError(f"{asked} is above the limit of {format_quantity(name, limit)}")
    if any(map(is_hugepages, requests)) and CPU not in requests and MEMORY not in requests:
        raise InputError("hugepages need a request or limit for cpu or memory beside them")


def _pod_level(
    resources: dict[str, Any] | None, containers: tuple[Container, ...]
) -> tuple[Resources, Resources]:
    requests, limits = _requirements(convert(resources or {}, _Requirements))
    if not requests and not limits:
        return NO_RESOURCES, NO_RESOURCES
    for name in requests | limits:
        if name != CPU and not is_memory(name):
            raise InputError(f"{name}: only cpu, memory and hugepages can be set for a whole pod")
    summed = peak([(container.kind, container.requests) for container in containers])
    pages = {name: size for name, size in summed.items() if is_hugepages(name)}
    limits = Resources({name: pages[name] for name in pages if name not in requests}) | limits
    if limits:
        requests = limits | {n: summed[n] for n in (CPU, MEMORY) if n in summed} | requests
    _check_requests(requests, limits)
    for name, request in requests.items():
        if summed.amount(name) > request:
            raise InputError(
                f"{name}: the containers request {format_quantity(name, summed[name])},"
                f" above the pod's {format_quantity(name, request)}"
            )
    return requests, limits
