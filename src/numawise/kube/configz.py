"""A kubelet's /configz, asked for directly: that takes `nodes/configz`, and not `nodes/proxy`."""

import ipaddress
import socket

from msgspec.structs import replace

from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials, find_credentials
from numawise.model.errors import InputError, quoted


def own_kubelet_url(host: str, port: int) -> str:
    """Most kubelets sign their own certificate, so our token must never leave this machine."""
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
    """With the credentials that the API server knows us by. Raises ApiError."""
    load = find_credentials(kubeconfig)

    async def for_kubelet() -> Credentials:
        ours = await load()
        return Credentials(url, ours.authorization, replace(ours.trust, verify=False))

    async with connect_with(for_kubelet, patient=True) as kubelet:
        return await kubelet.request("GET", "/configz", timeout=5)
