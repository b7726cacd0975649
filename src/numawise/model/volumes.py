"""Persistent volumes and their claims, as far as they limit the choice of node."""

from msgspec import Struct

from numawise.model.selector import SelectorTerm

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
ZONE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
"""The labels that tie a volume to zones, each with the label that a node may have in its place."""
ZONE_SEPARATOR = "__"


class Volume(Struct, frozen=True, cache_hash=True):
    name: str
    node_affinity: tuple[SelectorTerm, ...] | None = None
    """The required terms, of which one must match; None if there is no such rule."""
    zones: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Its `ZONE_LABELS`, each with the values that it allows."""


class VolumeClaim(Struct, frozen=True):
    namespace: str
    name: str
    volume: str = ""
    """Empty until the claim is bound."""
    fault: str = ""
    """Why no new pod can use it, in words that follow its name."""
    single_pod: bool = False
    """Whether it is ReadWriteOncePod."""
    owner: str = ""
    """The UID of the pod that it was made for, if any."""
