"""Fakes of all that the CRI proxy talks to. They run on Windows too, over named pipes."""

import asyncio
import json
import secrets
import sys
from contextlib import AsyncExitStack, asynccontextmanager

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError

from numawise.formats.kubelet.folders import SOCKET
from numawise.formats.reports.node_topology import decode_node_topology
from numawise.host.kubelet import PIPE
from tests.agent.grpc_server import Methods, Raw
from tests.agent.managed_node import CONFIG, Cluster, node_files
from tests.machine_files import write_folder

WINDOWS = sys.platform == "win32"
SERVICE = "runtime.v1.RuntimeService"
CREATED, RUNNING, EXITED = 0, 1, 2
UNKNOWN_FIELD = {999: "from a later CRI"}


class PipeChannel(Channel):
    async def _create_connection(self):
        loop = asyncio.get_running_loop()
        _, protocol = await loop.create_pipe_connection(self._protocol_factory, self._path)
        await asyncio.sleep(0)  # for connection_made
        return protocol


class RecordingRuntime(Methods):
    """A container's id is its pod's name. `calls` has each change, as (verb, id)."""

    def __init__(self, windows):
        self.windows, self.calls, self.stuck = windows, [], set()
        self.requests, self.resources, self.states, self.updates = {}, {}, {}, {}
        methods = {
            "CreateContainer": self._create,
            "StartContainer": self._start,
            "UpdateContainerResources": self._update,
            "ListContainers": self._containers,
            "ListPodSandbox": self._sandboxes,
            "ContainerStatus": lambda r: {1: {16: {1 + windows: self.resources[r.text(1)].raw}}},
            "ExecSync": lambda request: {1: request.raw[2]},
        }
        super().__init__(SERVICE, methods)

    def masks(self, name):
        return [(one.number(2), one.number(1)) for one in self.resources[name].children(6)]

    def cpus(self):
        return {name: resources.text(6) for name, resources in self.resources.items()}

    def _create(self, request):
        name = request.text(1)
        if name in self.stuck:
            raise GRPCError(Status.ALREADY_EXISTS, "the name is taken")
        self.requests[name], self.states[name] = request, CREATED
        self.resources[name] = request.child(2).child(15 + self.windows).child(1)
        self.calls.append(("create", name))
        return {1: name}

    def _start(self, request):
        self.states[request.text(1)] = RUNNING
        self.calls.append(("start", request.text(1)))
        return {}

    def _update(self, request):
        name = request.text(1)
        if name in self.stuck or self.states[name] == EXITED:
            raise GRPCError(Status.UNKNOWN, "the shim is deaf")
        self.updates[name] = request
        self.resources[name].raw.update(request.child(2 + self.windows).raw)
        self.calls.append(("update", name))
        return {}

    def _containers(self, _):
        return {1: [{1: key, 2: key, 3: {1: "app"}, 6: s} for key, s in self.states.items()]}

    def _sandboxes(self, _):
        configs = {key: request.child(3).raw for key, request in self.requests.items()}
        return {1: [{1: key, 2: raw[1], 6: raw[7]} for key, raw in configs.items()]}


def write_machine(folder, nodes):
    return write_folder(folder, node_files(nodes))


class ProxiedNode:
    """A node with CPU 0 reserved, whose methods play the kubelet."""

    def __init__(self, folder, nodes, windows):
        self.folder, self.count = folder, sum(map(len, nodes))
        self.machine = write_machine(folder / "machine", nodes)
        self.runtime, self.cluster = RecordingRuntime(windows), Cluster()
        amounts = {"cpu": str(self.count - 1), "memory": "60Gi", "pods": "500"}
        self.cluster.nodes.put("n", status={"allocatable": amounts, "capacity": amounts})
        write_folder(folder, {"config.json": json.dumps(CONFIG)})
        (folder / SOCKET).parent.mkdir()
        place = rf"\\.\pipe\numawise-{secrets.token_hex(4)}-" if WINDOWS else f"{folder}/"
        self.socket, self.runtime_socket = f"{place}proxy", f"{place}runtime"

    async def call(self, method, request):
        async with (PipeChannel if WINDOWS else Channel)(path=self.socket, codec=Raw()) as channel:
            send = UnaryUnaryMethod(channel, f"/{SERVICE}/{method}", None, None)
            return await send(request, timeout=120)

    async def create(self, pod):
        metadata, (container,) = pod["metadata"], pod["spec"]["containers"]
        cpus = int(container["resources"]["limits"].get("cpu", 0))
        windows = self.runtime.windows
        share = 10_000 * cpus // self.count if windows else 1024 * cpus
        resources = {3: share, 4: 64 << 20 if cpus else 0} | UNKNOWN_FIELD
        config = {1: {1: "app"}, 15 + windows: {1: resources} | UNKNOWN_FIELD} | UNKNOWN_FIELD
        annotations = [{1: key, 2: value} for key, value in metadata["annotations"].items()]
        sandbox = {1: {1: metadata["name"], 2: metadata["uid"], 3: "default"}, 7: annotations}
        request = {1: metadata["name"], 2: config, 3: sandbox} | UNKNOWN_FIELD
        return (await self.call("CreateContainer", request)).text(1)

    async def run(self, *pods):
        for pod in pods:
            await self.call("StartContainer", {1: await self.create(self.cluster.store(pod))})

    def delete(self, name):
        self.runtime.states[name] = EXITED
        self.cluster.remove(name)

    def report(self):
        written = self.cluster.written["nodetopologies"]
        return decode_node_topology(written[-1]) if written else None

    def write_kubeconfig(self):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.cluster.url}}],
            "users": [{"name": "c", "user": {"token": self.cluster.token}}],
        }
        return write_folder(self.folder, {"kubeconfig": json.dumps(config)}) / "kubeconfig"


@asynccontextmanager
async def proxied_node(folder, nodes, windows=False):
    node = ProxiedNode(folder, nodes, windows)
    async with AsyncExitStack() as stack:
        await node.cluster.start()
        stack.push_async_callback(node.cluster.stop)
        await node.runtime.serve(node.runtime_socket, stack)
        kubelet = Methods("v1.PodResourcesLister", {"GetAllocatableResources": lambda _: {}})
        await kubelet.serve(PIPE if WINDOWS else str(folder / SOCKET), stack)
        yield node
