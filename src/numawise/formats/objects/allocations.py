"""The patches with which a claim is allocated or cleared. Each applies to one version of it."""

from collections.abc import Iterator, Mapping

import msgspec

from numawise.formats.objects.dra import ALLOCATED_FOR
from numawise.model.dra import Claim, Claimed, DeviceClass
from numawise.model.pod import Pod

FINALIZER = "resource.kubernetes.io/delete-protection"
"""Kubernetes frees only the claims that have it."""
Json = dict[str, object]


def marking(claim: Claim, pod: Pod) -> Json:
    """Patch the claim itself with this first. A patch of its status cannot change its metadata."""
    finalizers = list(dict.fromkeys((*claim.finalizers, FINALIZER)))
    marks = {"finalizers": finalizers, "annotations": {ALLOCATED_FOR: pod.uid}}
    return {"metadata": {"resourceVersion": claim.version, **marks}}


def allocating(
    claim: Claim, chosen: Claimed, pod: Pod, node: str, classes: Mapping[str, DeviceClass]
) -> Json:
    """The claim is reserved too, so that Kubernetes frees it if the pod goes while we are down."""
    results = [
        {"request": request, "driver": one.id.driver, "pool": one.id.pool, "device": one.id.name}
        for request, one in chosen.devices
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {
        "devices": {"results": results, "config": list(_config(claim, classes))},
        "nodeSelector": {"nodeSelectorTerms": [term]},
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
