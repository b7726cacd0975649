"""Warnings about objects that are not read, although they could change an answer."""

from collections.abc import Iterator, Mapping
from itertools import islice

from numawise.formats.objects.items import Item
from numawise.model.errors import first_few, quoted

_HARMLESS = frozenset(
    [
        "APIService",
        "Certificate",
        "ClusterRole",
        "ClusterRoleBinding",
        "ConfigMap",
        "ControllerRevision",
        "CustomResourceDefinition",
        "Endpoints",
        "EndpointSlice",
        "Event",
        "Gateway",
        "HTTPRoute",
        "Ingress",
        "IngressClass",
        "Issuer",
        "Kustomization",
        "Lease",
        "Namespace",
        "NetworkPolicy",
        "NodeMetrics",
        "PodDisruptionBudget",
        "PodMetrics",
        "PodMonitor",
        "PriorityClass",
        "PrometheusRule",
        "Role",
        "RoleBinding",
        "Route",
        "Secret",
        "Service",
        "ServiceAccount",
        "ServiceMonitor",
    ]
)
"""Kinds that neither make pods nor change what a pod asks for or a node has."""
_MOST_VALUES = 10_000


class Skipped:
    """Collects the objects that a reader passes over, for one warning about each kind."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str], tuple[str, list[str]]] = {}

    def add(self, item: Item) -> None:
        if item.kind not in _HARMLESS and (consequence := _consequence(item)):
            key = item.kind, consequence
            if key in self._kinds:
                self._kinds[key][1].append(item.text("metadata", "name")[:253] or "unnamed")
            else:
                self._kinds[key] = item.place, []

    def warnings(self) -> Iterator[str]:
        for (_, consequence), (first, rest) in self._kinds.items():
            more = f" and {len(rest):,} more of its kind ({first_few(rest, 10)})" * bool(rest)
            yield f"{first}{more}: skipped, {consequence}"


def _consequence(item: Item) -> str:
    """Return what follows from leaving the object out, or "" if nothing does."""
    from numawise.formats.objects.kinds import NODES, REPORT_KINDS, kind_of  # slow for `admit`

    # `admit` passes over kinds that other commands read. Most only decide where pods go.
    if (known := kind_of(item)) in (NODES, *REPORT_KINDS):
        return "as the node comes from --machine and --state; `place` and `explain` read it"
    if known and not has_pod_template(item):
        return ""
    if item.group == "storage.k8s.io":
        return "as this kind is not read; it can change where a pod goes, but not its admission"
    if item.kind == "TrainJob":
        return (
            "as its pods come from a runtime; give the JobSet of the same name that it makes,"
            " or its Pods"
        )
    if item.kind == "KubeletConfiguration":
        return "as a KubeletConfiguration is not read among objects; give it with --kubelet-config"
    if item.group == "resource.k8s.io" and "alpha" in (version := item.text("apiVersion")):
        return f"as {version} is not read; DRA is read in v1beta1 and later, from Kubernetes 1.32"
    if item.kind in ("PodGroup", "Workload") and not item.group:
        return "as several projects have this kind; give its apiVersion"
    if not has_pod_template(item):
        # The place of an object with no name does not tell its kind.
        kind = "this kind" if item.text("metadata", "name") else f"the kind {quoted(item.kind)}"
        return f"as {kind} is not read; it may change the answer"
    if item.get("metadata", "uid"):
        return "so its pods count only if they are given as Pods"
    return "so its pods are not counted; give them as Pods, or as a Deployment or Job"


def has_pod_template(item: Item) -> bool:
    """Look at any depth for containers, or for the domain of a KubeVirt machine."""
    pending = [value for key, value in item.document.items() if key != "metadata"]
    for value in islice(pending, _MOST_VALUES):  # YAML aliases can repeat a value without end
        if isinstance(value, Mapping):
            if "containers" in value or isinstance(value.get("domain"), Mapping):
                return True
            value = list(value.values())
        if isinstance(value, list) and len(pending) < _MOST_VALUES:
            pending += value
    return False
