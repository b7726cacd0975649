"""The machine and kubelet configuration, cached until the kubelet restarts."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from numawise.admission.kubelet.restore import restored_setup
from numawise.agent.obstacles import Blocked, Obstacle, blocked_by, is_denial
from numawise.formats.files.wire import decode_json
from numawise.formats.kubelet.config import parse_kubelet_config, read_kubelet_config
from numawise.formats.machines.machine import read_machine
from numawise.formats.objects.kinds import NODES
from numawise.host.kubelet import Kubelet
from numawise.kube.client import Api, ApiError
from numawise.model.cluster import Node
from numawise.model.dra import SLOT
from numawise.model.errors import located
from numawise.model.kubelet import KubeletConfig
from numawise.model.machine import Device, Machine
from numawise.model.records import Checkpoints, Offer
from numawise.model.state import NodeSetup


def check_node(host_root: Path | None, kubelet_dir: Path) -> Machine:
    """Return the machine, or raise Blocked for what no waiting would mend."""
    with blocked_by(Obstacle.MACHINE):
        machine = read_machine(host_root)
    try:
        if not kubelet_dir.is_dir():
            cause = f"{kubelet_dir}: not a folder; give the kubelet's --kubelet-dir"
            raise Blocked(Obstacle.NO_KUBELET, cause)
        Kubelet(kubelet_dir, host_root).stamps()
    except OSError as error:
        obstacle = Obstacle.DENIED if is_denial(error) else Obstacle.NO_KUBELET
        raise Blocked(obstacle, f"{error.filename}: {error.strerror}") from None
    return machine


class Settings:
    def __init__(
        self,
        api: Api,
        host_root: Path | None,
        config_file: Path | None,
        ask_kubelet: Callable[[], Awaitable[bytes]] | None = None,
        own_slots: Callable[[], Iterable[Device]] | None = None,
    ) -> None:
        self._api, self._host_root, self._config_file = api, host_root, config_file
        self._ask_kubelet, self._own_slots = ask_kubelet, own_slots
        self._loaded: tuple[Machine, KubeletConfig] | None = None
        self._offered: dict[tuple[str, str], Device] = {}

    def forget(self) -> None:
        self._loaded = None

    async def setup(self, node: Node, checkpoints: Checkpoints, offer: Offer) -> NodeSetup:
        if self._loaded is None:
            config = await self._config(node.name)
            self._loaded = read_machine(self._host_root), config
        machine, config = self._loaded
        config = replace(config, version=node.kubelet_version)
        # podresources leaves unhealthy devices out, and only the Node's capacity counts them.
        healthy = Counter(device.resource for device in offer.devices)
        self._offered = {
            key: device
            for key, device in self._offered.items()
            if node.capacity.amount(device.resource) > healthy[device.resource]
        } | {(device.resource, device.id): device for device in offer.devices}
        known = list(self._offered.values())
        if self._own_slots:  # one that was never seen healthy counts in the kubelet's hints too
            known = [*(one for one in known if one.resource != SLOT), *self._own_slots()]
        return restored_setup(machine, config, checkpoints, offer, node.allocatable, known)

    async def _config(self, node_name: str) -> KubeletConfig:
        if self._config_file:
            with blocked_by(Obstacle.CONFIG_FILE):
                return read_kubelet_config(self._config_file)
        try:
            path = NODES.path(name=node_name, subresource="proxy/configz")
            ask = self._ask_kubelet
            raw = await (ask() if ask else self._api.request("GET", path, timeout=5))
        except ApiError as error:
            cause = f"cannot read /configz (or give --kubelet-config): {error}"
            raise Blocked(Obstacle.CONFIGZ, cause) from None
        with blocked_by(Obstacle.CONFIGZ), located("/configz"):
            return parse_kubelet_config(decode_json(raw, dict[str, Any]))
