"""The rules that depend on other pods: pod affinity, topology spread and host ports."""

from msgspec import Struct

from numawise.model.selector import Requirement

AFFINITY, ANTI_AFFINITY = "podAffinity", "podAntiAffinity"
SPREAD, PORTS = "topologySpreadConstraints", "hostPort"
PEER_RULES = frozenset((AFFINITY, ANTI_AFFINITY, SPREAD, PORTS))
"""What `Constraints.unevaluated` has until the pod's peers have been looked up."""
SOFT_SPREAD = f"preferred {SPREAD}"
NAME_LABEL = "kubernetes.io/metadata.name"
"""The API server gives every namespace this label."""


class Namespace(Struct, frozen=True):
    name: str
    labels: tuple[tuple[str, str], ...] = ()


class Selection(Struct, frozen=True, cache_hash=True):
    """The pods that a rule is about."""

    labels: tuple[Requirement, ...]
    namespaces: frozenset[str] | None
    """None stands for all."""


class Term(Struct, frozen=True):
    """A required term of pod affinity or anti-affinity."""

    pods: Selection
    key: str
    namespace_labels: tuple[Requirement, ...] = ()
    """A selector for more namespaces, until it has been looked up."""


class Spread(Struct, frozen=True):
    """A topology spread constraint with `DoNotSchedule`."""

    pods: Selection
    key: str
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = ""
    """Empty for every address."""


class PeerRules(Struct, frozen=True, cache_hash=True):
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    spread: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    unevaluated: tuple[str, ...] = ()
    """The rules that are only preferred, or that the pod does not spell out in full."""


class Peers(Struct, frozen=True, cache_hash=True):
    """A pod's own rules, and all that the rules of a cluster's pods can tell of it."""

    rules: PeerRules
    """Each affinity term selects the pods that match all of them, as only those count."""
    selected_by: frozenset[Selection] = frozenset()
    repels: tuple[Term, ...] | None = None
    """Its anti-affinity once it is bound, in the rare case that this selects fewer pods."""
