"""A small valid sample of each kind of object, with the objects that make it matter."""

import json
import tarfile
from typing import NamedTuple

from numawise.formats.kubelet.folders import USUAL_DIR
from tests import dra_files, rule_files, usage_files, workload_files
from tests.audit_files import our_reports
from tests.cluster_files import container, node, nrt, numatopology, pod
from tests.formats.test_gang_markers import EXPLICIT, marked
from tests.paths import ROOT
from tests.workload_files import template, workload


class Sample(NamedTuple):
    subject: dict
    beside: list
    """The rest of the cluster."""
    asked: dict = pod("asked", 7)
    """The pod that `explain`, `capacity` and `defrag` are asked about."""


_OWNER = {"kind": "ReplicaSet", "name": "web-5d4f7", "uid": "set", "controller": True}
_WEB = {"labels": {"app": "web"}}
_RUNNING = pod("web", 3, on="a", metadata=_WEB | {"uid": "web", "ownerReferences": [_OWNER]})
_NODES = [
    *(node(name, labels={rule_files.ZONE: f"z{name}"}) for name in "ab"),
    our_reports(_RUNNING)[0],
    nrt("b"),
    _RUNNING,
]


def _with(subject, *beside, **more):
    return Sample(subject, [*_NODES, *beside], **more)


def _each_of(objects, **more):
    """Make each object the subject in turn."""
    return {
        name: _with(one, *(other for other in objects.values() if other is not one), **more)
        for name, one in objects.items()
    }


def _workloads():
    ruled = template(metadata=_WEB, nodeSelector={rule_files.ZONE: "za"}, **rule_files.spread())
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}], "ordinals": {"start": 1}}
    launch = {"schedulingPolicy": {"minAvailable": 2}, "suspend": False}
    parts = {"partitionPolicy": {"minPartitions": 1, "partitionSize": 2}}
    kinds = ("job", "cronjob", "ds", "lws", "pytorchjob", "rayjob")
    return {kind: workload_files.EVERY_KIND[kind] for kind in kinds} | {
        "deploy": workload("apps/v1", "Deployment", {"replicas": 2, "template": ruled}),
        "sts": workload("apps/v1", "StatefulSet", {"replicas": 2, "template": template()} | claims),
        "jobset": workload_files.job_set(
            startupPolicy={"startupPolicyOrder": "InOrder"},
            status={"replicatedJobsStatus": [{"name": "lead", "succeeded": 1}]},
        ),
        "mpijob": workload_files.mpi_job(runPolicy=launch),
        "raycluster": workload_files.ray_cluster({"namespace": "team"}, maxReplicas=3),
        "vcjob": workload_files.volcano_job(
            worker=parts | {"topologyPolicy": "single-numa-node"}, minAvailable=2
        ),
    }


def _gangs():
    for marker, (how, group) in EXPLICIT.items():
        first, *rest = (marked(f"member-{n}", **how) for n in range(3))
        yield f"{marker.name.lower()}-member", _with(first, *rest, *filter(None, [group]))
        if group:
            yield f"{marker.name.lower()}-group", _with(group, first, *rest)


def _dra():
    selected = dra_files.request("gpu", 2, f"device.attributes['{dra_files.GPUS}'].model == 'a'")
    gpus = [dra_files.device(f"gpu-{n}", n // 2, "pci0000:00", model="a") for n in range(3)]
    gpus[0] |= {"capacity": {"memory": {"value": "80Gi"}}}
    holder = pod("holder", 1, on="a", metadata={"uid": "holder", "ownerReferences": [_OWNER]})
    objects = {
        "slice": dra_files.resource_slice("a", dra_files.GPUS, gpus),
        "class": dra_files.device_class(extendedResourceName="example.com/card"),
        "template": dra_files.template("gpu", selected, match=dra_files.NUMA),
        "claim": dra_files.allocated(dra_files.claim("held"), "a", "gpu-2", pods=[holder]),
        "taint-rule": dra_files.taint_rule(pool="b"),
        "claim-holder": dra_files.claiming(holder, claim="held"),
        "claiming": dra_files.claiming(pod(), "gpu"),
    }
    return _each_of(objects, asked=dra_files.claiming(pod("asked"), "gpu"))


def _rules():
    red = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["red"]}]}
    term = rule_files.term(namespaceSelector=red, namespaces=["a"], matchLabelKeys=["app"])
    ports = [container(1) | {"ports": [{"containerPort": 80, "hostPort": 80, "protocol": "UDP"}]}]
    spread = rule_files.spread(minDomains=2, nodeTaintsPolicy="Honor")
    return _each_of(
        {
            "namespace": rule_files.namespace("default", team="red"),
            "apart": pod("apart", metadata=_WEB, **rule_files.apart(term)),
            "near": pod("near", containers=ports, **spread, **rule_files.near(rule_files.term())),
        }
    ) | _each_of(
        {
            "volume": rule_files.volume(),
            "volume-claim": rule_files.volume_claim(mode="ReadWriteOncePod"),
            "mounting": pod(**rule_files.claiming("data")),
        }
    )


def koordinators(holders):
    cpus = [{"id": n, "core": n, "socket": n // 2, "node": n // 2} for n in range(4)]
    notes = {
        "kubelet.koordinator.sh/cpu-manager-policy": {"policy": "static", "reservedCPUs": "0"},
        "node.koordinator.sh/cpu-topology": {"detail": cpus},
        "node.koordinator.sh/pod-cpu-allocs": holders,
        "node.koordinator.sh/cpu-shared-pools": [{"node": 1, "cpuset": "2-3"}],
        "node.koordinator.sh/reservation": {"reservedCPUs": "3"},
    }
    annotations = {key: json.dumps(value) for key, value in notes.items()}
    return nrt("c") | {"metadata": {"name": "c", "annotations": annotations}}


def _reports():
    held = {"uid": "db", "containerAllocations": [{"name": "app", "allocations": {"cpu": "1"}}]}
    volcano = numatopology("c", "0,2-3", podAllocations=[held])
    volcano["spec"] |= {
        "numares": {
            "cpu": {"allocatable": "0,2-3", "capacity": 4},
            "gpu": {"allocatable": "0", "capacity": 1},
        },
        "cpuDetail": {str(n): {"core": n, "numa": n // 2} for n in range(4)},
        "gpuDetail": {"0": {"numa": 1, "busID": "0000:01:00.0"}},
    }
    small = node("c") | {
        "status": {"allocatable": {"cpu": 3, "memory": "8Gi", "nvidia.com/gpu": 1}}
    }
    beside = small, pod("db", 1, on="c", metadata={"uid": "db"}), pod(cpu=1)
    koordinator = koordinators([{"name": "db", "uid": "db", "cpuset": "1"}])
    return {"koordinator": _with(koordinator, *beside), "volcano": _with(volcano, *beside)}


_BUDGET = workload(
    *("policy/v1", "PodDisruptionBudget", {"minAvailable": "50%", "selector": rule_files.WEB}),
    status={"disruptionsAllowed": 1, "expectedPods": 2, "desiredHealthy": 1},
)
_DECLARED = {"kind": "DeclaredGang", "metadata": {"name": "g"}, "marker": "VOLCANO", "minimum": 2}
_USAGE = usage_files.pods(web=("15n", "1.5Ki")), usage_files.nodes(a=(1, 2))
_VOLCANO_MEMBER = marked(notes={"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": "w"})

WORKLOADS = {name: _with(one) for name, one in _workloads().items()}
GANGS = dict(_gangs())
OBJECTS = {
    **WORKLOADS,
    **GANGS,
    **_dra(),
    **_rules(),
    **_reports(),
    "budget": _with(_BUDGET),
    "pod-metrics": _with(*_USAGE),
    "node-metrics": _with(*reversed(_USAGE)),
    "declared-gang": _with(_DECLARED | {"roles": {"w": 1}}, _VOLCANO_MEMBER),
    "unread-kind": _with({"kind": "UnreadKind", "metadata": {"name": "ResourceSlice"}}),
}
PLAN = _with(json.loads((ROOT / "tests/scheduler/stored/defrag-plan-1.json").read_text()))


def _members():
    with tarfile.open(ROOT / "examples/gpu-7.tar.gz") as archive:
        return {
            one.name: archive.extractfile(one).read().decode() for one in archive if one.isfile()
        }


COLLECTED = _members()
"""The files in what `collect` wrote of a node."""
KUBELET_FILES = {
    path: Sample(json.loads(data), [path])
    for path, data in COLLECTED.items()
    if path.startswith(USUAL_DIR) and data.startswith("{")
}

_PINNED = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0,8"}
_FLAGS = {"cpu-manager-policy": "static", "reserved-cpus": "0,8"}
_SCRIPT = "/etc/eks/bootstrap.sh c --kubelet-extra-args '--topology-manager-policy=restricted'"
_PROFILE = {
    "cpu": {"reserved": "0,8", "shared": "1"},
    "numa": {"topologyPolicy": "single-numa-node"},
    "workloadHints": {"mixedCpus": True},
}
_SNIPPET = {"kubeletconfig.experimental": json.dumps({"topologyManagerScope": "pod"})}
_EKS_GROUP = {"name": "a", "kubeletExtraConfig": _PINNED, "maxPodsPerNode": 9}
_TALOS = {"extraConfig": _PINNED, "extraArgs": {"max-pods": 9}}

SETTINGS = {
    "openshift": workload("v1", "KubeletConfig", {"kubeletConfig": _PINNED}),
    "profile": workload("v2", "PerformanceProfile", _PROFILE, {"annotations": _SNIPPET}),
    "talos": {"version": "v1alpha1", "machine": {"type": "worker", "kubelet": _TALOS}},
    "talos-document": {"apiVersion": "v1alpha1", "kind": "KubeletConfig", "config": _PINNED},
    "talos-patch": [{"op": "add", "path": "/machine/kubelet/extraConfig", "value": _PINNED}],
    "k3s": {"token": "x", "kubelet-arg": [f"{name}={value}" for name, value in _FLAGS.items()]},
    "rke": {"services": {"kubelet": {"extra_args": _FLAGS, "fail_swap_on": True}}},
    "nodeadm": workload(
        *("node.eks.aws/v1alpha1", "NodeConfig"),
        {"kubelet": {"config": _PINNED, "flags": ["--max-pods=9"]}},
    ),
    "eksctl": {
        "apiVersion": "eksctl.io/v1alpha5",
        "kind": "ClusterConfig",
        "nodeGroups": [_EKS_GROUP | {"overrideBootstrapCommand": _SCRIPT}],
    },
    "karpenter": workload("v1", "EC2NodeClass", {"kubelet": {"maxPods": 9}, "userData": _SCRIPT}),
    "k0s": workload(
        *("k0s.k0sproject.io/v1beta1", "ClusterConfig"),
        {"workerProfiles": [{"name": "a", "values": _PINNED}]},
    ),
    "gke": {
        "kubeletConfig": {"cpuManagerPolicy": "static", "topologyManager": {"policy": "restricted"}}
    },
    "kubeadm": {
        "kind": "JoinConfiguration",
        "nodeRegistration": {
            "kubeletExtraArgs": [{"name": name, "value": one} for name, one in _FLAGS.items()]
        },
    },
}
"""A file of each distribution that sets something for its kubelets."""
