"""The files of kubeadm, k0s and GKE."""

import re

from numawise.formats.files.wire import Scalar, Wire, text_of
from numawise.formats.kubelet.distributions.layers import (
    Distribution,
    Layer,
    Values,
    at,
    flag,
    flags_at,
    map_at,
)

KUBEADM = Distribution("kubeadm")
K0S = Distribution(
    "k0s",
    {"failSwapOn": False},
    "a worker has flags and the profile that it names, and some releases set kubeReservedCgroup,"
    " which rules out reservedSystemCPUs",
)
GKE = Distribution(
    "GKE", {"kubeReserved": {"cpu": "80m"}}, "it sizes maxPods and its reservations to the node"
)
_GKE_KEYS = {
    "topologyManager.policy": "topologyManagerPolicy",
    "topologyManager.scope": "topologyManagerScope",
    "memoryManager.policy": "memoryManagerPolicy",
}


class _Flag(Wire):
    name: str
    value: Scalar


def kubeadm_node(document: Values) -> list[Layer]:
    """Read an InitConfiguration or JoinConfiguration. From v1beta4 on, its flags are a list."""
    path = "nodeRegistration.kubeletExtraArgs"
    if isinstance(at(document, path), list):
        flags = tuple(flag(one.name, text_of(one.value)) for one in at(document, path, list[_Flag]))
    else:
        flags = flags_at(document, path)
    return [Layer(KUBEADM, arguments=flags, group=document["kind"])]


def k0s_cluster(document: Values) -> list[Layer]:
    return [
        Layer(K0S, map_at(profile, "values"), group=text_of(at(profile, "name", Scalar)))
        for profile in at(document, "spec.workerProfiles", list[Values]) or ()
    ]


def gke_system_config(document: Values) -> list[Layer]:
    given = map_at(document, "kubeletConfig")
    values = {key: at(document, f"kubeletConfig.{path}", str) for path, key in _GKE_KEYS.items()}
    # Its documents spell a policy both as best-effort and as BestEffort.
    policy = values["topologyManagerPolicy"] or ""
    values["topologyManagerPolicy"] = re.sub("(?<=[a-z])(?=[A-Z])", "-", policy).lower()
    values["cpuManagerPolicy"] = at(given, "cpuManagerPolicy", str)
    known = {"cpuManagerPolicy", "topologyManager", "memoryManager"}
    unread = sorted(given.keys() - known)
    notes = (f"kubeletConfig: {', '.join(unread)[:200]} is not read",) if unread else ()
    kept = {key: value for key, value in values.items() if value}
    return [Layer(GKE, kept, sized="kubeReserved", notes=notes)]
