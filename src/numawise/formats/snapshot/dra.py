"""DRA objects in a snapshot. They are written from what was read, so no config is among them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject
from numawise.cluster.dra.slots import is_gpu_class
from numawise.formats.objects.dra.claims import ALLOCATED_FOR
from numawise.formats.objects.dra.reading import GROUP
from numawise.formats.objects.pod_constraints import only_node
from numawise.formats.snapshot.envelope import LIVE
from numawise.formats.snapshot.objects import CLAIM, REQUEST, TEMPLATE
from numawise.formats.snapshot.rules import DEVICE, NAMESPACE, NODE, Rename, named, uid, unchanged
from numawise.model.dra import (
    GPU_SLOTS,
    Allocation,
    Claim,
    Claimed,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    PodClaim,
    PublishedDevice,
    Slice,
    TaintRule,
    Value,
    Version,
)
from numawise.model.pod import Pod

Json = dict[str, Any]

_POOL = named("pool")
_TYPES = {bool: "bool", int: "int", str: "string", Version: "version"}


def dra_documents(objects: Iterable[DraObject], rename: Rename = unchanged) -> Iterator[Json]:
    """Write them as v1 does. They count as live, so that they are not checked again."""
    for one in objects:
        if found := _document(one, rename):
            yield {"apiVersion": f"{GROUP}/v1", LIVE: True, **found}


def _document(one: DraObject, rename: Rename) -> Json | None:
    match one:
        case Slice():
            pool = {
                "name": _POOL(one.pool, rename),
                "generation": one.generation,
                "resourceSliceCount": one.count,
            }
            reach = {"nodeName": NODE(one.node, rename)} if one.node else {"allNodes": True}
            devices = [_device(device, rename) for device in one.devices]
            spec = {"driver": one.driver, "pool": pool, **reach, "devices": devices}
            return _object("ResourceSlice", rename("slice", one.name), spec)
        case DeviceClass():
            spec = _set(
                selectors=_selectors(one.selectors), extendedResourceName=one.extended_resource
            )
            name = rename("class", one.name)
            # Without the label the name decides, and that may have been replaced.
            is_told = one.gpu_slots is not None or (name != one.name and is_gpu_class(one))
            labels = {GPU_SLOTS: str(is_gpu_class(one)).lower()} if is_told else None
            return _object("DeviceClass", name, spec, creationTimestamp=one.created, labels=labels)
        case TaintRule():
            where = {"pool": _POOL(one.pool, rename), "device": DEVICE(one.device, rename)}
            taint = {"effect": "NoSchedule" if one.repels else "None"}
            spec = {"deviceSelector": _set(driver=one.driver, **where), "taint": taint}
            return _object("DeviceTaintRule", rename("rule", one.name), spec)
        case ClaimTemplate():
            name, namespace = TEMPLATE(one.name, rename), NAMESPACE(one.namespace, rename)
            spec = {"spec": _spec(one.spec, rename)}
            return _object("ResourceClaimTemplate", name, spec, namespace=namespace)
        case Claim():
            return _claim(one, rename)
    return None


def _object(kind: str, name: str, spec: Json, **metadata: object) -> Json:
    return {"kind": kind, "metadata": _set(name=name, **metadata), "spec": spec}


def _set(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def _selectors(expressions: tuple[str, ...]) -> list[Json]:
    return [{"cel": {"expression": one}} for one in expressions]


def _device(device: PublishedDevice, rename: Rename) -> Json:
    return _set(
        name=DEVICE(device.id.name, rename),
        attributes={name: _attribute(value) for name, value in device.attributes},
        capacity={name: {"value": value} for name, value in device.capacity},
        unmodelled=device.unmodelled,
        allowMultipleAllocations=device.allows_multiple,
    )


def _attribute(value: Value) -> Json:
    if isinstance(value, tuple):
        plain = [one.text if isinstance(one, Version) else one for one in value]
        return {f"{_TYPES[type(value[0])]}s": plain}
    return {_TYPES[type(value)]: value.text if isinstance(value, Version) else value}


def _spec(spec: ClaimSpec, rename: Rename) -> Json:
    if spec.unmodelled:
        return {"unmodelled": spec.unmodelled}
    requests = [
        {
            "name": REQUEST(one.name, rename),
            "exactly": _set(
                deviceClassName=rename("class", one.device_class),
                count=one.count,
                selectors=_selectors(one.selectors),
            ),
        }
        for one in spec.requests
    ]
    constraints = [
        _set(matchAttribute=one.attribute, requests=[REQUEST(n, rename) for n in one.requests])
        for one in spec.matches
    ]
    return {"devices": _set(requests=requests, constraints=constraints)}


def _claim(claim: Claim, rename: Rename) -> Json:
    found = _object(
        "ResourceClaim",
        CLAIM(claim.name, rename),
        _spec(claim.spec, rename),
        namespace=NAMESPACE(claim.namespace, rename),
        uid=uid(claim.uid, rename),
        annotations=claim.allocated_for and {ALLOCATED_FOR: uid(claim.allocated_for, rename)},
        deletionTimestamp=claim.deleting and "1970-01-01T00:00:00Z",  # only its presence counts
    )
    status = _set(
        allocation=claim.allocation and _allocation(claim.allocation, rename),
        reservedFor=[{"uid": uid(one, rename)} for one in claim.reserved_for],
    )
    return found | _set(status=status)


def _allocation(allocation: Allocation, rename: Rename) -> Json:
    results = [
        {
            "request": REQUEST(request, rename),
            "driver": device.driver,
            "pool": _POOL(device.pool, rename),
            "device": DEVICE(device.name, rename),
            **_set(shareID=device in allocation.shared and "shared"),
        }
        for request, device in allocation.devices
    ]
    selector = allocation.node and only_node(NODE(allocation.node, rename))
    return {"devices": {"results": results}, **_set(nodeSelector=selector)}


def after_claiming(
    objects: Sequence[DraObject], placed: Iterable[tuple[Pod, str, Sequence[Claimed]]]
) -> tuple[list[DraObject], Mapping[str, Json]]:
    """Allocate the claims of pods placed on these nodes. Return also their statuses, by key."""
    claims = {(one.namespace, one.name): one for one in objects if isinstance(one, Claim)}
    specs = {(t.namespace, t.name): t.spec for t in objects if isinstance(t, ClaimTemplate)}
    statuses: defaultdict[str, Json] = defaultdict(dict)
    for pod, node, claimed in placed:
        own = {one.name: one for one in pod.claims if not one.extended}
        held: defaultdict[PodClaim | None, list[tuple[str, DeviceId]]] = defaultdict(list)
        for one in claimed:
            if one.is_new:  # one claim serves all of a pod's extended resources
                held[own.get(one.name)] += [(request, d.id) for request, d in one.devices]
        for entry, devices in held.items():
            name = (entry and entry.claim) or f"{pod.name}/{entry.name if entry else ''}"
            spec = specs.get((pod.namespace, entry.template if entry else ""), ClaimSpec())
            blank = Claim(namespace=pod.namespace, name=name, spec=spec)
            claims[pod.namespace, name] = replace(
                claims.get((pod.namespace, name), blank),
                allocation=Allocation(tuple(devices), node),
                reserved_for=(pod.key,),
            )
            if entry is None:
                statuses[pod.key]["extendedResourceClaimStatus"] = {"resourceClaimName": name}
            elif not entry.claim:
                listed = statuses[pod.key].setdefault("resourceClaimStatuses", [])
                listed.append({"name": entry.name, "resourceClaimName": name})
    return [*(one for one in objects if not isinstance(one, Claim)), *claims.values()], statuses
