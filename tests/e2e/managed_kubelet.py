"""A managed node on a pretend machine: a real kubelet, our CRI proxy and the mock runtime.

node = managed_kubelet(kubelets, services)
dra.start_drivers(kubelets.cleanup, cluster, node.state_dir, dra_files.slices(node.name))
cpu_numa, memory_numa = given_numa(node, running_pod)
"""

import sys

from numawise.formats.machines.machine import read_machine
from numawise.model.idset import IdSet
from oracle.cluster import wait_for
from oracle.node import Host
from tests.e2e.kubelets import allow_restart

SOCKET = "run/numawise.sock"


def managed_kubelet(kubelets, services, machine="plain-2s", **config):
    """An `oracle.node.Node` that reports as our agent does. Its `agent` is the proxy's Process."""
    node = kubelets.start(machine, cpuManagerPolicy="none", **config)
    node.stop()  # the proxy needs the kubelet's folder, and the kubelet the proxy's socket
    port = node.port + 10_000
    flags = {
        "node-name": node.name,
        "socket": node.root / SOCKET,
        "runtime-endpoint": node.root / "run/cri.sock",
        "machine": node.root,
        "kubelet-dir": node.state_dir,
        "state-dir": node.root / "var/lib/numawise",
        "kubeconfig": services.cluster.kubeconfig_for("numawise-agent"),
        "listen": f"127.0.0.1:{port}",
    }
    command = [sys.executable, "-m", "numawise", "cri-proxy"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    node.agent = services.run(f"proxy-{node.name}", command, port)
    wait_for("the proxy's socket", (node.root / SOCKET).exists)
    node.host = Host({"containerRuntimeEndpoint": f"unix:///{SOCKET}"})
    allow_restart(node)
    node.start_again()
    node.agent.wait_ready()
    return node


def given_numa(node, pod, container="app"):
    """The NUMA nodes of the CPUs, and of the memory, that the runtime created a container with."""
    created = node.runtime.started(pod["metadata"]["uid"])[container]
    cpus = read_machine(node.root).numa_of(IdSet.parse(created.cpus))
    return set(cpus), set(IdSet.parse(created.mems))
