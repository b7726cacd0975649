"""Pods of each QoS class on a managed node, compared with what `admit --manage` predicts."""

import json
import sys
import time
from typing import NamedTuple

from numawise.model.idset import IdSet
from oracle.cluster import wait_for
from tests.e2e.cri_node import NODE
from tests.e2e.image import IDLE, IMAGE
from tests.e2e.real_node import KUBELET_CONFIG

KATALYST = "katalyst.kubewharf.io/"
RECLAIMED = {
    "resource.katalyst.kubewharf.io/reclaimed_millicpu": "300",
    "resource.katalyst.kubewharf.io/reclaimed_memory": "48Mi",
}
CONFINES = "grep _allowed_list /proc/{}/status | cut -f2"


def qos_pod(name, level=None, resources=None, *, memory=None, cpu=None, first="true", **spec):
    """`memory` and `cpu` are the enhancements. The container runs `first`, and then idles."""
    annotations = {f"{KATALYST}qos_level": f"{level}_cores"} if level else {}
    for kind, values in (("memory", memory), ("cpu", cpu)):
        if values:
            annotations[f"{KATALYST}{kind}_enhancement"] = json.dumps(values)
    script = f"{CONFINES.format(1)} >/at-start; {first}\n{IDLE[-1]}"
    container = {"name": "app", "image": IMAGE, "command": ["sh", "-c", script]}
    usual = {
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 1,
        "containers": [container | {"resources": resources or {}}],
    }
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | spec}


def guaranteed(cpu):
    amounts = {"cpu": str(cpu), "memory": "64Mi"}
    return {"requests": amounts, "limits": amounts}


def capped(cpu):
    """A quota but no request, so that it fits beside a dedicated pod even on two CPUs."""
    return {"requests": {"cpu": "0"}, "limits": {"cpu": cpu}}


class Confines(NamedTuple):
    cpus: IdSet
    mems: IdSet
    quota: int | None
    idle: bool


class Workload:
    """The pods of one `RealNode`."""

    patience = 30  # seconds

    def __init__(self, cluster, node, folder):
        self.cluster, self.node, self.runtime = cluster, node, node.containerd
        self._file, self._events, self._names = folder / "events.json", [], set()
        own = node.host.run("sh", "-c", CONFINES.format("self")).stdout
        self.all_cpus, self.all_mems = map(IdSet.parse, own.split())

    def _note(self, event, pod):
        self._events.append(json.dumps({"type": event, "object": pod}))
        return pod

    def submit(self, pod):
        self._names.add(pod["metadata"]["name"])
        return self._note("ADDED", self.cluster.create(self._bound(pod)))

    def _bound(self, pod):
        return self.node.bound(pod)

    def add(self, *pods):
        for pod in pods:
            self.submit(pod)
        for pod in pods:
            self.node.running(pod["metadata"]["name"])

    def resize(self, name, resources):
        change = json.dumps({"spec": {"containers": [{"name": "app", "resources": resources}]}})
        self.cluster.kubectl("patch", "pod", name, "--subresource=resize", "--patch", change)
        self._note("MODIFIED", self.cluster.pod(name))

        def is_done():
            status = self.cluster.pod(name)["status"]
            resizing = any(c["type"].startswith("PodResize") for c in status["conditions"])
            allocated = status["containerStatuses"][0].get("allocatedResources")
            return allocated == resources["requests"] and not resizing

        wait_for(f"the kubelet to resize {name}", is_done, self.patience)

    def delete(self, name):
        self._names.remove(name)
        self._note("DELETED", self.cluster.pod(name))
        self._end(name)

    def _end(self, name):
        self.cluster.delete_pod(name)
        wait_for(f"{name} to go", lambda: not self.cluster.pod(name), self.patience)

    def predicted(self):
        """What `admit --manage` says of each admitted pod's first container, by the pod's name."""
        self._file.write_text("\n".join(self._events))
        flags = ["--manage", "--kubelet-config", KUBELET_CONFIG, "-o", "json", self._file]
        done = self.node.host.run(sys.executable, "-m", "numawise", "admit", *flags, check=False)
        assert done.returncode in (0, 1) and done.stdout, done.stderr
        pods = [pod for pod in json.loads(done.stdout)["pods"] if pod["name"] in self._names]
        return {pod["name"]: pod["containers"]["app"] for pod in pods if pod["admitted"]}

    def _confines(self, predicted):
        mems = IdSet.parse(predicted["mems"] or "") or self.all_mems
        idle = predicted["pool"] == "reclaim"
        return Confines(IdSet.parse(predicted["cpus"]), mems, predicted["quota"], idle)

    def seen(self, container):
        cgroup = self.runtime.cgroup(container)
        return Confines(*map(IdSet.parse, (cgroup.cpus, cgroup.mems)), cgroup.quota, cgroup.idle)

    def check(self):
        """Every cgroup comes to say what is predicted, and processes see the same from inside."""
        predicted = self.predicted()
        wanted = {name: self._confines(one) for name, one in predicted.items()}
        ids = {name: self.runtime.find(name) for name in wanted}
        assert ids and all(ids.values()), ids
        self._until(lambda: {name: self.seen(one) for name, one in ids.items()}, wanted)
        for name, container in ids.items():
            script = f"{CONFINES.format(1)}; {CONFINES.format('self')}"
            inside = tuple(map(IdSet.parse, self.runtime.exec(container, script).split()))
            assert inside == 2 * wanted[name][:2], f"{name} sees {inside}, not {wanted[name]}"
            if limit := predicted[name]["memoryLimit"]:
                assert self.runtime.cgroup(container).memory == limit, name
            if predicted[name]["pool"] == "dedicated":
                self._until(lambda one=container: self.runtime.cgroup(one).pod_quota, None)
        return wanted

    def _until(self, read, wanted):
        deadline = time.monotonic() + self.patience
        while (seen := read()) != wanted and time.monotonic() < deadline:
            time.sleep(0.2)
        assert seen == wanted, f"the cgroups say {seen}, but the prediction is {wanted}"

    def at_start(self, name):
        """The CPUs and memory nodes that the container's first command saw."""
        script = "until [ -s /at-start ]; do sleep 0.1; done; cat /at-start"
        return tuple(map(IdSet.parse, self.runtime.exec(self.runtime.find(name), script).split()))


class CriWorkload(Workload):
    """The pods of a `CriNode`, for which this plays the kubelet."""

    def _bound(self, pod):
        return pod | {"spec": pod["spec"] | {"nodeName": NODE}}

    def add(self, *pods):
        for pod in pods:
            self.runtime.start_container(self.create(pod))

    def create(self, pod):
        """Return a container that has not started yet."""
        self.runtime.run_sandbox(self.submit(pod))
        return self.runtime.create_container(pod["metadata"]["name"])

    def _end(self, name):
        self.runtime.remove_pod(name)
        self.cluster.delete_pod(name, at_once=True)
