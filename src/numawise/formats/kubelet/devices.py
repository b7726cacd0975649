"""What device plugins offer, in the form of the podresources API."""

import os
import re
from collections.abc import Iterable, Sequence

from msgspec import field

from numawise.formats.files.documents import parse_documents
from numawise.formats.files.kubectl_text import refuse_kubectl_text
from numawise.formats.files.text import (
    MAX_NODE_FILE_BYTES,
    Source,
    decode_text,
    read_bytes,
    source_name,
)
from numawise.formats.files.wire import Wire, convert
from numawise.formats.kubelet.folders import is_copy
from numawise.formats.machines.machine import Description
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.machine import Device, Machine, PciDevice
from numawise.model.resources import NVIDIA_GPU, is_extended

MAX_DEVICES = 100_000
_MATRIX = re.compile(r"GPU[0-9]")


class _NumaNode(Wire, forbid_unknown_fields=True):
    id: int = field(default=0, name="ID")  # protobuf leaves out a zero


class _Topology(Wire, forbid_unknown_fields=True):
    nodes: list[_NumaNode] | None = None


class _Offer(Wire, forbid_unknown_fields=True):
    resource_name: str
    device_ids: list[str | int]
    topology: _Topology | None = None


def read_devices(source: Source, machine: Machine | None = None) -> tuple[Device, ...]:
    """Read a list of devices. Given a machine, the source may also be `nvidia-smi topo -m`."""
    if is_copy(source):
        from numawise.formats.kubelet.state import read_kubelet_state

        if (offer := read_kubelet_state(os.fspath(source), salvage=True).offer) is None:
            raise InputError(f"{source_name(source)}: it lacks podresources, which lists devices")
        return offer.devices
    data, name = read_bytes(source, MAX_NODE_FILE_BYTES), source_name(source)
    with located(name):
        text = decode_text(data)
    if machine and _MATRIX.search(text):
        from numawise.formats.machines.listings.nvidia_smi import Matrix, devices_of
        from numawise.formats.machines.listings.scan import listings_in

        if matrices := [one for one in listings_in(text, name) if isinstance(one, Matrix)]:
            return nvidia_offer(devices_of(matrices, machine))
    with located(name):
        refuse_kubectl_text(
            text, "give the output of nvidia-smi topo -m, or of numawise collect NODE"
        )
        documents = [d for d in parse_documents(text) if not (isinstance(d, dict) and "kind" in d)]
        if not documents:
            raise InputError("is empty of devices; for none, write []")
        return parse_devices([offer for document in documents for offer in _offers(document)])


def nvidia_offer(devices: Iterable[PciDevice]) -> tuple[Device, ...]:
    """Return the GPUs as NVIDIA's device plugin advertises them, each as one whole device."""
    return tuple(Device(NVIDIA_GPU, one.address, one.numa) for one in devices if one.kind == "gpu")


def is_from_matrix(device: Device) -> bool:
    """Tell whether a GPU came from `nvidia-smi topo -m`. The plugin's ids are UUIDs or numbers."""
    return device.resource == NVIDIA_GPU and bool(_MATRIX.match(device.id))


def parse_devices(document: object) -> tuple[Device, ...]:
    """Parse a list of `resourceName`, `deviceIds` and `topology`, bare or under `devices`."""
    devices: dict[tuple[str, str], Device] = {}
    for offer in convert(_offers(document), list[_Offer]):
        resource = offer.resource_name
        if not is_extended(resource):
            raise InputError(f"resourceName: {quoted(resource)} is not a name like nvidia.com/gpu")
        with located(f"{resource}: topology"):
            numa = IdSet.of(node.id for node in (offer.topology and offer.topology.nodes) or ())
        if len(devices) + len(offer.device_ids) > MAX_DEVICES:
            raise InputError(f"past the limit of {MAX_DEVICES:,} devices")
        for name in map(str, offer.device_ids):
            if (resource, name) in devices:
                raise InputError(f"{resource}: the device {quoted(name)} is listed twice")
            devices[resource, name] = Device(resource, name, numa)
    return tuple(devices.values())


def _offers(document: object) -> list[object]:
    if isinstance(document, dict) and "devices" in document:
        document = document["devices"] or []
    return document if isinstance(document, list) else [document]


def load_devices(
    sources: Sequence[str] | None, found: Description, *, has_state: bool
) -> tuple[tuple[Device, ...] | None, list[str]]:
    """Return devices and warnings. With no other list, use the machine's `nvidia-smi topo -m`."""
    if not sources and (has_state or not found.nvidia_gpus):
        return None, []
    offers = [read_devices(source, found.machine) for source in sources or ()]
    devices: dict[tuple[str, str], Device] = {}
    for source, offer in zip(sources or (), offers, strict=True):
        for device in offer:
            if devices.setdefault((device.resource, device.id), device) is not device:
                where = f"{source_name(source)}: {device.resource}"
                raise InputError(f"{where}: the device {quoted(device.id)} is listed twice")
    offered = tuple(devices.values()) if sources else nvidia_offer(found.nvidia_gpus)
    gpus = [device for device in offered if is_from_matrix(device)]
    warnings = [f"assumed: each GPU is offered whole, as one {NVIDIA_GPU}"] if gpus else []
    if len(found.machine.numa_nodes) > 1 and (loose := [gpu.id for gpu in gpus if not gpu.numa]):
        warnings.append(f"assumed: {', '.join(loose)} can go with any NUMA node, as none is shown")
    return offered, warnings
