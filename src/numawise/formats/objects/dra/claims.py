"""ResourceClaims and their templates."""

import sys
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from numawise.formats.files.wire import (
    Metadata,
    Scalar,
    Wire,
    check_choice,
    convert,
    decode_json,
    keys_of,
    part_of,
    text_of,
)
from numawise.formats.objects.dra.reading import (
    MAX_CONFIGS,
    UNREADABLE,
    Json,
    NodeSelector,
    Object,
    Reading,
    Selector,
    check_nesting,
    check_unique,
    expressions,
    first_cause,
)
from numawise.formats.objects.items import Item
from numawise.model.dra import Allocation, Claim, ClaimSpec, ClaimTemplate, DeviceId, Match, Request
from numawise.model.errors import InputError, located, quoted

ALLOCATED_FOR = "numawise.io/allocated-for"
"""The annotation with the UID of the pod for which our scheduler allocated a claim."""
OF_POD_GROUP = "the pods of a PodGroup share it"
MAX_REQUESTS = MAX_CONSTRAINTS = MAX_RESULTS = 32
MAX_ALTERNATIVES = 8
MAX_CONSUMERS = 256


class _Exactly(Wire):
    device_class_name: str = ""
    selectors: list[Selector] | None = None
    allocation_mode: str | None = None
    count: int | None = None
    admin_access: bool | None = None
    tolerations: list[Wire] | None = None
    capacity: Json | None = None


class _Request(_Exactly):
    name: Scalar = None
    exactly: Json | None = None
    first_available: list[Json] | None = None


class _Constraint(Wire):
    requests: list[Scalar] | None = None
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class _Devices(Wire):
    requests: list[Json] | None = None
    constraints: list[Json] | None = None
    config: list[Json] | None = None


class _Spec(Wire):
    devices: Json | None = None
    unmodelled: str = ""
    """Only a snapshot has this."""


def _spec(reading: Reading, field: str, document: Json | None) -> ClaimSpec:
    """Return one shared object for equal specs."""
    return _decode_spec(
        field, msgspec.json.encode(document or {}), reading.stored, reading.api_version
    )


@lru_cache(maxsize=1024)
def _decode_spec(field: str, encoded: bytes, stored: bool, api_version: str) -> ClaimSpec:
    reading, document = Reading(stored, api_version), decode_json(encoded, Json)
    check_nesting(field, document, _Devices, "devices")
    spec = reading.read(field, document, _Spec)
    wire = reading.read(field := f"{field}.devices", spec.devices, _Devices)
    reading.limit(f"{field}.requests", wire.requests, MAX_REQUESTS)
    reading.limit(f"{field}.constraints", wire.constraints, MAX_CONSTRAINTS)
    reading.limit(f"{field}.config", wire.config, MAX_CONFIGS)
    causes, names, requests, matches = [spec.unmodelled], list[str](), [], []
    for at, one in enumerate(wire.requests or ()):
        own, request, cause = _request(reading, f"{field}.requests[{at}]", one)
        names += own
        requests += [request] if request else []
        causes.append(cause)
    check_unique(f"{field}.requests", names)
    for at, one in enumerate(wire.constraints or ()):
        match = _constraint(reading, f"{field}.constraints[{at}]", one, names)
        matches += [match] if match else []
        causes.append("" if match else "it has a constraint other than matchAttribute")
    return ClaimSpec(
        tuple(requests),
        tuple(matches),
        tuple(msgspec.json.encode(entry).decode() for entry in wire.config or ()),
        next(filter(None, causes), reading.novel),
    )


def _request(reading: Reading, field: str, document: Json) -> tuple[list[str], Request | None, str]:
    """Return the names that a constraint may use, the request, and why it is not modelled."""
    wire = reading.read(field, document, _Request)
    name = text_of(wire.name)
    is_flat = any(document.get(key) for key in keys_of(_Exactly))
    if is_flat:
        reading.check_form(field, True, "a request's class, count and selectors go under exactly")
    if is_flat + (wire.exactly is not None) + bool(wire.first_available) != 1:
        raise InputError(f"{field}: give exactly one of exactly and firstAvailable")
    if wire.first_available:
        field, names = f"{field}.firstAvailable", [name]
        reading.limit(field, wire.first_available, MAX_ALTERNATIVES)
        for at, one in enumerate(wire.first_available):
            other = reading.read(f"{field}[{at}]", one, _Request)
            names.append(f"{name}/{text_of(other.name)}")
            _exact(reading, f"{field}[{at}]", name, other)
        return names, None, "it has a firstAvailable request"
    exactly: _Exactly = wire
    if not is_flat:
        reading.check_form(field, False, "a request has no exactly: move its fields up")
        exactly = reading.read(field := f"{field}.exactly", wire.exactly, _Exactly)
    causes: dict[str, object] = {
        "it asks for all devices": exactly.allocation_mode == "All",
        "it asks for admin access": exactly.admin_access,
        "it asks for a share of a device": any((exactly.capacity or {}).values()),
        # They must be copied into the allocation, or a later taint would evict the pod.
        "it tolerates taints": exactly.tolerations,
    }
    return [name], _exact(reading, field, name, exactly), first_cause(causes)


def _exact(reading: Reading, field: str, name: str, wire: _Exactly) -> Request:
    if not wire.device_class_name:
        raise InputError(f"{field}.deviceClassName is missing")
    mode = wire.allocation_mode or "ExactCount"
    check_choice(f"{field}.allocationMode", mode, ("ExactCount", "All"))
    if mode == "All" and wire.count:
        raise InputError(f"{field}.count: allocationMode All takes none")
    if mode != "All" and wire.count is not None and not 0 < wire.count < 2**63:
        cause = "Kubernetes takes 0 as 1" if wire.count == 0 else "it must fit 64 bits"
        raise InputError(f"{field}.count: must be at least 1" + f"; {cause}" * (wire.count >= 0))
    selectors = expressions(reading, f"{field}.selectors", wire.selectors)
    return Request(name, wire.device_class_name, wire.count or 1, selectors)


def _constraint(reading: Reading, field: str, document: Json, names: list[str]) -> Match | None:
    wire = reading.read(field, document, _Constraint)
    reading.limit(f"{field}.requests", wire.requests, MAX_REQUESTS)
    named = tuple(map(text_of, wire.requests or ()))
    if (unknown := next((name for name in named if name not in names), None)) is not None:
        raise InputError(f"{field}.requests: no request is named {quoted(unknown)}")
    attribute = wire.match_attribute or wire.distinct_attribute
    if bool(wire.match_attribute) == bool(wire.distinct_attribute) and not reading.novel:
        raise InputError(f"{field}: give exactly one of matchAttribute and distinctAttribute")
    if attribute and "/" not in attribute:
        raise InputError(
            f"{field}: {quoted(attribute)} needs its domain, as in resource.kubernetes.io/pcieRoot"
        )
    return Match(wire.match_attribute, named) if wire.match_attribute else None


class _Result(Wire):
    request: Scalar
    driver: str
    pool: Scalar
    device: Scalar
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(default=None, name="shareID")


class _Results(Wire):
    results: list[_Result] | None = None


class _Allocation(Wire):
    devices: _Results | None = None
    node_selector: NodeSelector | None = None


class _Consumer(Wire):
    uid: Scalar = None


class _Status(Wire):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] | None = None


class _Annotations(Wire):
    allocated_for: Scalar = msgspec.field(default=None, name=ALLOCATED_FOR)


class _Owner(Wire):
    kind: str = ""


class _Metadata(Metadata):
    resource_version: Scalar = None
    annotations: _Annotations | None = None
    finalizers: list[str] | None = None
    owner_references: list[_Owner] | None = None


class _Claim(Object):
    metadata: _Metadata
    status: _Status | None = None


def decode_claim(item: Item) -> Claim:
    wire = item.read(_Claim)
    reading = Reading.of(item, wire)
    metadata, status = wire.metadata, wire.status or _Status()
    if not reading.stored and wire.status:
        _check_status(reading, item.document["status"])
    spec = _spec(reading, "spec", wire.spec)
    if any(owner.kind == "PodGroup" for owner in metadata.owner_references or ()):
        spec = replace(spec, unmodelled=OF_POD_GROUP)
    reading.limit("status.reservedFor", status.reserved_for, MAX_CONSUMERS)
    return Claim(
        namespace=sys.intern(metadata.namespace or "default"),
        name=metadata.name or "",
        spec=spec,
        uid=text_of(metadata.uid),
        version=text_of(metadata.resource_version),
        allocation=_allocation(reading, status.allocation) if status.allocation else None,
        reserved_for=tuple(text_of(one.uid) for one in status.reserved_for or ()),
        allocated_for=text_of((metadata.annotations or _Annotations()).allocated_for),
        finalizers=tuple(map(sys.intern, metadata.finalizers or ())),
        deleting=bool(metadata.deletion_timestamp),
    )


def _check_status(reading: Reading, status: Json) -> None:
    """A misspelt key here would make held devices look free."""
    check_nesting("status", status, _Allocation, "allocation")
    reading.read("status", status, _Status)
    allocation = part_of(status, "allocation", {})
    check_nesting("status.allocation", allocation, _Results, "devices")
    reading.read("status.allocation", allocation, _Allocation)
    reading.read("status.allocation.devices", part_of(allocation, "devices", {}), _Results)


_NONE_SHARED: frozenset[DeviceId] = frozenset()


def _allocation(reading: Reading, wire: _Allocation) -> Allocation:
    results = (wire.devices.results if wire.devices else None) or ()
    reading.limit("status.allocation.devices.results", results, MAX_RESULTS)
    devices, shared = [], []
    for one in results:
        names = one.request, one.driver, one.pool, one.device
        request, *identity = (sys.intern(text_of(name)) for name in names)
        devices.append((request, DeviceId(*identity)))
        shared += [devices[-1][1]] if one.admin_access or one.share_id else []
    node = sys.intern(wire.node_selector.node) if wire.node_selector else ""
    return Allocation(tuple(devices), node, frozenset(shared) or _NONE_SHARED)


def unreadable_claim(item: Item, fault: str) -> Claim:
    """Keep the allocation if it can be read, since its devices are taken all the same."""
    allocation = None
    with suppress(InputError):
        wire = convert(item.get("status", "allocation"), _Allocation)
        allocation = _allocation(Reading(stored=True), wire)
    return Claim(
        namespace=item.text("metadata", "namespace") or "default",
        name=item.text("metadata", "name"),
        spec=ClaimSpec(unmodelled=UNREADABLE),
        uid=item.text("metadata", "uid"),
        allocation=allocation,
        fault=fault,
    )


class _TemplateSpec(Wire):
    spec: Json
    metadata: Json | None = None


def decode_template(item: Item) -> ClaimTemplate:
    wire = item.read(Object)
    reading = Reading.of(item, wire)
    with located("spec"):
        if "devices" in (wire.spec or ()):
            raise InputError("in a template, devices belongs under spec.spec")
    spec = _spec(reading, "spec.spec", reading.read("spec", wire.spec, _TemplateSpec).spec)
    return ClaimTemplate(wire.metadata.namespace or "default", wire.metadata.name or "", spec)


def unreadable_template(item: Item, fault: str) -> ClaimTemplate:
    namespace, name = item.text("metadata", "namespace") or "default", item.text("metadata", "name")
    return ClaimTemplate(namespace, name, ClaimSpec(unmodelled=UNREADABLE), fault)
