"""The accounts that the services run as, and all that each may do."""

from collections.abc import Iterator
from typing import Any

from numawise.kube.kinds import (
    CUSTOM_NODE_RESOURCES,
    DISRUPTION_BUDGETS,
    ELECTION_NAMESPACE,
    EVENTS,
    LEASES,
    NODE_RESOURCE_TOPOLOGIES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    REPORT_KINDS,
    SCHEDULER_NAME,
    Kind,
)

Json = dict[str, Any]

AGENT, SCHEDULER, KUBE_SCHEDULER = "numawise-agent", "numawise-scheduler", "numawise-kube-scheduler"
MONITOR = "numawise-monitor"
_GROUP = "rbac.authorization.k8s.io"


def _rule(kind: Kind, verbs: str, subresource: str = "", name: str = "") -> Json:
    resource = f"{kind.plural}/{subresource}" if subresource else kind.plural
    rule = {"apiGroups": [kind.group], "resources": [resource], "verbs": verbs.split()}
    return rule | {"resourceNames": [name]} if name else rule


def _agent(namespace: str) -> Iterator[Json]:
    reports = NODE_TOPOLOGIES, NODE_RESOURCE_TOPOLOGIES, CUSTOM_NODE_RESOURCES
    rules = [
        *(_rule(kind, "list watch") for kind in (PODS, NODES)),
        *(_rule(kind, "get list watch create update") for kind in reports),
        _rule(CUSTOM_NODE_RESOURCES, "update", "status"),
        _rule(EVENTS, "create"),
    ]
    yield from _grant(AGENT, namespace, rules)
    yield from _grant(AGENT, namespace, [_rule(LEASES, "create patch")], within=namespace)
    # This opens far more of each kubelet than /configz, so it can be deleted on its own.
    yield from _grant(AGENT, namespace, [_rule(NODES, "get", "proxy")], suffix="configz")
    # Only --reclaim evicts, so this one can be deleted on its own too.
    yield from _grant(AGENT, namespace, [_rule(PODS, "create", "eviction")], suffix="evictions")


def _scheduler(namespace: str) -> Iterator[Json]:
    rules = [
        _rule(PODS, "get list watch patch"),
        _rule(PODS, "patch", "status"),
        _rule(PODS, "create", "binding"),
        _rule(PODS, "create", "eviction"),
        *(_rule(kind, "list watch") for kind in (NODES, DISRUPTION_BUDGETS, *REPORT_KINDS)),
        _rule(EVENTS, "create"),
    ]
    yield from _grant(SCHEDULER, namespace, rules)
    yield from _grant(SCHEDULER, namespace, [_rule(LEASES, "list watch")], within=namespace)
    # A list or a watch passes this rule only with the field selector metadata.name.
    election = [_rule(LEASES, "list watch", name=SCHEDULER_NAME)]
    yield from _grant(SCHEDULER, namespace, election, within=ELECTION_NAMESPACE, suffix="election")


def _monitor(namespace: str) -> Iterator[Json]:
    rules = [_rule(kind, "list watch") for kind in (PODS, NODES, *REPORT_KINDS)]
    yield from _grant(MONITOR, namespace, [*rules, _rule(EVENTS, "create")])
    yield from _grant(MONITOR, namespace, [_rule(LEASES, "list watch")], within=namespace)


def _kube_scheduler(namespace: str) -> Iterator[Json]:
    """What the cluster's own kube-scheduler may do, with a Lease of another name."""
    account = KUBE_SCHEDULER
    yield _binding(account, account, namespace, "system:kube-scheduler")
    yield _binding(f"{account}-volumes", account, namespace, "system:volume-scheduler")
    reader = "extension-apiserver-authentication-reader"
    yield _binding(f"{account}-authentication", account, namespace, reader, "kube-system")
    election = [_rule(LEASES, "create"), _rule(LEASES, "get update", name=SCHEDULER_NAME)]
    yield from _grant(account, namespace, election, within=ELECTION_NAMESPACE, suffix="election")


def access_objects(namespace: str) -> list[Json]:
    """In the order to apply them. The accounts and the agents' Leases live in `namespace`."""
    accounts = AGENT, SCHEDULER, KUBE_SCHEDULER, MONITOR
    # Deleting what is printed must not take one of Kubernetes' own namespaces with it.
    built_in = namespace == "default" or namespace.startswith("kube-")
    return [
        *([] if built_in else [_object("v1", "Namespace", namespace)]),
        *(_object("v1", "ServiceAccount", account, namespace) for account in accounts),
        *_agent(namespace),
        *_scheduler(namespace),
        *_kube_scheduler(namespace),
        *_monitor(namespace),
    ]


def _grant(
    account: str, namespace: str, rules: list[Json], within: str = "", suffix: str = ""
) -> Iterator[Json]:
    """A role and its binding, for one namespace or else for the whole cluster."""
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
