"""The API server's checks of a manifest's resources, and our own limits on a pod to be placed.

A pod that the API server has stored is not checked again, as its rules change between versions.
"""

from functools import lru_cache
from typing import Any

import msgspec

from numawise.formats.files.wire import Scalars, convert, parse_resources, text_of
from numawise.formats.objects.pod_shapes import Requirements, ShapeSpec, WireContainer, encode_spec
from numawise.formats.objects.reclaimed_units import wrong_unit
from numawise.model.errors import InputError, located, quoted
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MAX_AMOUNT,
    MEMORY,
    Resources,
    capped_amount,
    format_quantity,
    is_extended,
    is_hugepages,
    is_memory,
    nearest_quantity,
    page_size,
)
from numawise.model.shape import PodShape

MAX_CONTAINERS = 1_000
MAX_RESOURCES = 1_000


def exceeded_limit(shape: PodShape) -> str:
    """Describe the limit of ours that keeps the pod from being placed, or return ""."""
    if len(shape.containers) > MAX_CONTAINERS:
        return f"past the limit of {MAX_CONTAINERS:,} containers in a pod"
    if len(shape.container_requests) > MAX_RESOURCES:
        return f"past the limit of {MAX_RESOURCES:,} resources in a pod"
    if shape.overflowing:
        return f"{shape.overflowing[0]}: the pod's request is too large for a 64-bit amount"
    return ""


def check_manifest(spec: ShapeSpec, shape: PodShape) -> None:
    """Raise InputError for what the API server would refuse, or for what nobody can have meant."""
    _check(encode_spec(spec), shape)


@lru_cache(maxsize=8192)
def _check(encoded: bytes, shape: PodShape) -> None:
    spec = msgspec.json.decode(encoded, type=ShapeSpec)
    for wire in spec.init_containers or ():
        _check_restart_policy(wire)
    listed = (spec.init_containers or []) + (spec.containers or [])
    for wire, container in zip(listed, shape.containers, strict=True):
        with located(f"container {wire.name}: resources"):
            _check_quantities(wire.resources)
            _check_requests(container.requests, container.limits)
    with located("spec.resources"):
        _check_pod_level(spec.resources, shape)
    parse_resources("spec.overhead", spec.overhead)
    if cause := exceeded_limit(shape):
        raise InputError(cause)


def _check_restart_policy(wire: WireContainer) -> None:
    if wire.restart_policy not in (None, "Always", "OnFailure", "Never"):
        raise InputError(
            f"container {wire.name}: restartPolicy: {quoted(wire.restart_policy)} is unknown;"
            " a sidecar has Always"
        )


def _check_quantities(resources: dict[str, Any] | None) -> None:
    written = convert(resources or {}, Requirements)
    requests = written.requests or {}
    # A limit above a request only has to be large, so it need not fit 64 bits.
    limits = {
        name: value
        for name, value in (written.limits or {}).items()
        if name not in requests or capped_amount(name, text_of(value)) < MAX_AMOUNT
    }
    _check_amounts("requests", requests)
    _check_amounts("limits", limits)


def _check_amounts(field: str, quantities: Scalars) -> None:
    amounts = parse_resources(field, quantities)
    for name, value in (quantities or {}).items():
        if is_hugepages(name):
            with located(f"{field}: {name}"):
                page = page_size(name)
                if not page or amounts[name] % page:
                    raise InputError(f"{value} is not a whole number of pages")
        elif is_extended(name) and nearest_quantity(text_of(value)).denominator != 1:
            mistake = wrong_unit(name, text_of(value)) or f"{value} is not a whole number"
            raise InputError(f"{field}: {name}: {mistake}")
        elif "/" not in name and name not in (CPU, MEMORY, EPHEMERAL_STORAGE):
            raise InputError(
                f"{field}: {quoted(name)} is not cpu, memory, ephemeral-storage, hugepages-SIZE"
                " or a name with a domain, such as nvidia.com/gpu"
            )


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


def _check_pod_level(resources: dict[str, Any] | None, shape: PodShape) -> None:
    _check_quantities(resources)
    for name in shape.pod_requests | shape.pod_limits:
        if name != CPU and not is_memory(name):
            raise InputError(f"{name}: only cpu, memory and hugepages can be set for a whole pod")
    _check_requests(shape.pod_requests, shape.pod_limits)
    for name, request in shape.pod_requests.items():
        if (summed := shape.container_requests.amount(name)) > request:
            raise InputError(
                f"{name}: the containers request {format_quantity(name, summed)},"
                f" above the pod's {format_quantity(name, request)}"
            )
