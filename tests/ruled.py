"""Small clusters whose pods have rules on each other, and a plain check of those rules."""

from random import Random

from msgspec.structs import replace

from numawise.cluster.peers import with_peers
from numawise.cluster.view import without
from numawise.model.peers import HostPort, PeerRules, Selection, Spread, Term
from numawise.model.pod import Constraints
from numawise.model.selector import Requirement
from numawise.placement.fit import bind, fit
from tests.placement.fleets import node, pod

HOST, ZONE = "kubernetes.io/hostname", "zone"


def app(name):
    return Selection((Requirement("app", "In", (name,)),), frozenset(["default"]))


def member(name, cpus, of, *, near=(), apart=(), spread=(), port=0, zone="", **fields):
    """Each rule is an app and a label key. Spread may have a third item, its maxSkew."""
    rules = PeerRules(
        tuple(Term(app(other), key) for other, key in near),
        tuple(Term(app(other), key) for other, key in apart),
        tuple(Spread(app(other), key, *skew or [1]) for other, key, *skew in spread),
        (HostPort(port),) * bool(port),
    )
    fields.setdefault("controller", "ReplicaSet")
    fields["constraints"] = Constraints(node_selector=((ZONE, zone),) * bool(zone))
    written = None if rules == PeerRules() else rules
    return pod(name, cpus, labels=(("app", of),), peer_rules=written, **fields)


def copies(one, count):
    return [replace(one, name=f"{one.name}-{n}") for n in range(count)]


def located(name, zone, cpus=(4, 4)):
    view = node(name, cpus)
    labels = (HOST, name), *[(ZONE, zone)] * bool(zone)
    return replace(view, node=replace(view.node, labels=labels))


def looked_up(views, bound, waiting):
    """Return the nodes with the pods that `bound` lists for each, and the waiting pods."""
    every = [*(one for own in bound.values() for one in own), *waiting]
    found = {one.name: one for one in with_peers(every, {})}
    filled = []
    for view in views:
        for one in bound.get(view.node.name, ()):
            view = bind(view, found[one.name], room(view, one))
        filled.append(view)
    return filled, [found[one.name] for one in waiting]


def room(view, one):
    return fit(view, replace(one, constraints=replace(one.constraints, peers=None)))


def _selects(rule, one):
    return ("app", rule.pods.labels[0].values[0]) in one.labels


def _rules(one):
    return one.peer_rules or PeerRules()


def _value(view, key):
    return dict(view.node.labels).get(key)


def drawn(views, view, one):
    for term in _rules(one).affinity:
        near = {_value(v, term.key) for v in views for p in v.pods if _selects(term, p)} - {None}
        own = _value(view, term.key)
        if own is None or not (own in near or (not near and _selects(term, one))):
            return False
    return True


def permitted(views, view, one):
    """Read the rules as they are written, with no index and no census."""
    rules = _rules(one)
    if any(port in _rules(other).ports for other in view.pods for port in rules.ports):
        return False
    for there in views:
        for other in there.pods:
            for a, b in ((one, other), (other, one)):
                for term in _rules(a).anti_affinity:
                    own = _value(view, term.key)
                    if _selects(term, b) and own and own == _value(there, term.key):
                        return False
    for rule in rules.spread:
        counts = {}
        for there in views:
            is_selected = set(one.constraints.node_selector) <= set(there.node.labels)
            if is_selected and all(_value(there, each.key) for each in rules.spread):
                value = _value(there, rule.key)
                counts[value] = counts.get(value, 0) + sum(_selects(rule, p) for p in there.pods)
        if (own := _value(view, rule.key)) not in counts:
            return False
        if counts[own] + _selects(rule, one) - min(counts.values()) > rule.max_skew:
            return False
    return drawn(views, view, one)


def bound_to(views, name, one):
    """Return the nodes after the binding, or None if it is not valid."""
    view = next(view for view in views if view.node.name == name)
    if not (permitted(views, view, one) and (found := room(view, one)).fits):
        return None
    return [bind(view, one, found) if other is view else other for other in views]


def bindings(views, one):
    return filter(None, (bound_to(views, view.node.name, one) for view in views))


def lacking(views, *pods):
    names = {one.name for one in pods}
    return [
        without(v, own) if (own := [p for p in v.pods if p.name in names]) else v for v in views
    ]


def any_member(random, name, of=None, sizes=(1, 1, 2, 3)):
    of = of or random.choice("xyz")

    def rule(chance):
        return [(random.choice([of, *"xyz"]), random.choice([HOST, ZONE]))] * (
            random.random() < chance
        )

    spread = [(*one, random.choice([1, 1, 2])) for one in rule(0.3)]
    if spread and random.random() < 0.3:
        spread.append((of, HOST if spread[0][1] == ZONE else ZONE, 1))
    port, zone = random.choice([0] * 5 + [80]), random.choice([""] * 7 + ["a"])
    rules = {"near": rule(0.25), "apart": rule(0.4), "spread": spread}
    return member(name, random.choice(sizes), of, port=port, zone=zone, **rules)


def generated(seed, make_waiting, nodes=(3, 4), running=5):
    random = Random(seed)
    views = [
        located(
            f"n{n}",
            random.choice("aabbc") * (random.random() < 0.93),
            random.choice([(3, 3), (4, 4), (5, 2)]),
        )
        for n in range(random.choice(nodes))
    ]
    bound, now = {}, views
    for n in range(random.randint(running // 2, running)):
        one, name = any_member(random, f"p{n}"), random.choice(views).node.name
        if after := bound_to(now, name, one):
            now = after
            bound.setdefault(name, []).append(one)
    return looked_up(views, bound, make_waiting(random))
