"""Adds the devices of DRA claims to the containers that use them."""

from collections.abc import Sequence

from msgspec.structs import replace

from numawise.audit.claim_locality import devices_of
from numawise.audit.claim_store import NodeClaims
from numawise.audit.host.containers import Running
from numawise.model.host import Host
from numawise.model.idset import IdSet
from numawise.model.machine import Device


def with_claimed(host: Host, dra: NodeClaims, containers: Sequence[Running]) -> list[Running]:
    def claiming(one: Running) -> Running:
        if (pod := (host.pods or {}).get(one.uid)) is None:
            return one
        devices = list(one.record.devices)
        for own in pod.claims:
            used = dra.claims.get((pod.namespace, own.claim))
            if used and (one.name in own.containers if own.containers else one.record.cpus):
                for device in devices_of(pod, own, used, one.name):
                    numa = dra.numa_of(device)
                    ids = IdSet.of([] if numa is None else [numa])
                    devices.append(Device(device.driver, device.name, ids))
        return replace(one, record=replace(one.record, devices=tuple(devices)))

    return list(map(claiming, containers))
