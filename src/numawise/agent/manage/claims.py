"""Where each pod's DRA devices are. The kubelet names them, and the node's slices locate them."""

import logging
import math
import time
from collections.abc import Mapping, Sequence

from msgspec import Struct

from numawise.admission.managed.devices import beside_claims
from numawise.agent.slices import NodeSlices
from numawise.formats.kubelet.prepared import DRA_FILE, PreparedClaim
from numawise.host.kubelet import Kubelet, Stamp
from numawise.model.dra import Claimed, DeviceId, NodeDevice, Offer
from numawise.model.errors import InputError, first_few
from numawise.model.machine import Machine
from numawise.model.pod import Pod

log = logging.getLogger(__name__)

LIST_SECONDS = 0.4
"""How long pods wait for the first list of slices. A create waits a little longer than this."""


class Located(Struct, frozen=True):
    pod: Pod
    """The pod, with the NUMA nodes of those devices that are known."""
    doubt: str = ""
    """What is not known of its devices."""


def locate(
    pod: Pod,
    prepared: Sequence[PreparedClaim],
    published: Mapping[DeviceId, NodeDevice],
    machine: Machine,
) -> Located:
    claims = [
        Claimed(
            name, tuple((request, published[d]) for request, d in one.devices if d in published)
        )
        for one in prepared
        # The pod's status may not show the claim yet. It then counts for every container.
        for name in [own.name for own in pod.claims if own.claim == one.name] or [""]
    ]
    devices = dict.fromkeys(device for one in prepared for _, device in one.devices)
    numa = {d: published[d].numa for d in devices if d in published}
    unmatched = {one.name for one in pod.claims} - {claim.name for claim in claims}
    absent = sorted(unmatched) if len(claims) < len(pod.claims) else []
    doubts = {
        f"the kubelet's {DRA_FILE} lacks claim {{}}": absent,
        "{} named no device to the kubelet": sorted({d for one in prepared for d in one.silent}),
        "the agent has seen no ResourceSlice with {}": [str(d) for d in devices if d not in numa],
        "the ResourceSlices give no NUMA node of this machine for {}": [
            str(d) for d, own in numa.items() if own is None or own not in machine.numa_ids
        ],
    }
    doubt = "; ".join(text.format(first_few(some)) for text, some in doubts.items() if some)
    return Located(beside_claims(pod, claims, machine), doubt)


class NodeClaims:
    def __init__(self, kubelet: Kubelet) -> None:
        self.slices = NodeSlices()
        self.prepared: Mapping[str, Sequence[PreparedClaim]] = {}
        self._kubelet = kubelet
        self._stamp: Stamp = None
        self._wanted_at = math.inf
        self._offer: Offer | None = None
        self._published: dict[DeviceId, NodeDevice] = {}

    @property
    def awaits_slices(self) -> bool:
        waited = time.monotonic() - self._wanted_at
        return 0 <= waited < LIST_SECONDS and not self.slices.listed.is_set()

    def inputs(self, machine: Machine) -> tuple[object, ...]:
        """Return all that `locate` depends on besides the pod."""
        if self._wanted_at == math.inf:
            return ()
        return self.prepared, self.slices.offer(machine), self.awaits_slices

    def read_kubelet(self) -> None:
        """Reread the checkpoint if it has changed. The kubelet writes it before a pod's sandbox."""
        if (stamp := self._kubelet.claims_stamp()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self.prepared = self._kubelet.claims() if stamp else {}
        except InputError as error:
            log.warning("cannot read the kubelet's claims", extra={"error": str(error)})
        if self.prepared:
            self._want_slices()

    def locate(self, uid: str, pod: Pod, machine: Machine) -> Located:
        if not (pod.claims or pod.shape.has_claims or uid in self.prepared):
            return Located(pod)
        self._want_slices()
        if (offer := self.slices.offer(machine)) is not self._offer:
            # A kubelet that starts deletes its node's slices, but the devices have not moved.
            drivers = {device.driver for device in offer.by_id}
            gone = {d: one for d, one in self._published.items() if d.driver not in drivers}
            self._offer, self._published = offer, gone | offer.by_id
        return locate(pod, self.prepared.get(uid, ()), self._published, machine)

    def _want_slices(self) -> None:
        self._wanted_at = min(self._wanted_at, time.monotonic())
        self.slices.want()
