"""The checkpoint of the kubelet's DRA manager: the claims that it has prepared for each pod."""

from collections import defaultdict

from msgspec import Struct, field

from numawise.formats.files.wire import decode_json
from numawise.model.dra import DeviceId
from numawise.model.errors import InputError, located

DRA_FILE = "dra_manager_state"
_VERSION = "checkpoint.dra.kubelet.k8s.io/v1"


class PreparedClaim(Struct, frozen=True):
    name: str
    devices: tuple[tuple[str, DeviceId], ...]
    """Each with a request that it serves, or with "" if it serves all."""
    silent: tuple[str, ...]
    """The drivers that have named no device. They are still at work, or never name any."""


class _Device(Struct, rename="pascal"):
    pool_name: str
    device_name: str
    request_names: list[str] | None = None


class _Driver(Struct, rename="pascal"):
    devices: list[_Device] | None = None


class _Claim(Struct, rename="pascal"):
    claim_name: str
    pod_uids: dict[str, object] | None = field(default=None, name="PodUIDs")
    driver_state: dict[str, _Driver] | None = None


class _Data(Struct, rename="pascal"):
    version: str = field(name="apiVersion")
    claim_info_state_list: list[_Claim] | None = None


class _File(Struct, rename="pascal"):
    data: str


def parse_prepared(raw: bytes) -> dict[str, list[PreparedClaim]]:
    """Return the claims by pod UID."""
    text = decode_json(raw, _File).data
    with located("Data"):
        data = decode_json(text.encode(), _Data)
        if data.version != _VERSION:
            raise InputError(f"apiVersion: this numawise reads {_VERSION}, not {data.version}")
    found = defaultdict(list)
    for claim in data.claim_info_state_list or ():
        drivers = sorted((claim.driver_state or {}).items())
        devices = tuple(
            (request, DeviceId(driver, one.pool_name, one.device_name))
            for driver, state in drivers
            for one in state.devices or ()
            for request in one.request_names or [""]
        )
        silent = tuple(driver for driver, state in drivers if not state.devices)
        for uid in claim.pod_uids or ():
            found[uid].append(PreparedClaim(claim.claim_name, devices, silent))
    return dict(found)
