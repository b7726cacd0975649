"""The objects of `resource.k8s.io`: slices, classes, claims and their templates."""

from typing import Any

import msgspec

from numawise.formats.files.wire import Metadata, Scalar, Wire, text_of
from numawise.formats.objects.items import Item
from numawise.model.dra import (
    Allocation,
    Claim,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    Match,
    PublishedDevice,
    Request,
    Slice,
    Value,
    Version,
)
from numawise.model.errors import InputError

ALLOCATED_FOR = "numawise.io/allocated-for"
"""The annotation with the UID of the pod for which our scheduler allocated a claim."""


class _Attribute(Wire):
    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: Scalar = None
    version: Scalar = None
    ints: list[int] | None = None
    bools: list[bool] | None = None
    strings: list[str] | None = None
    versions: list[str] | None = None


class _Capacity(Wire):
    value: Scalar


class _Taint(Wire):
    effect: str = ""


class _Device(Wire):
    name: str
    attributes: dict[str, _Attribute] | None = None
    capacity: dict[str, _Capacity] | None = None
    consumes_counters: list[Wire] | None = None
    allow_multiple_allocations: bool | None = None
    binding_conditions: list[str] | None = None
    taints: list[_Taint] | None = None


class _Pool(Wire):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire):
    driver: str
    pool: _Pool
    node_name: str | None = None
    devices: list[_Device] | None = None


class _Slice(Wire):
    metadata: Metadata
    spec: _SliceSpec


def decode_slice(item: Item) -> Slice:
    wire = item.read(_Slice)
    spec, pool = wire.spec, wire.spec.pool
    devices = tuple(_device(spec.driver, pool.name, one) for one in spec.devices or ())
    where = pool.name, pool.generation, pool.resource_slice_count, spec.node_name or ""
    return Slice(wire.metadata.name or "", spec.driver, *where, devices)


def _device(driver: str, pool: str, wire: _Device) -> PublishedDevice:
    def full(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    features = {
        "it consumes shared counters": wire.consumes_counters,
        "it can be allocated several times": wire.allow_multiple_allocations,
        "it has binding conditions": wire.binding_conditions,
        "it is tainted": any(
            one.effect in ("NoSchedule", "NoExecute") for one in wire.taints or ()
        ),
    }
    attributes = {full(name): _value(name, one) for name, one in (wire.attributes or {}).items()}
    capacity = {full(name): text_of(one.value) for name, one in (wire.capacity or {}).items()}
    return PublishedDevice(
        DeviceId(driver, pool, wire.name),
        tuple(sorted(attributes.items())),
        tuple(sorted(capacity.items())),
        next((why for why, present in features.items() if present), ""),
    )


def _value(name: str, wire: _Attribute) -> Value:
    if (plain := wire.flag if wire.number is None else wire.number) is not None:
        return plain
    if wire.string is not None:
        return text_of(wire.string)
    if wire.version is not None:
        return Version(text_of(wire.version))
    if listed := wire.ints or wire.bools or wire.strings or [*map(Version, wire.versions or ())]:
        return tuple(listed)
    raise InputError(f"spec.devices: attribute {name}: give one of int, bool, string or version")


class _Cel(Wire):
    expression: str


class _Selector(Wire):
    cel: _Cel


class _ClassSpec(Wire):
    selectors: list[_Selector] | None = None
    config: list[dict[str, Any]] | None = None
    extended_resource_name: str | None = None


class _Class(Wire):
    metadata: Metadata
    spec: _ClassSpec | None = None


def decode_class(item: Item) -> DeviceClass:
    wire = item.read(_Class)
    spec = wire.spec or _ClassSpec()
    return DeviceClass(
        wire.metadata.name or "",
        _expressions(spec.selectors),
        _as_json(spec.config),
        spec.extended_resource_name or "",
        wire.metadata.creation_timestamp or "",
    )


class _Exactly(Wire):
    device_class_name: str
    selectors: list[_Selector] | None = None
    allocation_mode: str | None = None
    count: int | None = None
    admin_access: bool | None = None
    tolerations: list[Wire] | None = None
    capacity: Wire | None = None


class _Request(Wire):
    name: str
    exactly: _Exactly | None = None
    first_available: list[Wire] | None = None


class _Constraint(Wire):
    requests: list[str] | None = None
    match_attribute: str | None = None


class _Devices(Wire):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] | None = None
    config: list[dict[str, Any]] | None = None


class _ClaimSpec(Wire):
    devices: _Devices | None = None


class _Result(Wire):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(default=None, name="shareID")


class _Results(Wire):
    results: list[_Result] | None = None


class _Field(Wire):
    key: str = ""
    operator: str = ""
    values: list[Scalar] | None = None


class _Term(Wire):
    match_fields: list[_Field] | None = None


class _NodeSelector(Wire):
    node_selector_terms: list[_Term] | None = None


class _Allocation(Wire):
    devices: _Results | None = None
    node_selector: _NodeSelector | None = None


class _Consumer(Wire):
    uid: Scalar = None


class _ClaimStatus(Wire):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] | None = None


class _Annotations(Wire):
    allocated_for: Scalar = msgspec.field(default=None, name=ALLOCATED_FOR)


class _ClaimMetadata(Metadata):
    resource_version: Scalar = None
    annotations: _Annotations | None = None
    finalizers: list[str] | None = None


class _Claim(Wire):
    metadata: _ClaimMetadata
    spec: _ClaimSpec | None = None
    status: _ClaimStatus | None = None


class _TemplateSpec(Wire):
    spec: _ClaimSpec


class _Template(Wire):
    metadata: Metadata
    spec: _TemplateSpec


def decode_claim(item: Item) -> Claim:
    wire = item.read(_Claim)
    metadata, status = wire.metadata, wire.status or _ClaimStatus()
    return Claim(
        namespace=metadata.namespace or "default",
        name=metadata.name or "",
        spec=_spec(wire.spec),
        uid=text_of(metadata.uid),
        version=text_of(metadata.resource_version),
        allocation=_allocation(status.allocation) if status.allocation else None,
        reserved_for=tuple(text_of(one.uid) for one in status.reserved_for or ()),
        allocated_for=text_of((metadata.annotations or _Annotations()).allocated_for),
        finalizers=tuple(metadata.finalizers or ()),
        deleting=bool(metadata.deletion_timestamp),
    )


def decode_template(item: Item) -> ClaimTemplate:
    wire = item.read(_Template)
    namespace = wire.metadata.namespace or "default"
    return ClaimTemplate(namespace, wire.metadata.name or "", _spec(wire.spec.spec))


def _spec(wire: _ClaimSpec | None) -> ClaimSpec:
    devices = (wire.devices if wire else None) or _Devices()
    listed, constraints = devices.requests or (), devices.constraints or ()
    exact = [(one.name, one.exactly) for one in listed if one.exactly]
    features = {
        "it has a firstAvailable request": len(exact) < len(listed),
        "it asks for all devices": any(e.allocation_mode == "All" for _, e in exact),
        "it asks for admin access": any(e.admin_access for _, e in exact),
        "it asks for a share of a device": any(e.capacity is not None for _, e in exact),
        "it has a constraint other than matchAttribute": any(
            not one.match_attribute for one in constraints
        ),
    }
    return ClaimSpec(
        tuple(
            Request(name, one.device_class_name, one.count or 1, _expressions(one.selectors))
            for name, one in exact
        ),
        tuple(Match(one.match_attribute or "", tuple(one.requests or ())) for one in constraints),
        _as_json(devices.config),
        next((why for why, present in features.items() if present), ""),
    )


def _allocation(wire: _Allocation) -> Allocation:
    results = (wire.devices.results if wire.devices else None) or ()
    ids = [DeviceId(one.driver, one.pool, one.device) for one in results]
    terms = (wire.node_selector.node_selector_terms if wire.node_selector else None) or ()
    names = [
        text_of(name)
        for term in terms
        for field in term.match_fields or ()
        if field.operator == "In"
        for name in field.values or ()
    ]
    pairs = list(zip(results, ids, strict=True))
    return Allocation(
        tuple((one.request, device) for one, device in pairs),
        names[0] if len(names) == len(terms) == 1 else "",
        frozenset(device for one, device in pairs if one.admin_access or one.share_id),
    )


def _expressions(selectors: list[_Selector] | None) -> tuple[str, ...]:
    return tuple(one.cel.expression for one in selectors or ())


def _as_json(entries: list[dict[str, Any]] | None) -> tuple[str, ...]:
    return tuple(msgspec.json.encode(entry).decode() for entry in entries or ())
