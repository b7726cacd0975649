"""Real containerd, with NRI on, and runc, on a `Host`. No kubelet is needed:

    PATH=$(tools/install-containerd.sh):$PATH

    def test_example(containerd):         # or: with Host(folder) as host: Containerd(host)
        containerd.load_image("redis-server")           # busybox is there already
        ids = containerd.run_pod(pod("a", cpu=1))       # {"app": id}, through CRI
        containerd.exec(ids["app"], "cat /proc/self/status")
        containerd.cgroup(containerd.find("a")).cpus    # "0-1"
        containerd.cgroup_file(ids["app"], "cpuset.cpus").write_text("0")
        containerd.restart()                            # the containers keep running
        containerd.remove_pod("a")

On the host, the NRI socket is NRI_SOCKET and cgroups are in /sys/fs/cgroup; `host.start` runs a
plugin there. From outside they are `host.path(NRI_SOCKET)` and `host.path("/sys/fs/cgroup")`.
"""

import json
import uuid
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

import grpc

from oracle import wire
from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.e2e.host import CGROUPS, UNIFIED
from tests.e2e.image import IMAGE, image_archive

CRI_SOCKET = "/run/containerd/containerd.sock"
NRI_SOCKET = "/run/nri/nri.sock"
CONFIG = """
version = 2
imports = []
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/run/cni/bin", conf_dir = "/run/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{runtime}", SystemdCgroup = {systemd} }}
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.nri.v1.nri"]
disable = {off}
socket_path = "{socket}"
plugin_path = "/run/nri/plugins"
plugin_config_path = "/run/nri/conf.d"
plugin_request_timeout = "{timeout}s"
plugin_registration_timeout = "{registration}s"
"""
# Enough for the node to be Ready. Pods use the host's network, so no CNI program is run.
NETWORK = {"cniVersion": "1.0.0", "name": "none", "plugins": [{"type": "loopback"}]}
NAMESPACES = {1: 2, 2: 1}  # the node's network, and a pid namespace for each container
POD_NAME, CONTAINER_NAME = "io.kubernetes.pod.name", "io.kubernetes.container.name"
PERIOD = 100_000
UNITS = {"m": 0.001, "k": 1e3, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "": 1}


class Cgroup(NamedTuple):
    """What the kernel holds for a container. Quotas and the memory limit are None if unlimited."""

    cpus: str
    mems: str
    quota: int | None
    pod_quota: int | None
    memory: int | None
    idle: bool  # it, or its pod
    throttled: int  # periods, its own and its pod's


def _pairs(mapping):
    return [{1: key, 2: value} for key, value in mapping.items()]


def _amount(container, kind, resource):
    resources = container.get("resources", {})
    amounts = resources.get("limits", {}) | resources.get(kind, {})
    text = str(amounts.get(resource, 0))
    digits = text.rstrip("mkKMGi")
    return float(digits) * UNITS[text[len(digits) :]]


def _resources(container):
    quota = round(_amount(container, "limits", "cpu") * PERIOD)
    shares = max(2, int(_amount(container, "requests", "cpu") * 1024))
    return {1: PERIOD, 2: quota, 3: shares, 4: int(_amount(container, "limits", "memory"))}


def _cgroup_parent(uid, containers):
    asked = [
        (_amount(one, "requests", resource), _amount(one, "limits", resource))
        for one in containers
        for resource in ("cpu", "memory")
    ]
    if all(request == limit > 0 for request, limit in asked):
        return f"/kubepods/pod{uid}"
    return f"/kubepods/{'burstable' if any(map(any, asked)) else 'besteffort'}/pod{uid}"


def _as_slice(parent):
    """The kubelet's name for a cgroup under the systemd driver."""
    words = parent.replace("-", "_").split("/")[1:]
    return "".join(f"/{name}.slice" for name in accumulate(words, "{}-{}".format))


class Containerd:
    def __init__(self, host, nri_timeout=2, nri=True, runtime="runc", systemd=False):
        """`systemd` selects that cgroup driver, which only the guest can serve."""
        self.host, self._sandboxes, self._systemd = host, {}, systemd
        host.path("/run/cni").mkdir()
        host.path("/run/cni/none.conflist").write_text(json.dumps(NETWORK))
        timeouts = {"timeout": nri_timeout, "registration": max(5, nri_timeout)}
        choices = {"off": json.dumps(not nri), "runtime": runtime, "systemd": json.dumps(systemd)}
        config = CONFIG.format(image=IMAGE, socket=NRI_SOCKET, **choices, **timeouts)
        host.path("/run/containerd.toml").write_text(config)
        command = [program("containerd"), "--config=/run/containerd.toml"]
        self.process = host.start("containerd", command)
        self._await("containerd", "RuntimeService/ListContainers", {})
        self.load_image()

    def restart(self):
        self.process.restart()
        self._await("containerd", "RuntimeService/ListContainers", {})

    def load_image(self, *programs):
        """Make IMAGE anew, with these programs beside busybox."""
        self.host.path("/run/image.tar").write_bytes(image_archive(programs))
        self.host.run(program("ctr"), "--namespace=k8s.io", "images", "import", "/run/image.tar")
        self._await("the image", "ImageService/ImageStatus", {1: {1: IMAGE}}, field=1)

    def _await(self, what, method, request, field=None):
        def answered():
            assert self.process.popen.poll() is None, self.process.output()[-2000:]
            try:
                reply = self._call(method, request)
            except grpc.RpcError:
                return False
            return field is None or reply.raw[field]

        wait_for(what, answered)

    def _call(self, method, request):
        options = [("grpc.use_local_subchannel_pool", 1)]  # no back-off from an earlier failure
        with grpc.insecure_channel(f"unix:{self.host.path(CRI_SOCKET)}", options) as channel:
            send = channel.unary_unary(f"/runtime.v1.{method}")
            return wire.Message(send(wire.encode(request), timeout=300))

    def call(self, method, request):
        """Any call of CRI's RuntimeService, with fields by number. Raises grpc.RpcError."""
        return self._call(f"RuntimeService/{method}", request)

    def run_pod(self, pod):
        """Do the kubelet's part for a manifest. Returns container ids by name."""
        self.run_sandbox(pod)
        own, names = pod["metadata"]["name"], [one["name"] for one in pod["spec"]["containers"]]
        return {name: self.start_container(self.create_container(own, name)) for name in names}

    def run_sandbox(self, pod):
        metadata = {"uid": str(uuid.uuid4()), "namespace": "default"} | pod["metadata"]
        name, uid = metadata["name"], metadata["uid"]
        labels = {POD_NAME: name, "io.kubernetes.pod.uid": uid}
        labels["io.kubernetes.pod.namespace"] = metadata["namespace"]
        parent = _cgroup_parent(uid, pod["spec"]["containers"])
        config = {
            1: {1: name, 2: uid, 3: metadata["namespace"]},
            6: _pairs(labels | metadata.get("labels", {})),
            7: _pairs(metadata.get("annotations", {})),
            8: {1: _as_slice(parent) if self._systemd else parent, 2: {1: NAMESPACES}},
        }
        sandbox = self.call("RunPodSandbox", {1: config}).text(1)
        self._sandboxes[name] = sandbox, config, labels, pod["spec"]["containers"]

    def create_container(self, pod, name="app"):
        sandbox, sandbox_config, labels, containers = self._sandboxes[pod]
        (container,) = (one for one in containers if one["name"] == name)
        config = {
            1: {1: name},
            2: {1: IMAGE},
            3: container.get("command", []),
            9: _pairs(labels | {CONTAINER_NAME: name}),
            15: {1: _resources(container), 2: {3: NAMESPACES}},
        }
        return self.call("CreateContainer", {1: sandbox, 2: config, 3: sandbox_config}).text(1)

    def start_container(self, container):
        self.call("StartContainer", {1: container})
        return container

    def remove_pod(self, name):
        sandbox = self._sandboxes.pop(name)[0]
        self.call("StopPodSandbox", {1: sandbox})
        self.call("RemovePodSandbox", {1: sandbox})

    def find(self, pod, name="app"):
        """The id of the running container, or "", whoever started it."""
        wanted = {2: {1: 1}, 4: _pairs({POD_NAME: pod, CONTAINER_NAME: name})}
        return self.call("ListContainers", {1: wanted}).child(1).text(1)

    def exec(self, container, script):
        """What a shell script prints inside the container."""
        reply = self.call("ExecSync", {1: container, 2: ["sh", "-ec", script], 3: 120})
        assert reply.number(3) == 0, reply.text(2)
        return reply.text(1)

    def cgroup_file(self, container, name):
        return self._file(self.cgroup_paths(container)[0], name)

    def cgroup_paths(self, container):
        """The cgroup that has the container's processes, and each above it up to its pod's."""
        info = json.loads(self.call("ContainerStatus", {1: container, 2: 1}).child(2).text(2))
        if not self._systemd:
            own = PurePath(info["runtimeSpec"]["linux"]["cgroupsPath"])
            return [own, own.parent]
        own = PurePath(self.host.path(f"/proc/{info['pid']}/cgroup").read_text()[3:].strip())
        paths = [own, *own.parents]
        return paths[: [path.suffix for path in paths].index(".slice") + 1]

    def _file(self, cgroup, name):
        controller = "" if UNIFIED else name.partition(".")[0]
        return self.host.path(f"{CGROUPS}/{controller}/{cgroup}/{name}")

    def cgroup(self, container):
        paths = self.cgroup_paths(container)
        own, *_, pod = paths

        def read(v1, v2, cgroup=own):
            return self._file(cgroup, v2 if UNIFIED else v1).read_text().split()

        def limit(v1, v2, cgroups):
            words = (read(v1, v2, one)[0] for one in cgroups)
            return min((int(n) for n in words if n != "max" and 0 < int(n) < 1 << 62), default=None)

        stats = [read("cpu.stat", "cpu.stat", one) for one in paths]
        return Cgroup(
            *read("cpuset.cpus", "cpuset.cpus.effective"),
            *read("cpuset.mems", "cpuset.mems.effective"),
            *(limit("cpu.cfs_quota_us", "cpu.max", some) for some in (paths[:-1], [pod])),
            memory=limit("memory.limit_in_bytes", "memory.max", paths[:-1]),
            idle=any(read("cpu.idle", "cpu.idle", one) == ["1"] for one in paths),
            throttled=sum(int(words[words.index("nr_throttled") + 1]) for words in stats),
        )
