"""A node with real containerd but no kubelet, for when one would be too slow. Tests drive CRI."""

import json

from oracle import wire
from oracle.cluster import wait_for
from tests.e2e.real_node import KUBELET_CONFIG, agent_command

NODE = "no-kubelet"
PORT = 9446
CONFIG = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}


class CriNode:
    def __init__(self, containerd):
        self.containerd, self.host = containerd, containerd.host
        sockets = self.host.path("/var/lib/kubelet/pod-resources")
        sockets.mkdir(parents=True)
        pod_resources = wire.serve(sockets / "kubelet.sock", {})  # no devices
        self.host.callback(lambda: pod_resources.stop(0).wait())

    def start_agent(self, kubeconfig, **config):
        """`config` is what the kubelet's settings would be."""
        self.host.path(KUBELET_CONFIG).write_text(json.dumps(CONFIG | config))
        flags = ["--manage", "--node-name", NODE, "--listen", f"127.0.0.1:{PORT}"]
        flags += ["--kubeconfig", kubeconfig, "--kubelet-config", KUBELET_CONFIG]
        self.agent = self.host.start("agent", agent_command(*flags), PORT)
        self._await_agent()

    def restart_agent(self):
        self.agent.restart(wait=False)
        self._await_agent()

    def _await_agent(self):
        wait_for("the agent to be ready", self.agent.is_ready, 600)
