"""A kubelet's /configz, fetched directly, which needs `nodes/configz` and not `nodes/proxy`."""

import ipaddress
import socket

from msgspec.structs import replace

from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials, find_credentials
from numawise.model.errors import InputError, quoted


def own_kubelet_url(host: str, port: int) -> str:
    """Return the URL if `host` is local. Most kubelets self-sign, so our token must stay here."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        raise InputError(f"{quoted(host)} is not an IP address") from None
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        raise InputError(
            f"{host} is not an address of this machine; a pod needs hostNetwork for this"
        ) from None
    return f"https://[{host}]:{port}" if address.version == 6 else f"https://{host}:{port}"


async def read_configz(url: str, kubeconfig: str | None) -> bytes:
    """Fetch /configz with our API server credentials, or raise ApiError."""
    load = find_credentials(kubeconfig)

    async def for_kubelet() -> Credentials:
        ours = await load()
        return Credentials(url, ours.authorization, replace(ours.trust, verify=False))

    async with connect_with(for_kubelet, patient=True) as kubelet:
        return await kubelet.request("GET", "/configz", timeout=5)
