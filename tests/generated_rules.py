"""Seeded clusters whose pods have every field of the rules. A real API server accepts them."""

from random import Random

from numawise.formats.objects.pod_constraints import REQUIRED
from tests.e2e import objects

NAMESPACES = "rules-a", "rules-b", "rules-c"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
OLD_ZONE, REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
NODE_LABELS = {ZONE: ("z1", "z2", "z3"), "rack": ("r1", "r2", "r3", "r4"), "disk": ("ssd", "hdd")}
POD_LABELS = {"app": ("web", "db", "log", "api"), "tier": ("front", "back"), "rev": ("1", "2")}
NAMESPACE_LABELS = {"team": ("red", "blue"), "stage": ("test", "live")}
RULES = "podAffinity", "podAntiAffinity", "topologySpreadConstraints", "hostPort", "volumes"
CLAIMS = 12


def generated(seed, nodes=12, bound=36, waiting=150):
    """Return the objects, and the names of the bound pods that should be terminating."""
    rng = Random(seed)
    made = [
        _object("Namespace", name, labels=_labels(rng, NAMESPACE_LABELS)) for name in NAMESPACES
    ]
    made += (_node(rng, f"n{n}") for n in range(nodes))
    made += (one for n in range(CLAIMS) for one in _volume(rng, seed, n, nodes))
    for n in range(bound):
        odds = {"podAntiAffinity": 0.12, "hostPort": 0.5, "volumes": 0.25}
        pod = _pod(rng, seed, f"bound-{n}", [r for r, p in odds.items() if rng.random() < p])
        pod["spec"]["nodeName"] = f"n{rng.randrange(nodes)}"
        made.append(pod)
    for n in range(waiting):
        rules = {RULES[n % len(RULES)], *rng.sample(RULES, rng.choice((0, 0, 1)))}
        made.append(_pod(rng, seed, f"waiting-{n}", rules if n % 11 else ()))
    return made, [f"bound-{n}" for n in range(bound) if rng.random() < 0.2]


def _object(kind, name, spec=None, **metadata):
    head = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}
    return head | ({"spec": spec} if spec else {})


def _labels(rng, choices, odds=0.85):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < odds}


def _some(rng, **fields):
    """Each value is a pair of the odds that the field is there, and what it then holds."""
    return {name: value for name, (odds, value) in fields.items() if rng.random() < odds}


def _node(rng, name):
    labels = _labels(rng, NODE_LABELS) | _labels(rng, {OLD_ZONE: ("z1", "z2"), REGION: "ab"}, 0.25)
    taint = {"key": "own", "effect": rng.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))}
    spec = _some(rng, taints=(0.2, [taint]), unschedulable=(0.1, True))
    if spec.get("unschedulable"):  # as the node controller would
        cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        spec["taints"] = [*spec.get("taints", ()), cordon]
    return objects.node(name, labels=labels) | {"spec": spec}


def _expression(rng, choices):
    key = rng.choice(sorted(choices))
    operator = rng.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
    values = {"values": rng.sample(choices[key], rng.randint(1, 2))} if "In" in operator else {}
    return {"key": key, "operator": operator, **values}


def _selector(rng, choices):
    key = rng.choice(sorted(choices))
    expressions = [_expression(rng, choices) for _ in range(rng.randint(1, 2))]
    equal = {key: rng.choice(choices[key])}
    return _some(rng, matchLabels=(0.8, equal), matchExpressions=(0.35, expressions))


def _selecting(rng, keys):
    if rng.random() < 0.04:
        return {}
    selector = _selector(rng, {key: POD_LABELS[key] for key in ("app", "tier")})
    return {"labelSelector": selector} | _some(rng, **{rng.choice(keys): (0.3, ["rev"])})


def _term(rng):
    choices = NAMESPACE_LABELS | {"kubernetes.io/metadata.name": NAMESPACES}
    return {
        "topologyKey": rng.choice((HOST, HOST, ZONE, "rack")),
        **_selecting(rng, ("matchLabelKeys", "mismatchLabelKeys")),
        **_some(
            rng,
            namespaces=(0.25, rng.sample(NAMESPACES, rng.randint(1, 2))),
            namespaceSelector=(0.35, _selector(rng, choices)),
        ),
    }


def _spread(rng, key):
    policies = "Honor", "Ignore"
    hard = rng.random() < 0.9
    return {
        "topologyKey": key,
        "maxSkew": rng.choice((1, 1, 1, 2)),
        "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        **_selecting(rng, ["matchLabelKeys"]),
        **_some(
            rng,
            minDomains=(0.3 * hard, rng.randint(1, 5)),
            nodeAffinityPolicy=(0.5, rng.choice(policies)),
            nodeTaintsPolicy=(0.5, rng.choice(policies)),
        ),
    }


def _ports(rng, spec):
    number = rng.choice((80, 80, 53))
    address = rng.choice(("0.0.0.0", "127.0.0.1", "127.0.0.2"))
    protocol = rng.choice(("TCP", "TCP", "UDP", "SCTP"))
    port = {"containerPort": number} | _some(rng, protocol=(0.4, protocol), hostIP=(0.5, address))
    if rng.random() < 0.2:
        spec["hostNetwork"] = True
    elif rng.random() < 0.9:
        port |= {"hostPort": number, "containerPort": 8080}
    if rng.random() < 0.25:
        init = objects.container(0.01, memory="1Mi", name="init") | {"ports": [port]}
        spec["initContainers"] = [init | _some(rng, restartPolicy=(0.5, "Always"))]
    else:
        spec["containers"][0]["ports"] = [port]


def _node_terms(rng):
    return [{"matchExpressions": [_expression(rng, NODE_LABELS)]} for _ in range(rng.randint(1, 2))]


def _volume(rng, seed, n, nodes):
    name, node = f"pv-{seed}-{n}", f"n{rng.randrange(nodes)}"
    local = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    by_field = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    terms = rng.choice(([local], [by_field], [local | by_field], *[_node_terms(rng)] * 4))
    modes = {"accessModes": [rng.choice(["ReadWriteOnce"] * 5 + ["ReadWriteOncePod"])]}
    zones = {ZONE: ("z1", "z1__z2", "z2__z3"), OLD_ZONE: ("z1", "z2__z3"), REGION: ("a", "a__b")}
    size = {"storage": "1Gi"}
    spec = {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": name}, **modes}
    spec |= _some(rng, nodeAffinity=(0.6, {"required": {"nodeSelectorTerms": terms}}))
    yield _object("PersistentVolume", name, spec, labels=_labels(rng, zones, 0.2))
    yield _object(
        *("PersistentVolumeClaim", f"claim-{seed}-{n}"),
        {"volumeName": name, "resources": {"requests": size}, **modes},
        namespace=NAMESPACES[n % len(NAMESPACES)],
        annotations={"pv.kubernetes.io/bind-completed": "yes"},
    ) | {"status": {"phase": "Bound"}}


def _pod(rng, seed, name, rules):
    home = rng.choice((0, 0, 0, 1, 2))
    pod = objects.pod(
        name, 0.01, 0, "1Mi", _labels(rng, POD_LABELS), schedulerName="default-scheduler"
    )
    pod["metadata"]["namespace"] = NAMESPACES[home]
    spec = pod["spec"]
    spec["terminationGracePeriodSeconds"] = 3600
    tolerated = rng.choice(({"key": "own"}, {"key": "own", "effect": "NoSchedule"}, {}))
    spec |= _some(
        rng,
        tolerations=(0.5, [{"operator": "Exists", **tolerated}]),
        nodeSelector=(0.1, {"disk": "ssd"}),
    )
    required = {REQUIRED: {"nodeSelectorTerms": _node_terms(rng)}}
    spec["affinity"] = _some(rng, nodeAffinity=(0.2, required))
    for rule in RULES[:2]:
        if rule in rules:
            spec["affinity"][rule] = {REQUIRED: [_term(rng) for _ in range(rng.choice((1, 1, 2)))]}
    if "topologySpreadConstraints" in rules:
        keys = rng.sample((HOST, ZONE, "rack", "disk"), rng.choice((1, 1, 2)))
        spec["topologySpreadConstraints"] = [_spread(rng, key) for key in keys]
    if "hostPort" in rules:
        _ports(rng, spec)
    if "volumes" in rules:
        spec["volumes"] = [
            {"name": f"v{n}", "persistentVolumeClaim": {"claimName": f"claim-{seed}-{n}"}}
            for n in rng.sample(range(home, CLAIMS, len(NAMESPACES)), rng.choice((1, 1, 2)))
        ]
    return pod
