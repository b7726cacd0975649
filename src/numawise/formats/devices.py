"""What device plugins offer, in the form of the podresources API."""

from msgspec import field

from numawise.formats.documents import read_documents
from numawise.formats.text import Source, source_name
from numawise.formats.wire import Wire, convert
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.machine import Device
from numawise.model.resources import is_extended


class _NumaNode(Wire, forbid_unknown_fields=True):
    id: int = field(default=0, name="ID")  # protobuf leaves out a zero


class _Topology(Wire, forbid_unknown_fields=True):
    nodes: list[_NumaNode] | None = None


class _Offer(Wire, forbid_unknown_fields=True):
    resource_name: str
    device_ids: list[str | int]
    topology: _Topology | None = None


def read_devices(source: Source) -> tuple[Device, ...]:
    documents = read_documents(source)
    with located(source_name(source)):
        if not documents:
            raise InputError("is empty; for no devices, write []")
        return parse_devices([offer for document in documents for offer in _offers(document)])


def parse_devices(document: object) -> tuple[Device, ...]:
    """From a list of `resourceName`, `deviceIds` and `topology`, bare or under `devices`."""
    devices: dict[tuple[str, str], Device] = {}
    for offer in convert(_offers(document), list[_Offer]):
        resource = offer.resource_name
        if not is_extended(resource):
            raise InputError(f"resourceName: {quoted(resource)} is not a name like nvidia.com/gpu")
        with located(f"{resource}: topology"):
            numa = IdSet.of(node.id for node in (offer.topology and offer.topology.nodes) or ())
        for name in map(str, offer.device_ids):
            if (resource, name) in devices:
                raise InputError(f"{resource}: the device {quoted(name)} is listed twice")
            devices[resource, name] = Device(resource, name, numa)
    return tuple(devices.values())


def _offers(document: object) -> list[object]:
    if isinstance(document, dict) and "devices" in document:
        document = document["devices"] or []
    return document if isinstance(document, list) else [document]
