"""Pods that pin nothing and that the API server accepts, as tests/e2e/test_tenants.py checks."""

from numawise.formats.objects.prediction import NUMA_NODES
from numawise.formats.objects.qos import CPU_ENHANCEMENT, MEMORY_ENHANCEMENT, VOLCANO_POLICY
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from tests.cluster_files import GPU
from tests.new_pods import container

_SMALL = {"cpu": "1m", "memory": "8Mi"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _asking(**resources):
    return {"containers": [container(**resources)]}


def _limited(**limits):
    return _asking(requests=_SMALL, limits=limits)


def _many(count, **resources):
    return {"containers": [container(f"c{n}", **resources) for n in range(count)]}


def _on_rack_above(value):
    term = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": [value]}]}
    return {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}}


_SPECS = {
    "huge-limit": _limited(memory="10E"),
    "huge-binary-limit": _limited(memory="9000Ei"),
    "huge-cpu-limit": _limited(cpu="10P"),
    "huge-exponent": _limited(memory="1e400"),
    "many-digits": _limited(memory="7" * 5000),
    "huge-request": _asking(requests={"cpu": "10E", "memory": "10E"}),
    "huge-disk": _asking(limits={"ephemeral-storage": "1e40"}),
    "huge-device-count": _asking(limits={GPU: "10E"}),
    "huge-sum": _many(3, requests={"memory": "4E"}),
    "huge-pod-limit": {"resources": {"requests": _SMALL, "limits": {"memory": "10E"}}},
    "empty-pod-resources": {"resources": {}},
    "tiny": _asking(requests={"cpu": "1e-40", "memory": "1n"}),
    "spelling": _asking(requests={"cpu": "+.001", "memory": "010"}),
    "leading-zeros": _asking(requests={"memory": "0" * 50 + "1"}),
    "native-name": _asking(requests={"kubernetes.io/x": "500m", "a.kubernetes.io/pods": "1"}),
    "odd-page-size": _asking(requests=_SMALL, limits={"hugepages-3": "0"}),
    "many-containers": _many(1500),
    "many-resources": _asking(limits={f"example.com/r{n}": "1" for n in range(1500)}),
    "least-batch": _asking(limits={RECLAIMED_MILLICPU: "3"}),
    "huge-batch": _asking(limits={RECLAIMED_MILLICPU: "1e40", RECLAIMED_MEMORY: "1e40"}),
    "word-for-a-number": _on_rack_above("high"),
    "long-number": _on_rack_above("9" * 40),
    "tolerations": {"tolerations": [{"operator": "Exists"}, {"key": "a", "value": ""}]},
}
_ANNOTATIONS = {
    "volcano-typo": {VOLCANO_POLICY: "single"},
    "deep-json": {MEMORY_ENHANCEMENT: "[" * 50_000},
    "long-json-number": {CPU_ENHANCEMENT: '{"numa_number": ' + "9" * 5000 + "}"},
    "half-a-character": {CPU_ENHANCEMENT: r'{"cpuset_pool": "\ud800"}'},
    "far-numa-nodes": {NUMA_NODES: "0-65535|" * 20_000},
    "like-a-paste": {"note": "$ lscpu\n---\nkind: Node\n\ttab \x01 \u2028 \ufeff <<: *a"},
}


def _pod(name, annotations, spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": {"schedulerName": "numawise", "containers": [container()]} | spec,
    }


ODD_PODS = {name: _pod(name, {}, spec) for name, spec in _SPECS.items()}
ODD_PODS |= {name: _pod(name, annotations, {}) for name, annotations in _ANNOTATIONS.items()}


def stored(pod, node=None):
    """Return the pod as a dump has it, on this node."""
    metadata = pod["metadata"] | {"uid": f"uid-{pod['metadata']['name']}-{node}"}
    metadata["name"] += f"-{node}" if node else ""
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}
