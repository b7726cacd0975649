"""A pod's required pod affinity, hard topology spread and host ports."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct

from numawise.formats.files.wire import Wire, check_choice
from numawise.formats.objects.pod_constraints import (
    REQUIRED,
    WireAffinity,
    WirePodAffinity,
    WirePodTerm,
    WireSelector,
    requirements_of,
)
from numawise.formats.objects.pod_shapes import ShapeSpec
from numawise.model.errors import InputError, located
from numawise.model.peers import (
    AFFINITY,
    ANTI_AFFINITY,
    PORTS,
    SOFT_SPREAD,
    SPREAD,
    HostPort,
    PeerRules,
    Selection,
    Spread,
    Term,
)
from numawise.model.selector import Requirement

T = TypeVar("T")

MAX_TERMS = 100
"""In one rule. Each costs a pass over the bound pods for every pod that is placed."""
_NO_POD = Selection((), frozenset())
_HARD, _SOFT = "DoNotSchedule", "ScheduleAnyway"


class WireSpread(Wire):
    max_skew: int | None = None
    topology_key: str | None = None
    when_unsatisfiable: str | None = None
    label_selector: WireSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class PeerSpec(ShapeSpec):
    affinity: WireAffinity | None = None
    topology_spread_constraints: list[WireSpread] | None = None


class RuleContext(Struct, frozen=True):
    """What the rules depend on of the pod that has them."""

    namespace: str
    labels: Mapping[str, str]
    host_network: bool
    stored: bool
    """Whether the API server has accepted it. A rule that we cannot read is then only unknown."""
    has_uid: bool


def peer_rules_of(spec: PeerSpec, pod: RuleContext) -> PeerRules:
    """A rule written as `{}` is unknown: the first release's snapshots kept no more of it."""
    affinity, unknown = spec.affinity or WireAffinity(), list[str]()
    near = tuple(_terms(AFFINITY, affinity.pod_affinity, pod, unknown))
    apart = tuple(_terms(ANTI_AFFINITY, affinity.pod_anti_affinity, pod, unknown))
    spread = tuple(_spreads(spec.topology_spread_constraints or [], pod, unknown))
    ports = tuple(_ports(spec, pod, unknown))
    # Each of these is judged together with the others of its kind, so a part proves nothing.
    near, spread = () if AFFINITY in unknown else near, () if SPREAD in unknown else spread
    return _shared(PeerRules(near, apart, spread, ports, tuple(dict.fromkeys(unknown))))


def label_keys(spec: PeerSpec) -> set[str]:
    """Return the keys of the pod's own labels whose values its rules select by."""
    affinity = spec.affinity or WireAffinity()
    both = filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity))
    terms = [one for rules in both for one in rules.required or ()]
    spreads = spec.topology_spread_constraints or ()
    lists = [one.match_label_keys for one in spreads if one.when_unsatisfiable == _HARD]
    lists += (keys for one in terms for keys in (one.match_label_keys, one.mismatch_label_keys))
    return {key for keys in lists for key in keys or ()}


@lru_cache(maxsize=8192)
def _shared(rules: PeerRules) -> PeerRules:
    return rules


def _within_limit(name: str, listed: list[T], pod: RuleContext, unknown: list[str]) -> list[T]:
    if len(listed) <= MAX_TERMS:
        return listed
    if not pod.stored:
        raise InputError(f"{name}: past the limit of {MAX_TERMS} terms in a rule")
    unknown.append(name)
    return []


def _terms(
    name: str, wire: WirePodAffinity | None, pod: RuleContext, unknown: list[str]
) -> Iterator[Term]:
    listed = (wire and wire.required) or []
    for at, one in enumerate(_within_limit(name, listed, pod, unknown)):
        try:
            yield _term(one, pod)
        except InputError as error:
            if not pod.stored and one != WirePodTerm():
                raise InputError(f"spec.affinity.{name}.{REQUIRED}[{at}]: {error}") from None
            unknown.append(name)


def _term(wire: WirePodTerm, pod: RuleContext) -> Term:
    if not wire.topology_key:
        raise InputError("topologyKey is missing")
    wanted = _selector(wire.label_selector, pod, wire.match_label_keys, wire.mismatch_label_keys)
    if wanted is None:
        return Term(_NO_POD, wire.topology_key)
    selector = wire.namespace_selector
    more = None if selector is None else _requirements("namespaceSelector", selector)
    names = frozenset(wire.namespaces or ([pod.namespace] if more is None else []))
    return Term(Selection(wanted, None if more == () else names), wire.topology_key, more or ())


def _spreads(listed: list[WireSpread], pod: RuleContext, unknown: list[str]) -> Iterator[Spread]:
    seen = set()
    for at, one in enumerate(_within_limit(SPREAD, listed, pod, unknown)):
        try:
            found = _spread(one, pod)
            if (kind := (one.topology_key, one.when_unsatisfiable)) in seen:
                raise InputError("an earlier one has this topologyKey and whenUnsatisfiable")
            seen.add(kind)
        except InputError as error:
            if not pod.stored and one != WireSpread():
                raise InputError(f"spec.{SPREAD}[{at}]: {error}") from None
            unknown.append(SPREAD)
        else:
            if one.when_unsatisfiable == _HARD:
                yield found
            else:
                unknown.append(SOFT_SPREAD)


def _spread(wire: WireSpread, pod: RuleContext) -> Spread:
    if not wire.topology_key:
        raise InputError("topologyKey is missing")
    if wire.max_skew is None or wire.max_skew < 1:
        raise InputError("maxSkew: must be given, and at least 1")
    check_choice("whenUnsatisfiable", wire.when_unsatisfiable or "", (_HARD, _SOFT))
    if wire.min_domains is not None and (wire.min_domains < 1 or wire.when_unsatisfiable == _SOFT):
        raise InputError(f"minDomains: must be at least 1, and goes only with {_HARD}")
    affinity, taints = wire.node_affinity_policy or "Honor", wire.node_taints_policy or "Ignore"
    check_choice("nodeAffinityPolicy", affinity, ("Honor", "Ignore"))
    check_choice("nodeTaintsPolicy", taints, ("Honor", "Ignore"))
    wanted = _selector(wire.label_selector, pod, wire.match_label_keys, None)
    pods = _NO_POD if wanted is None else Selection(wanted, frozenset([pod.namespace]))
    honors = affinity == "Honor", taints == "Honor"
    return Spread(pods, wire.topology_key, wire.max_skew, wire.min_domains or 1, *honors)


def _selector(
    wire: WireSelector | None, pod: RuleContext, same: list[str] | None, other: list[str] | None
) -> tuple[Requirement, ...] | None:
    """Return None for no selector, which selects no pod."""
    if wire is None:
        if same or other:
            raise InputError(f"{'match' if same else 'mismatch'}LabelKeys needs a labelSelector")
        return None
    wanted = list(_requirements("labelSelector", wire))
    # The API server merges them when it stores a pod, whose labels may change later.
    merged = {(one.key, one.operator) for one in wanted if pod.stored and len(one.values) == 1}
    for operator, keys in (("In", same), ("NotIn", other)):
        for key in keys or ():
            if key in pod.labels and (key, operator) not in merged:
                wanted.append(Requirement(key, operator, (pod.labels[key],)))
    return tuple(dict.fromkeys(wanted))


def _requirements(field: str, wire: WireSelector) -> tuple[Requirement, ...]:
    if not wire.match_expressions:
        return requirements_of(wire)
    with located(field):
        for one in wire.match_expressions:
            operators = "In", "NotIn", "Exists", "DoesNotExist"
            check_choice(f"{one.key}: operator", one.operator, operators)
        return requirements_of(wire)


def _ports(spec: PeerSpec, pod: RuleContext, unknown: list[str]) -> Iterator[HostPort]:
    sidecars = (one for one in spec.init_containers or () if one.restart_policy == "Always")
    for container in (*sidecars, *(spec.containers or ())):
        for one in container.ports or ():
            if not (one.host_port or pod.host_network):
                continue
            port, protocol = one.host_port or one.container_port, one.protocol or "TCP"
            # The first release's snapshots kept a hostPort, but not its protocol or address.
            if not port or (pod.has_uid and not one.container_port):
                unknown.append(PORTS)
                continue
            if not pod.stored:
                with located(f"container {container.name}: ports"):
                    check_choice("protocol", protocol, ("TCP", "UDP", "SCTP"))
                    if not 0 < port < 65536:
                        raise InputError(f"{port} is outside the limits of 1 to 65535")
            yield HostPort(port, protocol, "" if one.host_ip == "0.0.0.0" else one.host_ip or "")
