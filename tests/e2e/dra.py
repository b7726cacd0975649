"""Mock DRA drivers beside a real kubelet, and what became of the pods that claim their devices."""

import json
import socket
import threading
from collections import defaultdict
from contextlib import suppress
from http.client import HTTPException

from oracle.cluster import wait_for
from oracle.wire import serve
from tests import dra_files

GROUP = f"/apis/{dra_files.API}"
CLAIMS = f"{GROUP}/resourceclaims"
CONTROLLERS = "resourceclaim-controller", "garbage-collector-controller"
"""What kube-controller-manager needs to make claims from templates, and to free them."""


class Driver:
    """Prepares whatever a claim was given. As NVIDIA's does, it refuses a device that is in use."""

    def __init__(self, cluster, kubelet_dir, resource_slice):
        self.cluster, self.name = cluster, resource_slice["spec"]["driver"]
        self._holders, self._lock, registered = {}, threading.Lock(), threading.Event()
        methods = {
            "GetInfo": lambda _: {1: "DRAPlugin", 2: self.name, 4: ["v1.DRAPlugin"]},
            "NotifyRegistrationStatus": lambda _: registered.set() or {},
            "NodePrepareResources": lambda asked: self._each(asked, self._prepare),
            "NodeUnprepareResources": lambda asked: self._each(asked, self._unprepare),
        }
        self._server = serve(kubelet_dir / "plugins_registry" / f"{self.name}.sock", methods)
        wait_for(f"{self.name} to register", registered.is_set)
        cluster.create(resource_slice)  # only now: a starting kubelet deletes its node's slices

    def close(self):
        self._server.stop(0).wait()

    def _each(self, asked, handle):
        return {1: [{1: claim.text(2), 2: handle(claim)} for claim in asked.children(1)]}

    def _prepare(self, claim):
        path = f"{GROUP}/namespaces/{claim.text(1)}/resourceclaims/{claim.text(3)}"
        own = [
            one for one in results(self.cluster.request("GET", path)) if one["driver"] == self.name
        ]
        uid, names = claim.text(2), [one["device"] for one in own]
        with self._lock:
            if busy := [name for name in names if self._holders.get(name, uid) != uid]:
                return {2: f"{busy} in use"}
            self._holders |= dict.fromkeys(names, uid)
        return {1: [{1: [one["request"]], 2: one["pool"], 3: one["device"]} for one in own]}

    def _unprepare(self, claim):
        with self._lock:
            self._holders = {d: uid for d, uid in self._holders.items() if uid != claim.text(2)}
        return {}


def start_drivers(cleanup, cluster, kubelet_dir, slices):
    """A driver for each slice. `cleanup` is an ExitStack, such as that of `kubelets`."""
    for one in slices:
        cleanup.callback(Driver(cluster, kubelet_dir, one).close)


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


class Owners:
    """Which claims have each device, and the devices that two of them ever had at once."""

    def __init__(self):
        self.of, self.held_twice, self._devices = defaultdict(set), set(), {}

    def put(self, name, claim):
        """Record a claim, or None once it has gone. Returns the devices that are new to it."""
        before = self._devices.pop(name, set())
        if after := {(r["driver"], r["pool"], r["device"]) for r in results(claim or {})}:
            self._devices[name] = after
        for device in before - after:
            self.of[device].discard(name)
        for device in after - before:
            self.of[device].add(name)
            if len(self.of[device]) > 1:
                self.held_twice.add(device)
        return after - before


def held_twice(claims):
    owners = Owners()
    for one in claims:
        owners.put(one["metadata"]["uid"], one)
    return owners.held_twice


def devices_of(cluster, pod):
    """The attributes of each device that the pod's claims have, by `driver/device`."""
    published = {
        (spec["driver"], spec["pool"]["name"], one["name"]): one.get("attributes", {})
        for spec in (one["spec"] for one in cluster.items(f"{GROUP}/resourceslices"))
        for one in spec.get("devices", [])
    }
    return {
        f"{r['driver']}/{r['device']}": published[r["driver"], r["pool"], r["device"]]
        for claim in cluster.items(CLAIMS)
        if any(u["uid"] == pod["metadata"]["uid"] for u in claim["status"].get("reservedFor", []))
        for r in results(claim)
    }


def numa_of_devices(cluster, pod):
    return {one[dra_files.NUMA]["int"] for one in devices_of(cluster, pod).values()}


def filter_request(pod, *nodes):
    return json.dumps({"Pod": pod, "NodeNames": nodes})


def is_choosing(cluster):
    """Whether some claim is allocated while its pod is not bound."""
    claims = cluster.items(CLAIMS)
    unbound = {p["metadata"]["uid"] for p in cluster.pods().values() if "nodeName" not in p["spec"]}
    return any(u["uid"] in unbound for one in claims for u in one["status"].get("reservedFor", []))


class Witness(Owners):
    """Follows every change to a claim."""

    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def __enter__(self):
        self._connection = self._cluster.watch(CLAIMS, self._cluster.version_of(CLAIMS))
        self._response, self._changes = self._connection.getresponse(), 0
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()
        return self

    def _follow(self):
        with suppress(OSError, HTTPException):
            for event in map(json.loads, self._response):
                one = event["object"]
                self.put(one["metadata"]["uid"], None if event["type"] == "DELETED" else one)
                self._changes += 1

    def __exit__(self, error, *_):
        was_following = self._thread.is_alive()
        self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        assert error or (was_following and self._changes)
