"""The services' ServiceAccounts and RBAC rules."""

from collections.abc import Iterator
from typing import Any

from numawise.formats.objects.kinds import (
    CLAIM_TEMPLATES,
    CLAIMS,
    CUSTOM_NODE_RESOURCES,
    DEVICE_CLASSES,
    ELECTION_NAMESPACE,
    EVENTS,
    GROUP_KINDS,
    KINDS,
    LEASES,
    NODE_RESOURCE_TOPOLOGIES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    SLICES,
    Kind,
    Purpose,
    kinds_for,
)
from numawise.formats.objects.placeholders import PLACEHOLDER, priority_class
from numawise.formats.objects.plans import PLANS
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.kube.events import NODE_EVENTS_NAMESPACE

Json = dict[str, Any]

AGENT, SCHEDULER, KUBE_SCHEDULER = "numawise-agent", "numawise-scheduler", "numawise-kube-scheduler"
MONITOR, SHADOW = "numawise-monitor", "numawise-shadow"
DEFRAG = "numawise-defrag"
_GROUP = "rbac.authorization.k8s.io"


def _rule(kind: Kind, verbs: str, subresource: str = "", name: str = "") -> Json:
    resource = f"{kind.plural}/{subresource}" if subresource else kind.plural
    rule = {"apiGroups": [kind.group], "resources": [resource], "verbs": verbs.split()}
    return rule | {"resourceNames": [name]} if name else rule


def _publishing(kind: Kind) -> Json:
    return _rule(kind, "get list watch create update")


def _agent(namespace: str) -> Iterator[Json]:
    yield _object("v1", "ServiceAccount", AGENT, namespace)
    reading = [_rule(kind, "list watch") for kind in (PODS, NODES, SLICES)]
    yield from _grant(AGENT, namespace, [*reading, _publishing(NODE_TOPOLOGIES)])
    yield from _grant(AGENT, namespace, [_rule(LEASES, "create patch")], within=namespace)
    telling = [_rule(EVENTS, "create")]
    yield from _grant(AGENT, namespace, telling, within=NODE_EVENTS_NAMESPACE, suffix="node-events")


# What only some agents need, each under a binding of its own.
_AGENT_EXTRAS = {
    "kubelet": [_rule(NODES, "get", "configz")],
    "configz": [_rule(NODES, "get", "proxy")],  # this opens all of each kubelet, exec included
    "events": [_rule(EVENTS, "create")],
    "evictions": [_rule(PODS, "create", "eviction")],
    "node-resource-topology": [_publishing(NODE_RESOURCE_TOPOLOGIES)],
    "custom-node-resource": [
        _publishing(CUSTOM_NODE_RESOURCES),
        _rule(CUSTOM_NODE_RESOURCES, "update", "status"),
    ],
}


def _watcher(account: str, namespace: str, purpose: Purpose, more: list[Json]) -> Iterator[Json]:
    """Yield an account that may watch every node's pods, reports and Lease."""
    yield _object("v1", "ServiceAccount", account, namespace)
    kinds = sorted(kinds_for(purpose), key=lambda kind: kind is not PODS)
    rules = [_rule(kind, "list watch") for kind in kinds]
    yield from _grant(account, namespace, [*rules, *more])
    yield from _grant(account, namespace, [_rule(LEASES, "list watch")], within=namespace)


def _extender(account: str, namespace: str, more: list[Json]) -> Iterator[Json]:
    yield from _watcher(account, namespace, Purpose.SCHEDULER, more)
    # A list or a watch passes this rule only with the field selector metadata.name.
    election = [_rule(LEASES, "list watch", name=SCHEDULER_NAME)]
    yield from _grant(account, namespace, election, within=ELECTION_NAMESPACE, suffix="election")


def _scheduler(namespace: str, one_pod: bool) -> Iterator[Json]:
    acting = [
        _rule(PODS, "get"),
        _rule(PODS, "patch", "status"),
        _rule(PODS, "create", "binding"),
        _rule(PODS, "create", "eviction"),
        _rule(EVENTS, "create"),
        _rule(PLANS, "list watch delete"),
        _rule(PLANS, "patch", "status"),
    ]
    kinds = {kind.name: kind for kinds in GROUP_KINDS.values() for kind in kinds}
    groups = [_rule(kind, "list watch") for kind in kinds.values()]
    yield from _extender(SCHEDULER, namespace, [*groups, *acting])
    if not one_pod:
        yield _object("v1", "ServiceAccount", KUBE_SCHEDULER, namespace)
    yield from _kube_scheduler(SCHEDULER if one_pod else KUBE_SCHEDULER, namespace)
    yield _defrag_role([*kinds.values()])


def _defrag_role(groups: list[Kind]) -> Json:
    """Return the role for whoever runs `defrag --apply`. It is bound to nobody."""
    read = {kind.name: kind for kind in (*KINDS.values(), *groups, LEASES) if kind.plural}
    rules = [
        *(_rule(kind, "list") for kind in read.values()),
        _rule(PODS, "watch"),
        _rule(PODS, "create", "eviction"),
        _rule(PLANS, "get create patch delete"),
    ]
    return _object(f"{_GROUP}/v1", "ClusterRole", DEFRAG) | {"rules": rules}


def _kube_scheduler(account: str, namespace: str) -> Iterator[Json]:
    """Grant what the cluster's own kube-scheduler may do, with a Lease of another name."""
    name = KUBE_SCHEDULER
    yield _binding(name, account, namespace, "system:kube-scheduler")
    yield _binding(f"{name}-volumes", account, namespace, "system:volume-scheduler")
    reader = "extension-apiserver-authentication-reader"
    yield _binding(f"{name}-authentication", account, namespace, reader, "kube-system")
    election = [_rule(LEASES, "create"), _rule(LEASES, "get update", name=SCHEDULER_NAME)]
    name = f"{name}-election"
    yield _object(f"{_GROUP}/v1", "Role", name, ELECTION_NAMESPACE) | {"rules": election}
    yield _binding(name, account, namespace, name, ELECTION_NAMESPACE)


def placeholder_objects(namespace: str) -> list[Json]:
    """Return what the scheduler needs only for placeholders: their class, and its rights."""
    owner = [_rule(PRIORITY_CLASSES, "get", name=PLACEHOLDER)]
    keeping = [_rule(PODS, "create delete")]
    return [
        priority_class(),
        *_grant(SCHEDULER, namespace, owner, suffix="placeholder-class"),
        *_grant(SCHEDULER, namespace, keeping, within=namespace, suffix="placeholders"),
    ]


def device_objects(namespace: str) -> list[Json]:
    """Return the rights that are needed only to choose devices, and for GPU slots."""
    writing = [
        _rule(CLAIMS, "update"),
        _rule(CLAIMS, "patch", "status"),
        _rule(CLAIMS, "patch update", "binding"),  # from 1.36, it guards the allocation
    ]
    asking = [_rule(kind, "get") for kind in (DEVICE_CLASSES, CLAIMS, CLAIM_TEMPLATES)]
    return [
        *_grant(AGENT, namespace, [_rule(DEVICE_CLASSES, "list watch")], suffix="gpu-slots"),
        *_grant(SCHEDULER, namespace, [*asking, *writing], suffix="choose-devices"),
    ]


def access_by_part(namespace: str, *, one_pod: bool = False) -> dict[str, list[Json]]:
    """Return the RBAC objects by part, so that the chart can install only those it needs.

    With `one_pod`, kube-scheduler shares the extender's account, as a pod has only one.
    """
    return {
        "agent": list(_agent(namespace)),
        **{
            f"agent-{name}": list(_grant(AGENT, namespace, rules, suffix=name))
            for name, rules in _AGENT_EXTRAS.items()
        },
        "monitor": list(_watcher(MONITOR, namespace, Purpose.AUDIT, [_rule(EVENTS, "create")])),
        "shadow": list(_extender(SHADOW, namespace, [])),
        "scheduler": list(_scheduler(namespace, one_pod)),
    }


def access_objects(namespace: str) -> list[Json]:
    """Return all RBAC objects in apply order. Accounts and agents' Leases are in `namespace`."""
    # Deleting what is printed must not take one of Kubernetes' own namespaces with it.
    built_in = namespace == "default" or namespace.startswith("kube-")
    return [
        *([] if built_in else [_object("v1", "Namespace", namespace)]),
        *(one for part in access_by_part(namespace).values() for one in part),
    ]


def _grant(
    account: str, namespace: str, rules: list[Json], within: str = "", suffix: str = ""
) -> Iterator[Json]:
    """Yield a role and its binding, for one namespace or else for the whole cluster."""
    name = f"{account}-{suffix}" if suffix else account
    kind = "Role" if within else "ClusterRole"
    yield _object(f"{_GROUP}/v1", kind, name, within) | {"rules": rules}
    yield _binding(name, account, namespace, name, within)


def _binding(name: str, account: str, namespace: str, role: str, within: str = "") -> Json:
    kind = "Role" if within else "ClusterRole"
    return _object(f"{_GROUP}/v1", f"{kind}Binding", name, within) | {
        "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }


def _object(api_version: str, kind: str, name: str, namespace: str = "") -> Json:
    metadata: Json = {"name": name, "namespace": namespace} if namespace else {"name": name}
    metadata["labels"] = {"app.kubernetes.io/name": "numawise"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}
