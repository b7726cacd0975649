"""A pod's required pod affinity, hard topology spread and host ports."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from numawise.formats.files.wire import Wire
from numawise.formats.objects.pod_constraints import (
    WireAffinity,
    WirePodTerm,
    WireSelector,
    requirements_of,
)
from numawise.formats.objects.pod_shapes import ShapeSpec
from numawise.model.peers import HostPort, PeerRules, Selection, Spread, Term
from numawise.model.selector import Requirement

_NO_POD = Selection((), frozenset())


class WireSpread(Wire):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: WireSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class PeerSpec(ShapeSpec):
    affinity: WireAffinity | None = None
    topology_spread_constraints: list[WireSpread] | None = None


def peer_rules_of(
    spec: PeerSpec, namespace: str, labels: Mapping[str, str], host_network: bool
) -> PeerRules | None:
    affinity = spec.affinity or WireAffinity()
    near, apart = (
        tuple(_term(one, namespace, labels) for one in (rules and rules.required) or ())
        for rules in (affinity.pod_affinity, affinity.pod_anti_affinity)
    )
    listed = spec.topology_spread_constraints or ()
    if not all(term.key for term in (*near, *apart)) or not all(s.topology_key for s in listed):
        return None  # the first release's snapshots kept only that there are rules
    hard = (one for one in listed if one.when_unsatisfiable == "DoNotSchedule")
    spread = tuple(_spread(one, namespace, labels) for one in hard)
    ports = tuple(_ports(spec, host_network))
    return (
        _shared(PeerRules(near, apart, spread, ports)) if near or apart or spread or ports else None
    )


@lru_cache(maxsize=8192)
def _shared(rules: PeerRules) -> PeerRules:
    return rules


def _term(wire: WirePodTerm, namespace: str, labels: Mapping[str, str]) -> Term:
    if wire.label_selector is None:
        return Term(_NO_POD, wire.topology_key)
    wanted = (
        *requirements_of(wire.label_selector),
        *_own(wire.match_label_keys, "In", labels),
        *_own(wire.mismatch_label_keys, "NotIn", labels),
    )
    more = None if wire.namespace_selector is None else requirements_of(wire.namespace_selector)
    names = frozenset(wire.namespaces or ([namespace] if more is None else []))
    pods = Selection(tuple(dict.fromkeys(wanted)), None if more == () else names)
    return Term(pods, wire.topology_key, more or ())


def _spread(wire: WireSpread, namespace: str, labels: Mapping[str, str]) -> Spread:
    pods = _NO_POD
    if wire.label_selector is not None:
        wanted = (*requirements_of(wire.label_selector), *_own(wire.match_label_keys, "In", labels))
        pods = Selection(tuple(dict.fromkeys(wanted)), frozenset([namespace]))
    honors = wire.node_affinity_policy != "Ignore", wire.node_taints_policy == "Honor"
    return Spread(pods, wire.topology_key, wire.max_skew, wire.min_domains or 1, *honors)


def _own(keys: list[str] | None, operator: str, labels: Mapping[str, str]) -> Iterator[Requirement]:
    return (Requirement(key, operator, (labels[key],)) for key in keys or () if key in labels)


def _ports(spec: PeerSpec, host_network: bool) -> Iterator[HostPort]:
    sidecars = (one for one in spec.init_containers or () if one.restart_policy == "Always")
    for container in (*sidecars, *(spec.containers or ())):
        for one in container.ports or ():
            if port := one.host_port or (host_network and one.container_port):
                address = "" if one.host_ip == "0.0.0.0" else one.host_ip or ""
                yield HostPort(port, one.protocol or "TCP", address)
