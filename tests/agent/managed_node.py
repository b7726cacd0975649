"""Fakes of all that a managing agent talks to: sysfs, a kubelet, an API server and a runtime."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, closing

from aiohttp import web

from numawise.agent.manage.service import ManageOptions, Managing
from numawise.agent.service import Agent, Options
from numawise.formats.kubelet.checkpoints import DEVICE_FILE
from numawise.formats.kubelet.folders import SOCKET
from numawise.formats.objects.qos import CPU_ENHANCEMENT, MEMORY_ENHANCEMENT, QOS_LEVEL
from numawise.formats.reports.node_topology import decode_node_topology
from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials
from numawise.model.cluster import ReportKind
from tests.agent.fake_runtime import FakeRuntime
from tests.agent.grpc_server import Methods
from tests.builders import GPU
from tests.kube.fake_api import FakeApi, status, until
from tests.machine_files import SYSTEM, write_folder

CONFIG = {"kind": "KubeletConfiguration", "reservedSystemCPUs": "0", "maxPods": 500}
CONFIG["apiVersion"] = "kubelet.config.k8s.io/v1beta1"


def pod(name, cpu=None, level=None, *, memory=None, pool=None, annotations=(), **limits):
    """Build a pod, Guaranteed if it has `cpu`. `memory` lists its memory enhancements."""
    annotations = dict(annotations) | ({QOS_LEVEL: f"{level}_cores"} if level else {})
    if memory:
        annotations[MEMORY_ENHANCEMENT] = json.dumps(dict.fromkeys(memory.split(), "true"))
    if pool:
        annotations[CPU_ENHANCEMENT] = json.dumps({"cpuset_pool": pool})
    limits |= {"cpu": str(cpu), "memory": "64Mi"} if cpu else {}
    container = {"name": "app", "resources": {"requests": limits, "limits": limits}}
    metadata = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    return {
        "metadata": metadata | {"annotations": annotations},
        "spec": {"containers": [container]},
    }


def node_files(nodes):
    """`nodes` has each NUMA node's CPUs."""
    files = {"proc/meminfo": f"MemTotal: {len(nodes) * 64 << 20} kB\n"}
    files[f"{SYSTEM}/cpu/online"] = ",".join(str(cpu) for cpus in nodes for cpu in cpus)
    for node, cpus in enumerate(nodes):
        files[f"{SYSTEM}/node/node{node}/cpulist"] = ",".join(map(str, cpus))
        files[f"{SYSTEM}/node/node{node}/meminfo"] = f"Node {node} MemTotal: {64 << 20} kB\n"
        for core, cpu in enumerate(cpus):
            files[f"{SYSTEM}/cpu/cpu{cpu}/topology/physical_package_id"] = f"{node}\n"
            files[f"{SYSTEM}/cpu/cpu{cpu}/topology/core_id"] = f"{core}\n"
    return files


def sysfs(cpus_per_node):
    return node_files([range(cpus_per_node), range(cpus_per_node, 2 * cpus_per_node)])


class Cluster(FakeApi):
    """A fake API server that stores pods. `written` has the bodies of all writes, by plural."""

    def __init__(self):
        super().__init__()
        self.nodes, self.reports, self.slices = FakeApi(), FakeApi(), FakeApi()
        self.written = {"nodetopologies": [], "leases": [], "events": []}

    def store(self, pod):
        metadata = pod["metadata"] | {"resourceVersion": str(len(self.history) + 1)}
        self.put(metadata["name"], **pod | {"metadata": metadata})
        return pod

    def remove(self, name):
        metadata = self.objects.pop(name)["metadata"]
        self.emit("DELETED", metadata=metadata | {"resourceVersion": str(len(self.history) + 1)})

    async def handle(self, request):
        if request.method != "GET":
            body = json.loads(await request.read())
            written = self.written[next(kind for kind in self.written if kind in request.path)]
            written.append(body)
            body["metadata"]["resourceVersion"] = str(len(written))
            return web.json_response(body)
        if "/nodetopologies/" in request.path:
            return status(404)
        other = {"nodes": self.nodes, "nodetopologies": self.reports, "resourceslices": self.slices}
        return await FakeApi.handle(other.get(request.path.rpartition("/")[2], self), request)


def pod_resources():
    """Return a podresources server that offers one GPU on each NUMA node."""
    gpus = [{1: GPU, 2: f"gpu{node}", 3: {1: {1: node}}} for node in (0, 1)]
    methods = {"GetAllocatableResources": lambda _: {1: gpus}, "List": lambda _: {}}
    return Methods("v1.PodResourcesLister", methods)


class ManagedNode:
    """A node with two NUMA nodes and CPU 0 reserved."""

    def __init__(self, folder, cpus_per_node=4):
        self.folder, self.kubelet_dir = folder, folder / "kubelet"
        write_folder(folder, sysfs(cpus_per_node) | {"config.json": json.dumps(CONFIG)})
        self.give_gpus()
        self.runtime, self.cluster = FakeRuntime(folder), Cluster()
        amounts = {"cpu": str(2 * cpus_per_node - 1), "memory": "127Gi", "pods": "500", GPU: "2"}
        self.cluster.nodes.put("n", status={"allocatable": amounts, "capacity": amounts})
        self.checkpoint = folder / "state" / "allocations.json"
        self.task = None

    def give_gpus(self, **numa_by_pod):
        entries = [
            {"PodUID": f"uid-{name}", "ContainerName": "app", "ResourceName": GPU}
            | {"DeviceIDs": {node: [f"gpu{node}"]}}
            for name, node in numa_by_pod.items()
        ]
        data = {"PodDeviceEntries": entries, "RegisteredDevices": {GPU: ["gpu0", "gpu1"]}}
        write_folder(self.kubelet_dir, {DEVICE_FILE: json.dumps({"Data": data})})

    def options(self, dry_run=False):
        return ManageOptions(
            nri_socket=self.runtime.socket,
            state_dir=self.checkpoint.parent,
            cgroup_root=self.runtime.root,
            dry_run=dry_run,
        )

    def launch(self, dry_run=False):
        self.managing = Managing(self.options(dry_run), self.kubelet_dir)
        self.task = asyncio.create_task(self._agent())

    async def start(self, dry_run=False):
        """An agent in this process, once the runtime has synchronized with it."""
        before = self.runtime.synchronizations
        self.launch(dry_run)
        await until(lambda: self.runtime.synchronizations > before or self.task.done())
        if self.task.done():
            self.task.result()

    async def kill(self):
        if self.task:
            self.task.cancel()
            await asyncio.gather(self.task, return_exceptions=True)
        self.runtime.hang_up()

    async def run(self, *pods):
        for one in pods:
            await self.runtime.run(self.cluster.store(one))

    async def delete(self, name):
        await self.runtime.exit(name)
        self.cluster.remove(name)

    def cpus(self):
        return {name: self.runtime.read(name) for name in self.runtime.specs}

    def report(self):
        written = self.cluster.written["nodetopologies"]
        return decode_node_topology(written[-1]) if written else None

    async def _agent(self):
        async def load():
            return Credentials(self.cluster.url, f"Bearer {self.cluster.token}")

        options = Options(
            node_name="n",
            host_root=self.folder,
            kubelet_dir=self.kubelet_dir,
            kubelet_config=self.folder / "config.json",
            kubeconfig=None,
            listen="127.0.0.1:0",
            namespace="numawise",
            lease_seconds=30,
            reports=(ReportKind.NODE_TOPOLOGY,),
        )
        with closing(self.managing):
            async with connect_with(load, patient=True) as api:
                await Agent(api, options, self.managing).run()


@asynccontextmanager
async def managed_node(folder, **options):
    node = ManagedNode(folder, **options)
    async with AsyncExitStack() as stack:
        await node.cluster.start()
        stack.push_async_callback(node.cluster.stop)
        await node.runtime.listen()
        stack.callback(node.runtime.stop)
        (node.kubelet_dir / SOCKET).parent.mkdir()
        await pod_resources().serve(str(node.kubelet_dir / SOCKET), stack)
        stack.push_async_callback(node.kill)
        yield node
