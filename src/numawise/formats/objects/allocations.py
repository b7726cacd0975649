"""The writes with which a claim is allocated or cleared. Each applies to one version of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import msgspec
from google.protobuf.message import Message

from numawise.formats.objects.dra.claims import ALLOCATED_FOR
from numawise.formats.objects.pod_constraints import only_node
from numawise.formats.rpc.protobuf import UNSET, decode, message
from numawise.model.dra import Claim, Claimed, DeviceClass
from numawise.model.pod import Pod

FINALIZER = "resource.kubernetes.io/delete-protection"
"""Kubernetes frees only the claims that have it."""
PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
Json = dict[str, object]


@message
class _Metadata(Message):
    resource_version: Annotated[str, 6] = ""
    annotations: Annotated[Mapping[str, str], 12] = UNSET
    finalizers: Annotated[Sequence[str], 14] = UNSET


@message
class _Claim(Message):
    metadata: Annotated[_Metadata, 1] = UNSET


@message
class _Envelope(Message):
    claim: Annotated[_Claim, 2] = UNSET


def marked(stored: bytes, claim: Claim, pod: Pod) -> bytes:
    """Add the finalizer and our annotation to a claim that was read as protobuf.

    A patch would not do. It writes the JSON of a driver's parameters anew, and if one byte then
    differs, the API server refuses it as a change to the spec.
    """
    envelope = decode(stored.removeprefix(_MAGIC), _Envelope)
    metadata = envelope.claim.metadata
    metadata.MergeFrom(
        _Metadata(
            resource_version=claim.version,
            annotations={ALLOCATED_FOR: pod.uid},
            finalizers=[FINALIZER] * (FINALIZER not in metadata.finalizers),
        )
    )
    return _MAGIC + envelope.SerializeToString()


def allocating(
    claim: Claim, chosen: Claimed, pod: Pod, node: str, classes: Mapping[str, DeviceClass]
) -> Json:
    """The claim is reserved too, so that Kubernetes frees it if the pod goes while we are down."""
    results = [
        {"request": request, "driver": one.id.driver, "pool": one.id.pool, "device": one.id.name}
        for request, one in chosen.devices
    ]
    allocation = {
        "devices": {"results": results, "config": list(_config(claim, classes))},
        "nodeSelector": only_node(node),
    }
    user = {"resource": "pods", "name": pod.name, "uid": pod.uid}
    status = {"allocation": allocation, "reservedFor": [user]}
    return {"metadata": {"resourceVersion": claim.version}, "status": status}


def clearing(claim: Claim) -> Json:
    status = dict.fromkeys(("allocation", "reservedFor", "devices"))
    return {"metadata": {"resourceVersion": claim.version}, "status": status}


def _config(claim: Claim, classes: Mapping[str, DeviceClass]) -> Iterator[Json]:
    """A driver lets later entries override earlier ones, so the classes' come first."""
    users: dict[str, list[str]] = {}
    for request in claim.spec.requests:
        users.setdefault(request.device_class, []).append(request.name)
    for name, requests in users.items():
        for entry in classes[name].config:
            yield msgspec.json.decode(entry) | {"source": "FromClass", "requests": requests}
    for entry in claim.spec.config:
        yield msgspec.json.decode(entry) | {"source": "FromClaim"}
