"""Counting nodes on a real API server, with the part of their kubelets and agents played."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from queue import SimpleQueue

import msgspec
from msgspec import Struct

from oracle.cluster import wait_for
from tests.e2e.control_plane import PODS
from tests.e2e.counting import CountingNode, Size

REPORT_LAG_SECONDS = 1
_WRITERS = 16  # enough that a busy API server, and not the queue, sets the delay
_MEBIBYTES = {"Ki": 1 / 1024, "Mi": 1, "Gi": 1024, "Ti": 1024**2}


class _Metadata(Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str


class _Resources(Struct):
    limits: dict[str, str]


class _Container(Struct):
    resources: _Resources


class _Spec(Struct, rename="camel"):
    node_name: str
    containers: list[_Container]


class _Pod(Struct):
    metadata: _Metadata
    spec: _Spec


class _Event(Struct):
    type: str
    object: _Pod


def _size_of(pod, gpu_resource):
    (container,) = pod.spec.containers
    limits = container.resources.limits
    cpus, memory = limits["cpu"], limits["memory"]
    mebibytes = int(memory[:-2]) * _MEBIBYTES[memory[-2:]]
    return Size(int(cpus) if cpus.isdigit() else 0, mebibytes, int(limits.get(gpu_resource, 0)))


def unequal_nodes(sizes):
    """As in production, no two have quite the same memory."""
    return [
        CountingNode(f"node-{number:04}", size._replace(mebibytes=size.mebibytes - number))
        for number, size in enumerate(sizes)
    ]


class Fleet:
    """A bound pod runs or fails at once, and its node's report follows a second later.

    Pods are Guaranteed, with one container. One that is terminating holds on until it is gone.
    """

    def __init__(self, cluster, nodes, report=CountingNode.node_topology, on_failure=None):
        """`on_failure` is called with the name of each refused pod, once its status says so."""
        self.cluster, self.nodes = cluster, {node.name: node for node in nodes}
        self.started, self.failed = {}, []
        """When each pod was admitted, by name; and the names of the refused."""
        self.deleted = 0
        self.reported = []
        """When each report was stored, and how long after the change that it was written for."""
        self.reporting = True
        """Whether changes from now on are reported."""
        self._report, self._on_failure = report, on_failure
        self._zones, self._versions = {}, {}
        self._due, self._dirty, self._writes = SimpleQueue(), set(), set()
        self._state = threading.Lock()
        self._turns = {name: threading.Lock() for name in self.nodes}
        self._error, self._closing, self._socket = None, False, None

    def __enter__(self):
        self.cluster.install()
        with ExitStack() as cleanup:
            self._pool = ThreadPoolExecutor(_WRITERS)
            cleanup.callback(self._pool.shutdown, cancel_futures=True)
            list(self._pool.map(self._register, self.nodes.values()))
            for work, *arguments in (self._follow, self.cluster.version_of(PODS)), (self._publish,):
                thread = threading.Thread(target=self._guarded, args=(work, *arguments))
                thread.start()
                cleanup.callback(thread.join)
            cleanup.callback(self._interrupt)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        self.check()

    def _interrupt(self):
        self._closing = True
        self._due.put(None)
        if self._socket:
            with suppress(OSError):  # the watch has just ended
                self._socket.shutdown(socket.SHUT_RDWR)

    def check(self):
        """Raise what went wrong in the background."""
        if self._error:
            raise self._error

    def run(self, placed):
        """Start pods as if they had long been there. Each comes with its node and NUMA node."""
        for one, _, zone in placed:
            self._zones[one["metadata"]["name"]] = zone
        bound = [one | {"spec": one["spec"] | {"nodeName": node}} for one, node, _ in placed]
        self.cluster.create_all(bound)
        wait_for("the pods to run", lambda: self.check() or not self._zones)
        self.wait_reported()

    def wait_reported(self):
        wait_for("the reports", lambda: self.check() or not (self._dirty or self._writes))

    def _register(self, node):
        document = node.node()
        document["metadata"]["labels"] = {"kubernetes.io/hostname": node.name}
        self.cluster.create(document)
        self.cluster.create(node.lease())
        stored = self.cluster.create(self._report(node))
        self._versions[node.name] = stored["metadata"]["resourceVersion"]

    def _guarded(self, work, *arguments):
        try:
            work(*arguments)
        except Exception as error:
            if not self._closing:
                self._error = self._error or error

    def _write(self, work, *arguments):
        self._writes.add(write := self._pool.submit(self._guarded, work, *arguments))
        write.add_done_callback(self._writes.discard)

    def _follow(self, version):
        """Watch the bound pods, again if the API server drops the watch for falling behind."""
        decode = msgspec.json.Decoder(_Event).decode
        while not self._closing:
            with closing(
                self.cluster.watch(PODS, version, fieldSelector="spec.nodeName!=")
            ) as link:
                self._socket = link.sock
                for line in () if self._closing else link.getresponse():
                    event = decode(line)
                    self._on_event(event.type, event.object)
                    version = event.object.metadata.resource_version

    def _on_event(self, kind, pod):
        node = self.nodes[pod.spec.node_name]
        with self._state:
            if kind == "ADDED":  # the watch sees a pod from its binding on
                self._admit(node, pod)
            elif kind == "DELETED":
                node.release(pod.metadata.uid)
                self.deleted += 1
                self._changed(node)

    def _admit(self, node, pod):
        name = pod.metadata.name
        if node.admit(
            pod.metadata.uid, name, _size_of(pod, node.gpu_resource), self._zones.get(name)
        ):
            self.started[name] = time.monotonic()
            self._write(self._set_status, name, {"phase": "Running"})
            self._changed(node)
        else:
            self.failed.append(name)
            self._write(self._fail, name)
        self._zones.pop(name, None)

    def _set_status(self, name, status):
        status |= {"startTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        try:
            self.cluster.request("PATCH", f"{PODS}/{name}/status", {"status": status})
        except RuntimeError:
            if self.cluster.pod(name):
                raise

    def _fail(self, name):
        self._set_status(name, {"phase": "Failed", "reason": "TopologyAffinityError"})
        if self._on_failure:
            self._on_failure(name)

    def _changed(self, node):
        if self.reporting and node.name not in self._dirty:
            self._dirty.add(node.name)
            self._due.put((time.monotonic(), node))

    def _publish(self):
        for changed, node in iter(self._due.get, None):
            time.sleep(max(changed + REPORT_LAG_SECONDS - time.monotonic(), 0))
            self._write(self._rewrite, node, changed)

    def _rewrite(self, node, changed):
        with self._turns[node.name]:
            with self._state:
                self._dirty.discard(node.name)
                report = self._report(node)
            report["metadata"]["resourceVersion"] = self._versions[node.name]
            path = f"{self.cluster.collection(report)}/{node.name}"
            stored = self.cluster.request("PUT", path, report)
            self._versions[node.name] = stored["metadata"]["resourceVersion"]
        self.reported.append((now := time.monotonic(), now - changed))
