"""A node whose kubelet is plain counting, and its objects. It shares no code with numawise.

It has two equal NUMA nodes (an odd GPU is on the first), CPUs 0-1 reserved, single-numa-node and
memory policy None. Such a kubelet admits a pod of one container if the totals allow it and one NUMA
node has its CPUs and GPUs, and it takes the lowest such NUMA node.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from xxhash import xxh64_hexdigest, xxh64_intdigest

GPU = "nvidia.com/gpu"
MAX_PODS = 110
RESERVED_CPUS = 2
_EVICTION_MEBIBYTES = 100


class Size(NamedTuple):
    """Of a machine or of a pod. A pod that pins nothing has no CPUs."""

    cpus: int
    mebibytes: float
    gpus: int = 0

    def quantities(self, gpu_resource=GPU):
        whole = self.mebibytes == int(self.mebibytes)
        memory = f"{self.mebibytes:.0f}Mi" if whole else f"{self.mebibytes * 1024:.0f}Ki"
        gpus = {gpu_resource: str(self.gpus)} if self.gpus else {}
        return {"cpu": str(self.cpus), "memory": memory, **gpus}


class _Held(NamedTuple):
    name: str
    zone: int
    mebibytes: float
    cpus: list[int]
    gpus: list[int]


def _listed(numbers):
    return ",".join(map(str, sorted(numbers)))


class CountingNode:
    gpu_resource = GPU

    def __init__(self, name, size):
        self.name, self.size = name, size
        half, first_gpus = size.cpus // 2, (size.gpus + 1) // 2
        self._cpus = range(RESERVED_CPUS, half), range(half, 2 * half)
        self._gpus = range(first_gpus), range(first_gpus, size.gpus)
        self._free = [
            (list(cpus), list(gpus)) for cpus, gpus in zip(self._cpus, self._gpus, strict=True)
        ]
        self._mebibytes = size.mebibytes
        self.held = {}
        """What each admitted pod has, by UID."""

    @property
    def gpus_by_zone(self):
        return tuple(map(len, self._gpus))

    def zone_for(self, pod):
        """The NUMA node that the pod would get, or None if it would be refused."""
        if len(self.held) < MAX_PODS and pod.mebibytes <= self._mebibytes:
            for zone, (cpus, gpus) in enumerate(self._free):
                if pod.cpus <= len(cpus) and pod.gpus <= len(gpus):
                    return zone
        return None

    def admit(self, uid, name, pod, zone=None):
        """Return whether the pod runs. With `zone`, it got that one when other pods were here."""
        if zone is None and (zone := self.zone_for(pod)) is None:
            return False
        cpus, gpus = self._free[zone]
        self.held[uid] = _Held(name, zone, pod.mebibytes, cpus[: pod.cpus], gpus[: pod.gpus])
        self._free[zone] = cpus[pod.cpus :], gpus[pod.gpus :]
        self._mebibytes -= pod.mebibytes
        return True

    def release(self, uid):
        if held := self.held.pop(uid, None):
            cpus, gpus = self._free[held.zone]
            self._free[held.zone] = sorted(cpus + held.cpus), sorted(gpus + held.gpus)
            self._mebibytes += held.mebibytes

    def _totals(self, reserved):
        size = self.size._replace(cpus=self.size.cpus - reserved)
        return size.quantities(self.gpu_resource) | {"pods": str(MAX_PODS)}

    def node(self):
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name},
            "status": {"capacity": self._totals(0), "allocatable": self._totals(RESERVED_CPUS)},
        }

    def lease(self):
        """Our agent's. It lasts an hour, so that nothing need renew it."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name, "namespace": "numawise"},
            "spec": {"holderIdentity": self.name, "leaseDurationSeconds": 3600, "renewTime": now},
        }

    def _devices(self, zone, gpus):
        ids = [f"GPU-{self.name}-{number}" for number in gpus]
        return [{"resource": self.gpu_resource, "numa": str(zone), "ids": ids}] if ids else []

    def _machine(self):
        half = self.size.cpus // 2
        kibibytes = int(self.size.mebibytes + _EVICTION_MEBIBYTES) * 512
        sockets = [{"id": z, "cpus": f"{z * half}-{(z + 1) * half - 1}"} for z in (0, 1)]
        numa_nodes = [
            socket | {"memory": f"{kibibytes}Ki", "distances": distances}
            for socket, distances in zip(sockets, ([10, 21], [21, 10]), strict=True)
        ]
        return {
            "numaNodes": numa_nodes,
            "sockets": sockets,
            "cores": " ".join(f"{cpu}-{cpu + 1}" for cpu in range(0, 2 * half, 2)),
            "memory": f"{2 * kibibytes}Ki",
        }

    def node_topology(self):
        reserved = f"0-{RESERVED_CPUS - 1}"
        kubelet = {
            "version": "v1.34.3",
            "topologyPolicy": "single-numa-node",
            "scope": "container",
            "cpuPolicy": "static",
            "memoryPolicy": "None",
            "maxPods": MAX_PODS,
            "reservedSystemCPUs": reserved,
            "evictionMemory": f"{_EVICTION_MEBIBYTES}Mi",
            "evictionPercent": 0.0,
        }
        holders = {uid: held for uid, held in self.held.items() if held.cpus or held.gpus}
        pods = [
            {"uid": uid, "namespace": "default", "name": held.name, "containers": [container]}
            for uid, held in holders.items()
            for devices in [self._devices(held.zone, held.gpus)]
            for container in [{"name": "app", "cpus": _listed(held.cpus), "devices": devices}]
        ]
        return {
            "apiVersion": "numawise.io/v1alpha1",
            "kind": "NodeTopology",
            "metadata": {"name": self.name},
            "spec": {
                "revision": 1,
                "machine": self._machine(),
                "kubelet": kubelet,
                "allocatable": self._totals(RESERVED_CPUS),
                "reservedCPUs": reserved,
                "devices": self._devices(0, self._gpus[0]) + self._devices(1, self._gpus[1]),
            },
            "status": {
                "takenCPUs": _listed(cpu for held in holders.values() for cpu in held.cpus),
                "pods": pods,
                "holders": len(pods),
                "freeByNuma": "+".join(str(len(cpus)) for cpus, _ in self._free),
            },
        }

    def _zone(self, zone):
        cpus, gpus = self._free[zone]
        whole = Size(self.size.cpus // 2, self.size.mebibytes // 2, len(self._gpus[zone]))
        capacity = whole.quantities(self.gpu_resource)
        allocatable = capacity | {"cpu": str(len(self._cpus[zone]))}
        available = capacity | {"cpu": str(len(cpus)), self.gpu_resource: str(len(gpus))}
        resources = [
            {"name": r, "capacity": n, "allocatable": allocatable[r], "available": available[r]}
            for r, n in capacity.items()
        ]
        return {"name": f"node-{zone}", "type": "Node", "resources": resources}

    def _fingerprint(self):
        seed = xxh64_intdigest(b"default")
        hashes = sorted(xxh64_intdigest(held.name.encode(), seed) for held in self.held.values())
        return "pfp0v001" + xxh64_hexdigest(b"".join(one.to_bytes(8, "little") for one in hashes))

    def node_resource_topology(self):
        settings = {
            "topologyManagerPolicy": "single-numa-node",
            "topologyManagerScope": "container",
            "cpuManagerPolicy": "static",
            "memoryManagerPolicy": "None",
        }
        if self.held:
            settings["nodeTopologyPodsFingerprint"] = self._fingerprint()
        return {
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": self.name},
            "attributes": [{"name": key, "value": value} for key, value in settings.items()],
            "zones": [self._zone(0), self._zone(1)],
        }
