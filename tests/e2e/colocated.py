"""A service and batch work on a real node, for the colocation test and benchmark."""

from numawise.model.idset import IdSet
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from tests.e2e.managed import qos_pod

# Nothing is reserved, so that even two CPUs leave one for services and one for batch work.
UNRESERVED = {"reservedSystemCPUs": ""}


def service_pod(name, first="true"):
    return qos_pod(name, "shared", {"requests": {"cpu": "300m", "memory": "64Mi"}}, first=first)


def batch_pod(name, millicpu, first, **spec):
    asks = {RECLAIMED_MILLICPU: str(millicpu), RECLAIMED_MEMORY: "64Mi"}
    return qos_pod(name, "reclaimed", {"limits": asks}, first=first, **spec)


def cpus_of(node, container):
    return IdSet.parse(node.containerd.cgroup(container).cpus)
