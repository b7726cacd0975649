"""The CRI proxy between a real kubelet and real containerd, and before a recording runtime."""

import asyncio
import sys
import tempfile
from pathlib import Path

import pytest

from oracle.cluster import wait_for
from tests.e2e.containerd import CRI_SOCKET, NRI_SOCKET, Containerd
from tests.e2e.host import Host
from tests.e2e.managed import CONFINES, Workload, guaranteed, qos_pod
from tests.e2e.real_node import RealNode
from tests.e2e.windows_masks import LAYOUTS, check_masks

NODE, PORT, SOCKET = "proxied", 9447, "/run/numawise/cri.sock"


def test_it_pins_a_linux_pod_and_logs_and_exec_still_work(cluster, tmp_path, logs):
    with Host(tmp_path, logs) as host:
        runtime = Containerd(host, nri=False)
        command = [sys.executable, "-m", "numawise", "cri-proxy", "--node-name", NODE]
        command += ["--socket", SOCKET, "--runtime-endpoint", f"unix://{CRI_SOCKET}"]
        command += ["--kubeconfig", cluster.kubeconfig_for("numawise-agent")]
        proxy = host.start("proxy", [*command, "--listen", f"127.0.0.1:{PORT}"], PORT)
        wait_for("the proxy's socket", host.path(SOCKET).exists)
        node = RealNode(cluster, runtime, NODE, containerRuntimeEndpoint=f"unix://{SOCKET}")
        proxy.wait_ready()
        assert not host.path(NRI_SOCKET).exists()

        pods = Workload(cluster, node, tmp_path)
        pods.add(qos_pod("web"))
        pods.add(qos_pod("db", resources=guaranteed(1), first="echo hello from db"))
        predicted = {name: one["cpus"] for name, one in pods.predicted().items()}
        assert {name: runtime.cgroup(runtime.find(name)).cpus for name in predicted} == predicted
        assert predicted["db"] == str(pods.at_start("db")[0]) != predicted["web"]
        assert pods.at_start("web")[0] & pods.at_start("db")[0], "so the pool had to be moved"

        wait_for("db's status", lambda: cluster.pod("db")["status"]["phase"] == "Running")
        assert "hello from db" in cluster.kubectl("logs", "db")

        proxy.restart(wait=False)
        runtime.restart()
        proxy.wait_ready()

        def inside():
            try:
                return cluster.kubectl("exec", "db", "--", "sh", "-c", CONFINES.format(1))
            except AssertionError:  # the kubelet has not reconnected yet
                return ""

        assert wait_for("exec to work", inside, 30).split()[0] == predicted["db"]
        web = runtime.find("web")
        pods.delete("db")
        grown = str(pods.at_start("web")[0])
        wait_for("the pool to grow", lambda: runtime.cgroup(web).cpus == grown, 30)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_windows_masks(layout):
    with tempfile.TemporaryDirectory() as short:
        rule = "union" if layout.startswith("two") else "exclusive"
        asyncio.run(check_masks(Path(short), layout, rule))
