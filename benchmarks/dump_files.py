"""Writes what `kubectl get nodes,pods,nodetopologies -A` prints for a made-up cluster.

    python -m benchmarks.dump_files NODES FILE.yaml FILE.json

No two nodes are alike, and there is a workload for each. A node runs 31 pods, and one more waits.
"""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from numawise.admission.engine import admit
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.decision import Admitted
from numawise.model.pod import Pod
from numawise.model.state import NodeState
from tests.builders import GIB, GPU, make_devices, make_machine, make_node

Json = dict[str, Any]
PODS_PER_NODE = 32
_PINNED_TRIES = 12
_THEN = "2025-01-31T12:00:00Z"
_STARTED = "2025-01-30T01:slot-time-slotZ"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_SLOT = re.compile(r"slot-([a-z]+)-slot")
_BARE = re.compile(r"(?!(?:true|false|null|yes|no|on|off|[-+.\d:TZ]+)$)[\w/](?:(?!: | #).)*", re.I)
_UNSCHEDULABLE = (
    "0/500 nodes are available: 488 Insufficient cpu, 12 node(s) had untolerated taint"
    " {dedicated: batch}. preemption: 0/500 nodes are available: 500 No preemption victims found."
)


class Workload(NamedTuple):
    name: str
    pod: Pod
    spec: Json


def _workload(number: int) -> Workload:
    """Every third is Guaranteed with whole CPUs, and half of those want GPUs."""
    rng, name = Random(number), f"app-{number}"
    asks = {"cpu": f"{rng.randrange(1, 40) * 10}m", "memory": f"{rng.randrange(2, 64) * 32}Mi"}
    resources = {"requests": asks, "limits": {"memory": "2Gi"}}
    if pinned := number % 3 == 0:
        asks = {"cpu": str(rng.choice((1, 2, 2, 4, 4, 6, 8, 12, 16)))}
        asks |= {"memory": f"{rng.randrange(4, 64) * 256}Mi"}
        asks |= {GPU: str(rng.choice((1, 1, 2, 4)))} if number % 2 else {}
        resources = {"requests": asks, "limits": asks}
    app = {
        "name": name,
        "image": f"example.com/team/{name}:1.{rng.randrange(40)}.0",
        "env": [{"name": f"OPT_{n}", "value": str(rng.getrandbits(20))} for n in range(number % 7)]
        + [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "imagePullPolicy": "IfNotPresent",
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10},
        "resources": resources,
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": [{"mountPath": "/etc/app", "name": "config"}],
    }
    if number % 10 == 1:
        app["command"] = ["sh", "-c", f"set -e\n# wait for the database\nexec {name} --port=8080\n"]
    small = {"cpu": "100m", "memory": "64Mi"}
    proxy = {"name": "proxy", "image": "proxy:2", "resources": {"requests": small, "limits": small}}
    taints = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
    spec: Json = {
        "containers": [app] + [proxy] * (number % 5 == 0),
        "dnsPolicy": "ClusterFirst",
        "priority": rng.choice((0, 0, 100, 1000)),
        "restartPolicy": "Always",
        "schedulerName": "numawise" if pinned else "default-scheduler",
        "securityContext": {},
        "serviceAccountName": "default",
        "tolerations": [
            {"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300}
            for key in taints
        ]
        + [{"key": "dedicated", "operator": "Exists"}] * (number % 4 == 0),
        "volumes": [{"configMap": {"defaultMode": 420, "name": name}, "name": "config"}],
    }
    if number % 11 == 0:
        spec["nodeSelector"] = {"topology.kubernetes.io/zone": f"zone-{rng.randrange(3)}"}
    return Workload(name, parse_pod({"metadata": {"name": name, "uid": name}, "spec": spec}), spec)


def _owned(value: object, levels: int) -> Json:
    """Return the set of fields that a manager owns, as managedFields spells it."""
    if isinstance(value, dict) and levels:
        return {f"f:{key}": _owned(one, levels - 1) for key, one in value.items()}
    named = [one for one in value if "name" in one] if isinstance(value, list) and levels else []
    return {f'k:{{"name":"{one["name"]}"}}': {".": {}} | _owned(one, levels - 1) for one in named}


def _managed(manager: str, time: str, levels: int, **parts: Json) -> Json:
    about = {"apiVersion": "v1", "fieldsType": "FieldsV1", "operation": "Update", "time": time}
    return about | {"manager": manager, "fieldsV1": _owned(parts, levels)}


def _pod(number: int, state: str) -> Json:
    """Return a pod of this workload, with slots for what differs among its pods."""
    name, _, spec = _workload(number)
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    root = {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "root-ca.crt"}}
    access = {"name": "kube-api-access-slot-suffix-slot", "projected": {"sources": [token, root]}}
    mount = {"mountPath": _ACCOUNT, "name": access["name"], "readOnly": True}
    mounted = [
        c | {"volumeMounts": [*c.get("volumeMounts", ()), mount]} for c in spec["containers"]
    ]
    written, spec = spec, spec | {"containers": mounted, "volumes": [*spec["volumes"], access]}
    guaranteed = spec["schedulerName"] == "numawise"
    status: Json = {"phase": "Pending", "qosClass": "Guaranteed" if guaranteed else "Burstable"}
    refusal = {"status": "False", "reason": "Unschedulable", "message": _UNSCHEDULABLE}
    status["conditions"] = [{"type": "PodScheduled", "lastTransitionTime": _STARTED} | refusal]
    if state != "waiting":
        spec["nodeName"] = "node-slot-node-slot"
        status |= {"phase": "Running", "podIP": "10.slot-address-slot", "startTime": _STARTED}
        status["conditions"] = [
            {"lastProbeTime": None, "lastTransitionTime": _STARTED, "status": "True", "type": one}
            for one in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
        ]
        status["containerStatuses"] = [
            {"name": one["name"], "image": one["image"], "ready": True, "restartCount": 0}
            | {"containerID": f"containerd://slot-id-slot{at}"}
            | {"imageID": f"{one['image']}@sha256:{Random(one['image']).getrandbits(256):064x}"}
            | {"volumeMounts": one["volumeMounts"]}
            | {"state": {"running": {"startedAt": _STARTED}}}
            for at, one in enumerate(spec["containers"])
        ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
    metadata: Json = {
        "annotations": {"prometheus.io/scrape": "true"},
        "creationTimestamp": "2025-01-30T00:slot-time-slotZ",
        "generateName": f"{name}-7c9d8f6b5-",
        "labels": {"app": name, "pod-template-hash": "7c9d8f6b5"},
        "ownerReferences": [owner | {"name": f"{name}-7c9d8f6b5", "uid": f"owner-{number}"}],
    }
    metadata["managedFields"] = [
        _managed("kube-controller-manager", _STARTED, 5, metadata=metadata["labels"], spec=written),
        _managed("kubelet", _STARTED, 4, status=status) | {"subresource": "status"},
    ]
    metadata |= {"name": f"{name}-7c9d8f6b5-slot-suffix-slot", "namespace": f"team-{number % 50}"}
    metadata |= {"uid": "slot-uid-slot", "resourceVersion": "slot-version-slot"}
    if state == "terminating":
        metadata |= {"deletionTimestamp": _STARTED, "deletionGracePeriodSeconds": 30}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _empty_node(rng: Random) -> NodeState:
    numa = rng.choice((1, 2, 2, 2, 4))
    cores = (rng.choice((16, 20, 24, 28, 32, 48)) * 2 // max(numa, 2),) * numa
    gib = [rng.choice((96, 128, 192, 256)) - rng.randrange(8) for _ in cores]
    machine = make_machine(cores, rng.choice((1, 2, 2)), gib, max(numa // 2, 1))
    return make_node(
        machine,
        make_devices(*(n % numa for n in range(rng.choice((0, 0, 2, 4, 8))))),
        policy=rng.choice(("single-numa-node", "single-numa-node", "restricted", "best-effort")),
        scope=rng.choice(("container", "pod")),
        reserved=rng.choice(("0", "0-1", "0-3")),
        memory_gib=rng.choice((0, 1, 2, 4)),
    )


def _node(number: int, state: NodeState, rng: Random) -> Json:
    name, machine = f"node-{number}", state.setup.machine
    gpus = {GPU: str(count)} if (count := state.setup.allocatable.amount(GPU)) else {}
    capacity = {"cpu": str(len(machine.cpus)), "memory": f"{machine.memory >> 10}Ki"} | gpus
    allocatable = {"cpu": str(len(state.free_cpus)), "pods": "110"}
    allocatable["memory"] = f"{(machine.memory - 4 * GIB >> 10) - rng.randrange(99999)}Ki"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": f"m{len(machine.numa_nodes)}.{len(machine.cpus)}",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
        "example.com/rack": f"rack-{number // 20}",
    }
    status = {
        "allocatable": capacity | allocatable,
        "capacity": capacity | {"pods": "110"},
        "conditions": [
            {"lastHeartbeatTime": _THEN, "status": str(one == "Ready"), "type": one}
            for one in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
        ],
        "images": [
            {"names": [f"example.com/app@sha256:{rng.getrandbits(256):064x}"], "sizeBytes": n << 24}
            for n in range(20)
        ],
        "nodeInfo": {"kubeletVersion": f"v1.{rng.randrange(32, 35)}.{rng.randrange(4)}"},
    }
    taint = {"effect": "NoSchedule", "key": "dedicated", "value": "batch"}
    metadata = {"name": name, "uid": f"uid-{number}", "labels": labels, "creationTimestamp": _THEN}
    metadata["managedFields"] = [_managed("kubelet", _THEN, 3, metadata=labels, status=status)]
    spec = {"taints": [taint]} if number % 40 == 7 else {"podCIDR": "10.0.0.0/24"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


class _Replica(NamedTuple):
    workload: int
    state: str
    slots: dict[str, str]


def _replica(workload: int, state: str, node: int, at: int, rng: Random) -> _Replica:
    serial = node * PODS_PER_NODE + at
    slots = {
        "suffix": f"{serial:05x}",
        "node": str(node),
        "address": f"{node >> 8}.{node & 255}.{at}",
        "id": f"{rng.getrandbits(252):063x}",
        "time": f"{rng.randrange(60):02}:{rng.randrange(60):02}",
        "uid": str(UUID(int=rng.getrandbits(128), version=4)),
        "version": str(1_000_000 + serial),
    }
    return _Replica(workload, state, slots)


def _filled_node(number: int, workloads: list[Workload]) -> tuple[Json, list[_Replica], Json]:
    """Return a Node, its pods and its report. The engine admitted the pinned pods."""
    rng = Random(f"node-{number}")
    state = _empty_node(rng)
    node, spare = _node(number, state, rng), len(state.free_cpus) // 4
    pods, holders = [_replica(rng.randrange(len(workloads)), "waiting", number, 0, rng)], []
    for tried in range(sys.maxsize):
        if len(pods) == PODS_PER_NODE:
            break
        pinned = tried < _PINNED_TRIES
        which = rng.randrange(len(workloads) // 3) * 3 + (0 if pinned else rng.choice((1, 2)))
        phase = "terminating" if rng.random() < 0.01 else "running"
        one = _replica(which, phase, number, len(pods), rng)
        if pinned:
            if which % 2 and not state.setup.allocatable.amount(GPU):
                continue
            decision = admit(state, replace(workloads[which].pod, uid=one.slots["uid"]))
            if not isinstance(decision, Admitted) or len(decision.state.free_cpus) < spare:
                continue
            state, name = decision.state, f"{workloads[which].name}-7c9d8f6b5-{one.slots['suffix']}"
            holders.append((one.slots["uid"], f"team-{which % 50}/{name}"))
        pods.append(one)
    report = Report(ReportKind.NODE_TOPOLOGY, f"node-{number}", state, holders=tuple(holders))
    return node, pods, node_topology(report)


@lru_cache(maxsize=4096)
def _scalar(value: object, indent: str) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if "\n" in value:
        return "|\n" + textwrap.indent(value, indent).rstrip("\n")
    if value.startswith(("slot-version", "2025")) or not _BARE.fullmatch(value):
        value = f"'{value}'" if " " in value else json.dumps(value)
    return f"\n{indent}".join(textwrap.wrap(value)) if " " in value else value


def _yaml(value: Any, indent: str) -> str:
    """Lay a value out as kubectl does. PyYAML would take minutes."""
    inner = indent + "  "
    if isinstance(value, list) and value:
        return f"\n{indent}".join(f"- {_yaml(one, inner)}" for one in value)
    if not isinstance(value, dict) or not value:
        return _scalar(value, indent) if isinstance(value, str) else json.dumps(value)
    lines = []
    for key, one in sorted(value.items()):
        below = inner if isinstance(one, dict) else indent
        nested = one and isinstance(one, dict | list)
        lines.append(
            f"{key}:\n{below}{_yaml(one, below)}" if nested else f"{key}: {_yaml(one, inner)}"
        )
    return f"\n{indent}".join(lines)


def _json(value: Json) -> str:
    text = msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=4).decode()
    return " " * 8 + text.replace("\n", "\n" + " " * 8)


_LAYOUTS: dict[str, tuple[str, Callable[[Json], str], str, str]] = {
    ".yaml": (
        "apiVersion: v1\nitems:\n",
        lambda value: _yaml([value], ""),
        "\n",
        '\nkind: List\nmetadata:\n  resourceVersion: ""\n',
    ),
    ".json": (
        '{\n    "apiVersion": "v1",\n    "items": [\n',
        _json,
        ",\n",
        '\n    ],\n    "kind": "List",\n'
        '    "metadata": {\n        "resourceVersion": ""\n    }\n}\n',
    ),
}
"""By suffix: what comes first, how an item is written, what parts two, and what comes last."""


def pod_texts(pods: list[_Replica], encode: Callable[[Json], str]) -> Iterator[str]:
    @lru_cache(maxsize=64)
    def template(workload: int, state: str) -> list[str]:
        return _SLOT.split(encode(_pod(workload, state)))

    for pod in sorted(pods, key=lambda one: (one.workload % 50, one.workload)):
        parts = list(template(pod.workload, pod.state))
        parts[1::2] = map(pod.slots.get, parts[1::2])
        yield "".join(parts)


def filled_nodes(count: int) -> list[tuple[Json, list[_Replica], Json]]:
    workloads = [_workload(number) for number in range(max(count, 30))]
    return [_filled_node(number, workloads) for number in range(count)]


def write_dumps(nodes: int, *files: Path) -> None:
    """Write the same cluster to each file, as YAML or JSON by its suffix."""
    filled = filled_nodes(nodes)
    pods = [pod for _, some, _ in filled for pod in some]
    for path in files:
        first, encode, between, last = _LAYOUTS[path.suffix]
        with path.open("w") as file:
            file.write(first + between.join(encode(node) for node, _, _ in filled))
            file.writelines(between + text for text in pod_texts(pods, encode))
            file.writelines(between + encode(report) for _, _, report in filled)
            file.write(last)


if __name__ == "__main__":
    write_dumps(int(sys.argv[1]), *map(Path, sys.argv[2:]))
