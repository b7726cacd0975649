"""Save a running kubelet's checkpoints and API replies, as test input for code that reads them."""

import json
import shutil
from pathlib import Path

from oracle.cluster import Json, wait_for
from oracle.node import Node
from oracle.wire import Message, call

CHECKPOINTS = (
    "cpu_manager_state",
    "memory_manager_state",
    "device-plugins/kubelet_internal_checkpoint",
)


def _topology(owner: Message) -> Json:
    nodes = [{"ID": node.number(1)} for node in owner.child(3).children(1)]
    return {"topology": {"nodes": nodes}} if owner.raw[3] else {}


def _resources(message: Message, first: int) -> Json:
    """Devices, CPUs and memory are three consecutive fields in both replies."""
    return {
        "devices": [
            {"resourceName": d.text(1), "deviceIds": d.texts(2)} | _topology(d)
            for d in message.children(first)
        ],
        "cpuIds": list(message.packed(first + 1)),
        "memory": [
            {"memoryType": m.text(1), "size": m.number(2)} | _topology(m)
            for m in message.children(first + 2)
        ],
    }


def save_samples(node: Node, out: Path) -> None:
    def settled() -> Json | None:
        pods = node.cluster.request("GET", f"namespaces/{node.name}/pods")
        return None if any(p["status"]["phase"] == "Pending" for p in pods["items"]) else pods

    pods = wait_for("every pod to report its status", settled)
    socket = node.state_dir / "pod-resources/kubelet.sock"
    listed = [
        {
            "name": pod.text(1),
            "namespace": pod.text(2),
            "containers": [{"name": c.text(1)} | _resources(c, 2) for c in pod.children(3)],
        }
        for pod in call(socket, "/v1.PodResourcesLister/List", {}).children(1)
    ]
    allocatable = call(socket, "/v1.PodResourcesLister/GetAllocatableResources", {})
    replies = {
        "pods": pods,
        "node": node.cluster.request("GET", f"nodes/{node.name}"),
        "configz": json.loads(node.get("/configz")),
        "podresources-list": {"podResources": listed},
        "podresources-allocatable": _resources(allocatable, 1),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, reply in replies.items():
        (out / f"{name}.json").write_text(json.dumps(reply, indent=1) + "\n")
    for name in CHECKPOINTS:
        shutil.copyfile(node.state_dir / name, out / Path(name).name)
