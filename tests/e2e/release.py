"""A Helm release of the chart, and its pods on a `RealNode`."""

import os
import subprocess
import sys
from pathlib import Path

from deploy.generate import CHART
from numawise.kube.credentials import SERVICE_ACCOUNT
from oracle.cluster import PORT, wait_for
from oracle.sandbox import program
from tests.e2e.image import IMAGE
from tests.paths import ROOT

NAMESPACE = "from-the-chart"
PODS = f"namespaces/{NAMESPACE}/pods"
APPS = f"/apis/apps/v1/namespaces/{NAMESPACE}"
CRDS = [
    f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.numawise.io"
    for plural in ("nodetopologies", "defragplans")
]
GUARDED_KUBELET = {
    "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
    "authorization": {"mode": "Webhook"},
    "reservedSystemCPUs": "",  # leaves room for the services' requests beside a whole CPU
}
_TOKEN = {
    "name": "token",
    "projected": {
        "sources": [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "ca"}}]
    },
}


class Release:
    def __init__(self, cluster, logs):
        self.cluster, self._logs = cluster, logs

    def helm(self, *arguments, namespace=NAMESPACE):
        where = [f"--kubeconfig={self.cluster.admin_kubeconfig}", f"--namespace={namespace}"]
        home = {"HOME": str(self.cluster.directory)}  # for its caches
        command = [program("helm"), *map(str, arguments), *where]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | home)
        assert done.returncode == 0, done.stderr

    def install(self, *values):
        images = f"image={IMAGE}", f"scheduler.kubeSchedulerImage={IMAGE}"
        self.helm("install", "numawise", CHART, *(f"--set={one}" for one in (*images, *values)))

    def upgrade(self, *values):
        changes = (f"--set={one}" for one in values)
        self.helm("upgrade", "numawise", CHART, "--reset-then-reuse-values", *changes)

    def templates(self):
        workloads = (one for kind in ("daemonsets", "deployments") for one in self._installed(kind))
        return {one["metadata"]["name"]: one["spec"]["template"] for one in workloads}

    def _installed(self, kind):
        return self.cluster.items(f"{APPS}/{kind}")

    def run(self, node, *names):
        self.start(node, *names)
        for name in names:
            wait_for(f"{name} to be ready", lambda name=name: self._is_ready(node, name), 60)

    def start(self, node, *names):
        """Do the controllers' part: one pod for each of these workloads, in place of its last."""
        self.stop(*names)
        templates = self.templates()
        for name in names:
            metadata = templates[name]["metadata"] | {"name": name}
            spec = _runnable(templates[name]["spec"]) | {"nodeName": node.name}
            self.cluster.request("POST", PODS, {"metadata": metadata, "spec": spec})

    def stop(self, *names):
        for name in names:
            if self.pod(name):
                self.cluster.request("DELETE", f"{PODS}/{name}")
        wait_for("the pods to go", lambda: not any(map(self.pod, names)), 60)

    def pod(self, name):
        return self.cluster.request("GET", f"{PODS}/{name}")

    def _is_ready(self, node, name):
        for log in node.host.path("/var/log/pods").glob(f"{NAMESPACE}_{name}_*/*/0.log"):
            copy = self._logs[log.parent.name] = node.host.folder / f"pod-{log.parent.name}.log"
            copy.write_bytes(log.read_bytes())
        status = self.pod(name)["status"]
        for one in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            assert not one["restartCount"], one
        return ("Ready", "True") in ((c["type"], c["status"]) for c in status.get("conditions", []))


def _runnable(spec):
    """Adds only what this cluster lacks: the images' files, a token, a way to the API server."""
    scheduler = Path(program("kube-scheduler")).parent
    shared = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix, ROOT / "src", scheduler.parent}
    folders = dict(enumerate(sorted(str(one) for one in shared if Path(one).exists())))
    volumes = [{"name": f"image-{n}", "hostPath": {"path": path}} for n, path in folders.items()]
    mounts = [{"name": f"image-{n}", "mountPath": path} for n, path in folders.items()]
    mounts.append({"name": "token", "mountPath": str(SERVICE_ACCOUNT)})
    env = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(PORT),
        "PYTHONPATH": str(ROOT / "src"),
        "PATH": f"{sys.prefix}/bin:{scheduler}:/bin",
    }

    def container(one):
        return one | {
            "command": one.get("command", ["numawise"]),  # the Containerfile's entry point
            "env": [*one.get("env", ()), *({"name": k, "value": v} for k, v in env.items())],
            "volumeMounts": [
                *one.get("volumeMounts", ()),
                *(m | {"readOnly": True} for m in mounts),
            ],
        }

    return spec | {
        "hostNetwork": True,
        "volumes": [*spec.get("volumes", ()), *volumes, _TOKEN],
        "initContainers": list(map(container, spec.get("initContainers", ()))),
        "containers": list(map(container, spec["containers"])),
    }
