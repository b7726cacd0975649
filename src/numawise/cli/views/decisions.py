"""A decision as the commands print it in JSON and YAML."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numawise.model.decision import UNKNOWN, Admitted, Decision, Refused, Shortfall, merged_picks
from numawise.model.machine import Device
from numawise.model.resources import format_quantity
from numawise.model.state import ContainerAllocation, PodAllocation

if TYPE_CHECKING:
    from numawise.admission.managed.pools import Assignment
    from numawise.model.fit import Fit

NO_NUMA_NODE = -1


def decision_json(
    decision: Decision, assigned: Mapping[str, "Assignment"] | None = None
) -> dict[str, Any]:
    """Return the decision with the same keys, whatever its kind."""
    data: dict[str, Any] = {
        "admitted": None,
        "reason": None,
        "message": "",
        "aligned": None,
        "certain": None,
        "permanent": None,
        "containers": {},
        "shortfalls": [],
        "warnings": [],
        "unpinned": None,
        "randomPicks": {},
    }
    if isinstance(decision, Admitted):
        return data | {
            "admitted": True,
            "aligned": decision.aligned,
            "certain": decision.certain,
            "containers": containers_json(decision.placement, assigned),
            "warnings": warnings_of(decision),
            "unpinned": decision.unpinned or None,
            "randomPicks": {name: str(numa) for name, numa in merged_picks([decision])},
        }
    if isinstance(decision, Refused):
        return data | {
            "admitted": False,
            "reason": decision.reason,
            "message": decision.message,
            "permanent": decision.permanent,
            "shortfalls": [shortfall_json(shortfall) for shortfall in decision.shortfalls],
        }
    return data | {"reason": UNKNOWN, "message": decision.message}


def warnings_of(decision: Admitted) -> list[str]:
    return list(filter(None, (decision.unpinned, *decision.warnings)))


def caveats_json(found: "Fit | None") -> dict[str, Any]:
    """Return what qualifies a fit, under the keys that a decision has for it."""
    return {
        "unpinned": (found and found.unpinned) or None,
        "randomPicks": {name: str(numa) for name, numa in (found.random_picks if found else ())},
    }


def containers_json(
    placement: PodAllocation, assigned: Mapping[str, "Assignment"] | None = None
) -> dict[str, dict[str, Any]]:
    return {c.name: _container_json(c, (assigned or {}).get(c.name)) for c in placement.containers}


def _container_json(container: ContainerAllocation, own: "Assignment | None") -> dict[str, Any]:
    place = own or container
    managed = {"pool": own.pool, "quota": own.quota, "memoryLimit": own.memory_limit} if own else {}
    return {
        "cpus": str(place.cpus) or None,
        # The kubelet writes cpuset.mems without ranges.
        "mems": ",".join(map(str, place.mems)) or None,
        "devices": _devices_json(container.devices),
        **managed,
    }


def _devices_json(devices: tuple[Device, ...]) -> dict[str, dict[str, int]]:
    counts = Counter((d.resource, node) for d in devices for node in d.numa or (NO_NUMA_NODE,))
    data: dict[str, dict[str, int]] = {}
    for (resource, node), count in sorted(counts.items()):
        data.setdefault(resource, {})[str(node)] = count
    return data


def shortfall_json(shortfall: Shortfall) -> dict[str, Any]:
    resource = shortfall.resource
    return {
        "resource": resource,
        "need": format_quantity(resource, shortfall.need),
        "free": format_quantity(resource, shortfall.free),
        "freeByNuma": {str(n): format_quantity(resource, a) for n, a in shortfall.free_by_numa},
    }
