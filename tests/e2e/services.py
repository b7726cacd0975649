"""Our services, each under its own ServiceAccount, and the stock ones beside them."""

import itertools
import sys
from dataclasses import dataclass

from oracle.sandbox import program
from tests.e2e.control_plane import manifests
from tests.e2e.process import Process

_ports = itertools.count(10500)


@dataclass
class Services:
    cluster: object
    folder: object
    logs: dict
    cleanup: object

    def run(self, name, command, port=None):
        """Start any program for the length of the test."""
        if name in self.logs:
            name += f"-{len(self.logs)}"
        self.logs[name] = self.folder / f"{name}.log"
        process = Process(name, command, self.logs[name], port)
        self.cleanup.callback(process.kill)
        return process

    def numawise(self, service, *flags, name=None, wait=True):
        """Run `numawise SERVICE` as the ServiceAccount numawise-SERVICE, on a port of its own."""
        port, kubeconfig = next(_ports), self.cluster.kubeconfig_for(f"numawise-{service}")
        command = [sys.executable, "-m", "numawise", service, "--kubeconfig", kubeconfig]
        command += ["--listen", f"127.0.0.1:{port}", *flags]
        process = self.run(name or service, command, port)
        return process.wait_ready() if wait else process

    def agent(self, node, *flags, wait=True):
        """Our agent beside one of the real kubelets."""
        where = ["--node-name", node.name, "--host-root", node.root]
        return self.numawise("agent", *where, *flags, name=f"agent-{node.name}", wait=wait)

    def scheduler(self, *flags):
        """Our extender. It binds nothing until the kube-scheduler beside it leads."""
        return self.numawise("scheduler", *flags)

    def kube_scheduler(self, scheduler, hostname=None, more="", binary="kube-scheduler", flags=()):
        """The stock kube-scheduler, configured as we print it, and with `more` lines of YAML."""
        kubeconfig = self.cluster.kubeconfig_for("numawise-kube-scheduler")
        config = self.folder / f"kube-scheduler-{scheduler.port}.yaml"
        config.write_text(
            manifests("scheduler-config", "--kubeconfig", kubeconfig, "--url", scheduler.url) + more
        )
        command = [program(binary), f"--config={config}", "--secure-port=0", *flags]
        if hostname:
            rename = 'echo "$0" >/proc/sys/kernel/hostname && exec "$@"'
            command = ["unshare", "--uts", "sh", "-c", rename, hostname, *command]
        return self.run("kube-scheduler", command)

    def default_scheduler(self, qps=None):
        """The stock kube-scheduler alone, for pods whose schedulerName is default-scheduler."""
        limits = (f"--kube-api-qps={qps}", f"--kube-api-burst={qps}") if qps else ()
        return self._stock("kube-scheduler", *limits, name="default-scheduler")

    def controllers(self, *names):
        """kube-controller-manager with only these, such as "deployment" and "replicaset"."""
        limits = "--kube-api-qps=500", "--kube-api-burst=500"  # by default, 20 writes a second
        return self._stock("kube-controller-manager", f"--controllers={','.join(names)}", *limits)

    def _stock(self, binary, *flags, name=None):
        common = ["--leader-elect=false", "--secure-port=0"]
        kubeconfig = f"--kubeconfig={self.cluster.admin_kubeconfig}"
        return self.run(name or binary, [program(binary), kubeconfig, *common, *flags])
