"""Tells which distribution a document or a piece of user data belongs to."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from numawise.formats.files.documents import parse_documents
from numawise.formats.kubelet.command import MAX_CHARACTERS
from numawise.formats.kubelet.distributions import eks, openshift, others, rancher, talos
from numawise.formats.kubelet.distributions.layers import Layer, Values, peek
from numawise.formats.kubelet.distributions.scripts import script_layers
from numawise.model.errors import InputError, located

_MIME = re.compile(r"\s*(MIME-Version|Content-Type):", re.IGNORECASE)
_RANCHER = "rancher_kubernetes_engine_config"
_NODE_CONFIG = re.compile(r"^kind:\s*[\"']?NodeConfig", re.MULTILINE)


def layers_of(document: Any) -> list[Layer] | None:
    """Return what a distribution's document sets, or None for any other document."""
    if talos.is_json_patch(document):
        return talos.json_patch(document)
    if not isinstance(document, dict) or not (read := _reader(document)):
        return None
    return read(document)


def _reader(document: Values) -> Callable[[Values], list[Layer]] | None:
    kind, group = document.get("kind"), str(document.get("apiVersion")).partition("/")[0]
    match kind:
        case "KubeletConfig":
            return talos.kubelet_document if group == "v1alpha1" else openshift.kubelet_config
        case "PerformanceProfile":
            return openshift.performance_profile
        case "NodeConfig" if group == "node.eks.aws":
            return eks.node_config
        case "ClusterConfig" if group == "eksctl.io":
            return lambda found: eks.cluster_config(found, user_data_layers)
        case "EC2NodeClass":
            return lambda found: eks.node_class(found, user_data_layers)
        case "ClusterConfig" if group == "k0s.k0sproject.io":
            return others.k0s_cluster
        case "InitConfiguration" | "JoinConfiguration":
            return others.kubeadm_node
        case None:
            return _kindless_reader(document)
    return None


def _kindless_reader(document: Values) -> Callable[[Values], list[Layer]] | None:
    if isinstance(document.get("machine"), dict):
        return talos.machine_config
    if str(peek(document, "metadata.type")).startswith("MachineConfigs."):
        return _talos_resource
    if any(key.removesuffix("+") == rancher.KUBELET_ARG for key in document):
        return rancher.k3s_config
    if peek(document, "services.kubelet") is not None:
        return rancher.rke_cluster
    if peek(document, f"{_RANCHER}.services.kubelet") is not None:
        return lambda found: rancher.rke_cluster(found[_RANCHER])
    return others.gke_system_config if "kubeletConfig" in document else None


def _talos_resource(resource: Values) -> list[Layer]:
    """Read `talosctl get machineconfig -o yaml`, whose spec is the file or its text."""
    spec = resource.get("spec")
    with located("spec"):
        documents = parse_documents(spec) if isinstance(spec, str) else [spec]
        layers = [layer for one in documents for layer in layers_of(one) or ()]
    name = f"{resource.get('node', '')} {peek(resource, 'metadata.id')}".strip()
    return [replace(layer, group=name) for layer in layers]


def is_multipart(text: str) -> bool:
    return bool(_MIME.match(text))


def user_data_layers(text: str) -> list[Layer]:
    """Read an EC2 instance's user data: a script, a NodeConfig, or several as MIME parts."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"its user data is past the limit of {MAX_CHARACTERS:,} characters")
    layers: list[Layer] = []
    for part in _parts(text) if is_multipart(text) else [text]:
        if _NODE_CONFIG.search(part):
            layers += (one for found in parse_documents(part) for one in layers_of(found) or ())
        else:
            layers += script_layers(part)
    return layers


def _parts(text: str) -> list[str]:
    from email import message_from_bytes

    try:
        parts = list(message_from_bytes(text.lstrip().encode()).walk())
    except RecursionError:
        raise InputError("its MIME parts are nested too deeply") from None
    if any(part.defects for part in parts):
        raise InputError("its MIME parts do not begin and end at their boundary: is it cut short?")
    bodies = (part.get_payload(decode=True) for part in parts)
    return [body.decode(errors="replace") for body in bodies if isinstance(body, bytes)]
