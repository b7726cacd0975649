"""The owners of pods and workloads."""

import re
from collections.abc import Mapping
from enum import Enum, auto

from numawise.formats.files.wire import Metadata, Scalar, Scalars, Wire, text_of
from numawise.formats.objects import markers
from numawise.model.errors import InputError

Owner = tuple[str, str, str]
"""An owner's kind, namespace and name."""

VOLCANO_BATCH = "batch.volcano.sh"
VOLCANO_JOB = "Volcano Job"
"""What we call the kind, as its own name is that of Kubernetes' Job."""
_RUN = re.compile(r"(.+)-[0-9]{8,10}")  # a CronJob's name, and the minutes since 1970
_HASHED = re.compile(r".+-[0-9a-z]{5,10}")  # as a Deployment names its ReplicaSets
_KUBEFLOW = "Kubeflow job"
_FAMILIES = (
    ("JobSet", markers.JOB_SET, (markers.JOB_SET_ROLE,)),
    ("LeaderWorkerSet", markers.LWS, ()),
    ("RayCluster", markers.RAY_CLUSTER, (markers.RAY_GROUP,)),
    (_KUBEFLOW, markers.KUBEFLOW_JOB, (markers.KUBEFLOW_TYPE, markers.KUBEFLOW_ROLE)),
    (VOLCANO_JOB, markers.VOLCANO_JOB, (markers.VOLCANO_TASK,)),
)


class Match(Enum):
    """How to tell which of a workload's replicas are already there as Pods."""

    COUNT = auto()
    NAME = auto()
    ROLE = auto()
    """By name, and else by the number of pods that have the same family and role."""
    NODE = auto()
    UNTIL_BEGUN = auto()
    """A Job that has begun may need fewer pods than its parallelism, so it adds none."""
    UNLESS_RUNNING = auto()
    """By role, for a workload that makes other workloads. While one of them runs, that counts."""


class _Reference(Wire):
    kind: str = ""
    name: str = ""
    uid: Scalar = None
    controller: Scalar = None
    api_version: Scalar = None

    @property
    def workload_kind(self) -> str:
        is_volcano = self.kind == "Job" and text_of(self.api_version).startswith(VOLCANO_BATCH)
        return VOLCANO_JOB if is_volcano else self.kind


class OwnedMetadata(Metadata):
    owner_references: list[_Reference] | None = None
    labels: Scalars = None

    @property
    def owners(self) -> tuple[Owner, ...]:
        """The owners. A ReplicaSet, which dumps often leave out, also implies its Deployment."""
        namespace = self.namespace or "default"
        owners = [(one.workload_kind, namespace, one.name) for one in self.owner_references or ()]
        if not all(kind and name for kind, _, name in owners):
            raise InputError("metadata.ownerReferences: each needs a kind and a name")
        above = [name.rpartition("-")[0] for kind, _, name in owners if kind == "ReplicaSet"]
        return (*owners, *(("Deployment", namespace, name) for name in above))

    @property
    def pod_owners(self) -> tuple[Owner, ...]:
        """A pod's owners, and theirs as far as its labels and its Job's name show them."""
        owners, namespace = self.owners, self.namespace or "default"
        runs = (_RUN.fullmatch(name) for kind, _, name in owners if kind == "Job")
        owners += tuple(("CronJob", namespace, run[1]) for run in runs if run)
        match family_of(namespace, self.labels or {}):
            case (kind, _, name), "launcher" if kind == _KUBEFLOW:
                owners += (("MPIJob", namespace, name),)
            case family, _ if family[0] != _KUBEFLOW:
                owners += (family,)
        return tuple(dict.fromkeys(owners))

    @property
    def workload(self) -> tuple[str, str] | None:
        """The kind and name of a pod's topmost owner. A static pod's Node is no workload."""
        hashed = any(k == "ReplicaSet" and _HASHED.fullmatch(name) for k, _, name in self.owners)
        known = [
            (kind, name)
            for kind, _, name in self.pod_owners
            if kind != "Node" and (hashed or kind != "Deployment")
        ]
        return known[-1] if known else None


def family_of(namespace: str, labels: Mapping[str, Scalar]) -> tuple[Owner, str] | None:
    """Return the training job that an operator's labels name, and the pod's role in it."""
    for kind, key, role_keys in _FAMILIES:
        if name := labels.get(key):
            role = next(filter(None, map(labels.get, role_keys)), "")
            return (kind, namespace, text_of(name)), text_of(role)
    return None
