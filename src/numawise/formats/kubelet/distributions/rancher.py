"""RKE's cluster.yml, and the config.yaml of k3s and RKE2."""

from numawise.formats.kubelet.distributions.layers import (
    ARGUMENTS,
    Distribution,
    Layer,
    Values,
    at,
    flag,
    flags_at,
    text_at,
)
from numawise.model.errors import located

K3S = Distribution(
    "k3s or RKE2",
    {"evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"}, "failSwapOn": False},
    "its config.yaml, config.yaml.d, command line and kubelet.conf.d may each add settings",
)
RKE = Distribution(
    "RKE", {"evictionHard": {}, "failSwapOn": False}, "it adds flags for each Kubernetes version"
)
KUBELET_ARG = "kubelet-arg"


def k3s_config(document: Values) -> list[Layer]:
    """A list replaces that of an earlier file, unless its key ends in a plus."""
    layers = []
    for key, drops in ((KUBELET_ARG, ((ARGUMENTS,),)), (f"{KUBELET_ARG}+", ())):
        if key in document:
            given = at(document, key, str | list[str]) or []
            with located(key):
                flags = tuple(map(k3s_flag, [given] if isinstance(given, str) else given))
            layers.append(Layer(K3S, arguments=flags, drops=drops))
    return layers


def k3s_flag(text: str) -> str:
    name, has_value, value = text.partition("=")
    return flag(name.rstrip("+-"), value if has_value else "true")


def rke_cluster(document: Values) -> list[Layer]:
    flags = (
        one
        for key in ("extra_args", "extra_args_array")
        for one in flags_at(document, f"services.kubelet.{key}")
    )
    fails = at(document, "services.kubelet.fail_swap_on", bool)
    version = text_at(document, "kubernetes_version")
    return [Layer(RKE, {"failSwapOn": True} if fails else {}, tuple(flags), version=version)]
