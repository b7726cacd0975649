"""ResourceSlices, and the DeviceTaintRules that taint their devices."""

import re
import sys
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from numawise.formats.files.wire import Scalar, Wire, check_choice, decode_json, text_of
from numawise.formats.objects.dra.reading import (
    UNREADABLE,
    Json,
    NodeSelector,
    Object,
    Reading,
    check_nesting,
    check_unique,
    first_cause,
)
from numawise.formats.objects.items import Item
from numawise.model.dra import DeviceId, PublishedDevice, Slice, TaintRule, Value, Version
from numawise.model.errors import InputError, located, quoted
from numawise.model.resources import parse_quantity

MAX_DEVICES = 128
MAX_ATTRIBUTES = 32
MAX_VALUES = 48
MAX_VALUE_LENGTH = 64
_REPELLING = "NoSchedule", "NoExecute"
_SEMVER = re.compile(r"(?:(?:0|[1-9][0-9]*)\.){2}(?:0|[1-9][0-9]*)(?:[-+][-+.0-9A-Za-z]+)?")


class _Attribute(Wire, forbid_unknown_fields=True):
    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: Scalar = None
    version: Scalar = None
    ints: list[int] | None = None
    bools: list[bool] | None = None
    strings: list[Scalar] | None = None
    versions: list[Scalar] | None = None


class _Capacity(Wire):
    value: Scalar


class _Taint(Wire):
    effect: str


class _Reach(Wire):
    node_name: Scalar = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None

    @property
    def ways(self) -> int:
        return sum(map(bool, (text_of(self.node_name), self.node_selector, self.all_nodes)))

    @property
    def node(self) -> str:
        return text_of(self.node_name) or (self.node_selector.node if self.node_selector else "")


class _Device(_Reach):
    name: Scalar = None
    attributes: Json | None = None
    capacity: dict[str, _Capacity] | None = None
    consumes_counters: list[Wire] | None = None
    taints: list[_Taint] | None = None
    binds_to_node: bool | None = None
    binding_conditions: list[str] | None = None
    binding_failure_conditions: list[str] | None = None
    allow_multiple_allocations: bool | None = None
    node_allocatable_resource_mappings: Json | None = None
    basic: Json | None = None
    unmodelled: str = ""
    """Only a snapshot has this."""


class _Pool(Wire, forbid_unknown_fields=True):
    name: str | int
    resource_slice_count: int
    generation: int = 0


class _Spec(_Reach, kw_only=True):
    driver: str
    pool: _Pool
    devices: list[Json] | None = None
    per_device_node_selection: bool | None = None
    shared_counters: list[Wire] | None = None


class _Read(Struct):
    device: PublishedDevice
    node: str


def decode_slice(item: Item) -> Slice:
    wire = item.read(Object)
    reading = Reading.of(item, wire)
    spec = reading.read("spec", wire.spec, _Spec)
    pool = spec.pool
    if spec.ways + bool(spec.per_device_node_selection) != 1 and not reading.stored:
        raise InputError(
            "spec: give exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection"
        )
    if pool.resource_slice_count < 1:
        raise InputError("spec.pool.resourceSliceCount: must be at least 1")
    if pool.generation < 0:
        raise InputError("spec.pool.generation: must be at least 0")
    reading.limit("spec.devices", spec.devices, MAX_DEVICES, "devices in a slice")
    novel, found = reading.novel, []
    for at, one in enumerate(spec.devices or ()):
        reading.novel = novel
        found.append(_device(reading, f"spec.devices[{at}]", spec, one))
    check_unique("spec.devices", (one.device.id.name for one in found))
    nodes = {one.node for one in found}
    return Slice(
        wire.metadata.name or "",
        sys.intern(spec.driver),
        sys.intern(text_of(pool.name)),
        pool.generation,
        pool.resource_slice_count,
        spec.node or (nodes.pop() if len(nodes) == 1 else ""),
        tuple(one.device for one in found),
    )


def _device(reading: Reading, field: str, spec: _Spec, document: Json) -> _Read:
    wire = reading.read(field, document, _Device)
    name = sys.intern(text_of(wire.name))
    if wire.basic is not None:
        reading.check_form(field, True, "a device has no basic: move its fields up")
        wire = reading.read(field := f"{field}.basic", wire.basic, _Device)
    elif len(document) > 1:
        reading.check_form(field, False, "all but a device's name belongs under basic")
    if not reading.stored:
        _check_device(field, spec, wire)
    names = [*(wire.attributes or ()), *(wire.capacity or ())]
    reading.limit(field, names, MAX_ATTRIBUTES, "attributes and capacities")
    causes: dict[str, object] = {
        "it consumes shared counters": wire.consumes_counters,
        "it can be allocated several times": wire.allow_multiple_allocations,
        "it has binding conditions": wire.binding_conditions,
        "it is tainted": any(one.effect in _REPELLING for one in wire.taints or ()),
        "it takes of the node's CPU or memory": wire.node_allocatable_resource_mappings,
    }
    with located(field):
        attributes = _attributes(spec.driver, msgspec.json.encode(wire.attributes), reading.stored)
        written = ((key, text_of(one.value)) for key, one in (wire.capacity or {}).items())
        capacity = _capacity(spec.driver, tuple(written))
    identity = DeviceId(sys.intern(spec.driver), sys.intern(text_of(spec.pool.name)), name)
    cause = wire.unmodelled or first_cause(causes) or reading.novel
    multiple = bool(wire.allow_multiple_allocations)
    return _Read(PublishedDevice(identity, attributes, capacity, cause, multiple), wire.node)


def _check_device(field: str, spec: _Spec, wire: _Device) -> None:
    if wire.ways != bool(spec.per_device_node_selection):
        raise InputError(
            f"{field}: a device has one of nodeName, nodeSelector and allNodes if the slice has"
            " perDeviceNodeSelection, and otherwise none"
        )
    for at, taint in enumerate(wire.taints or ()):
        check_choice(f"{field}.taints[{at}].effect", taint.effect, ("None", *_REPELLING))


def _full(driver: str, name: str) -> str:
    return sys.intern(name if "/" in name else f"{driver}/{name}")


@lru_cache(maxsize=1024)
def _attributes(driver: str, encoded: bytes, stored: bool) -> tuple[tuple[str, Value], ...]:
    found = {}
    for name, raw in (decode_json(encoded, dict[str, msgspec.Raw] | None) or {}).items():  # type: ignore[arg-type]
        pair = _attribute(driver, name, bytes(raw), stored)
        found[pair[0]] = pair
    return tuple(found[name] for name in sorted(found))


@lru_cache(maxsize=4096)
def _attribute(driver: str, name: str, encoded: bytes, stored: bool) -> tuple[str, Value]:
    """Devices that differ in a UUID still share their other attributes."""
    with located(f"attributes: {name[:100]}"):
        if not encoded.startswith(b"{"):
            raise InputError("give the value under its type, as in {int: 0} or {string: a}")
        wire = decode_json(encoded, _Attribute)
        if sum(one not in (None, []) for one in astuple(wire)) != 1:
            raise InputError("give exactly one of int, bool, string and version")
        value = _value(wire)
        if not stored:
            _check_value(value)
    return _full(driver, name), value


def _value(wire: _Attribute) -> Value:
    if (plain := wire.flag if wire.number is None else wire.number) is not None:
        return plain
    if wire.string is not None:
        return text_of(wire.string)
    if wire.version is not None:
        return Version(text_of(wire.version))
    if wire.versions:
        return tuple(Version(text_of(one)) for one in wire.versions)
    return tuple(wire.ints or wire.bools or map(text_of, wire.strings or ()))


def _check_value(value: Value) -> None:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) > MAX_VALUES:
        raise InputError(f"past Kubernetes' limit of {MAX_VALUES} values")
    for one in values:
        if len(one.text if isinstance(one, Version) else str(one)) > MAX_VALUE_LENGTH:
            raise InputError(f"past Kubernetes' limit of {MAX_VALUE_LENGTH} characters")
        if isinstance(one, Version) and not _SEMVER.fullmatch(one.text):
            raise InputError(f"{quoted(one.text)} is not a version such as 1.2.0")
        if isinstance(one, int) and not -(2**63) <= one < 2**63:
            raise InputError("it does not fit 64 bits")


@lru_cache(maxsize=1024)
def _capacity(driver: str, written: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    for name, text in written:
        with located(f"capacity: {name[:100]}"):
            parse_quantity(text.removeprefix("-"))
    return tuple(sorted((_full(driver, name), text) for name, text in written))


def unreadable_slice(item: Item, fault: str) -> Slice:
    """Keep the devices' names, so that a claim that may get one is left to kube-scheduler."""
    driver, pool = item.text("spec", "driver"), item.text("spec", "pool", "name")
    listed = item.get("spec", "devices")
    devices = listed[:MAX_DEVICES] if isinstance(listed, list) else ()
    names = [one.get("name") for one in devices if isinstance(one, dict)]
    known = dict.fromkeys(name for name in names if name and isinstance(name, str)) or ["unknown"]
    generation, count = (item.get("spec", "pool", k) for k in ("generation", "resourceSliceCount"))
    return Slice(
        item.text("metadata", "name"),
        driver,
        pool,
        max(generation, 0) if isinstance(generation, int) else 0,
        max(count, 1) if isinstance(count, int) else 1,
        item.text("spec", "nodeName"),
        tuple(PublishedDevice(DeviceId(driver, pool, n), unmodelled=UNREADABLE) for n in known),
        fault,
    )


class _RuleSelector(Wire):
    driver: Scalar = None
    pool: Scalar = None
    device: Scalar = None


class _RuleSpec(Wire):
    taint: _Taint
    device_selector: Json | None = None


def decode_taint_rule(item: Item) -> TaintRule:
    """A way to select that we lack could only narrow the rule, so it is safe to leave out."""
    wire = item.read(Object)
    reading = Reading.of(item, wire)
    if not reading.stored:
        check_nesting("spec", wire.spec or {}, _RuleSelector, "deviceSelector")
    spec = reading.read("spec", wire.spec, _RuleSpec)
    selector = reading.read("spec.deviceSelector", spec.device_selector, _RuleSelector)
    if not reading.stored:
        check_choice("spec.taint.effect", spec.taint.effect, ("None", *_REPELLING))
    driver, pool, device = map(text_of, astuple(selector))
    # The API's text says that no selector means no device, but kube-scheduler 1.36 takes all.
    return TaintRule(
        wire.metadata.name or "", driver, pool, device, spec.taint.effect in _REPELLING
    )


def unreadable_taint_rule(item: Item, fault: str) -> TaintRule:
    return TaintRule(item.text("metadata", "name"), fault=fault)
