"""DeviceClasses."""

import msgspec

from numawise.formats.files.wire import Wire
from numawise.formats.objects.dra.reading import (
    MAX_CONFIGS,
    Json,
    Object,
    Reading,
    Selector,
    expressions,
)
from numawise.formats.objects.items import Item
from numawise.model.dra import GPU_SLOTS, DeviceClass
from numawise.model.errors import InputError, quoted
from numawise.model.resources import is_extended

FAILING = 'device.attributes["numawise.io"].unknown'
"""A selector that fails on every device, which leaves a claim to kube-scheduler."""


class _Spec(Wire):
    selectors: list[Selector] | None = None
    config: list[Json] | None = None
    extended_resource_name: str | None = None


def decode_class(item: Item) -> DeviceClass:
    wire = item.read(Object)
    reading = Reading.of(item, wire)
    spec = reading.read("spec", wire.spec, _Spec)
    if reading.novel:
        return unreadable_class(item, reading.novel)
    reading.limit("spec.config", spec.config, MAX_CONFIGS)
    resource = spec.extended_resource_name or ""
    if resource and not is_extended(resource):
        raise InputError(
            f"spec.extendedResourceName: {quoted(resource)} is not a name with a vendor's domain,"
            " such as nvidia.com/gpu"
        )
    label = item.text("metadata", "labels", GPU_SLOTS).lower()
    return DeviceClass(
        wire.metadata.name or "",
        expressions(reading, "spec.selectors", spec.selectors),
        tuple(msgspec.json.encode(entry).decode() for entry in spec.config or ()),
        resource,
        wire.metadata.creation_timestamp or "",
        gpu_slots=label == "true" if label else None,
    )


def unreadable_class(item: Item, fault: str) -> DeviceClass:
    return DeviceClass(item.text("metadata", "name"), (FAILING,), fault=fault)
