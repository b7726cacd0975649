"""EKS: nodeadm's NodeConfig, eksctl's ClusterConfig and Karpenter's EC2NodeClass."""

from collections.abc import Callable

from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, text_of
from numawise.formats.kubelet.command import words_of
from numawise.formats.kubelet.distributions.layers import (
    Distribution,
    Layer,
    Values,
    at,
    map_at,
    text_at,
)
from numawise.model.errors import located

# Under the static policy, what it reserves rounds up to one CPU on machines of up to 372.
EKS = Distribution(
    "EKS",
    {
        "kubeReserved": {"cpu": "80m", "ephemeral-storage": "1Gi"},
        "evictionHard": {
            "memory.available": "100Mi",
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
        },
    },
    "it sizes maxPods and kubeReserved to the instance",
)
EKS_NODE = Layer(EKS, sized="kubeReserved")
_NODEADM = {"systemReservedCgroup": "/system", "kubeReservedCgroup": "/runtime"}

UserData = Callable[[str], list[Layer]]
"""A reader of the scripts and documents that an instance runs at boot."""


def node_config(document: Values) -> list[Layer]:
    flags = at(document, "spec.kubelet.flags", list[str]) or ()
    values = map_at(document, "spec.kubelet.config")
    words = tuple(word for text in flags for word in words_of(text))
    return [replace(EKS_NODE, values=values, arguments=words, defaults=_NODEADM)]


def cluster_config(document: Values, user_data: UserData) -> list[Layer]:
    layers: list[Layer] = []
    version = text_at(document, "metadata.version")
    for key in ("nodeGroups", "managedNodeGroups"):
        for number, group in enumerate(at(document, key, list[Values]) or ()):
            with located(f"{key}[{number}]"):
                name = text_of(at(group, "name", Scalar)) or f"{key}[{number}]"
                own = _node_group(group, user_data)
                layers += (replace(one, group=name, version=version) for one in own)
    return layers


def _node_group(group: Values, user_data: UserData) -> list[Layer]:
    most = at(group, "maxPodsPerNode", int)
    values = map_at(group, "kubeletExtraConfig") | ({"maxPods": most} if most else {})
    layers = [replace(EKS_NODE, values=values)]
    for key in ("preBootstrapCommands", "overrideBootstrapCommand"):
        given = at(group, key, str | list[str]) or []
        with located(key):
            for text in [given] if isinstance(given, str) else given:
                layers += user_data(text)
    return layers


def node_class(document: Values, user_data: UserData) -> list[Layer]:
    """Karpenter puts `spec.kubelet` after the user's data, so it wins."""
    text = at(document, "spec.userData", str) or ""
    with located("spec.userData"):
        layers = user_data(text)
    layers.append(replace(EKS_NODE, values=map_at(document, "spec.kubelet")))
    name = text_of(at(document, "metadata.name", Scalar)) or "EC2NodeClass"
    return [replace(one, group=name) for one in layers]
