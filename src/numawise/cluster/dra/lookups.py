"""The claims of pods that are not simply waiting in the cluster: given apart, or to be replaced."""

from collections.abc import Sequence

from msgspec.structs import replace

from numawise.cluster.dra.inventory import Inventory, with_claims
from numawise.model.cluster import Cluster
from numawise.model.dra import Claim, ClaimTemplate, DeviceClass, Slice
from numawise.model.pod import Pod


def anew(pod: Pod) -> Pod:
    """Return the pod without the claims that were made for it, which no other pod would get."""
    if not pod.claims:
        return pod
    own = (replace(c, claim="") if c.template else c for c in pod.claims if not c.extended)
    return replace(pod, claims=tuple(own), constraints=replace(pod.constraints, claims=()))


def looked_up(cluster: Cluster, pods: Sequence[Pod]) -> tuple[tuple[Pod, ...], tuple[str, ...]]:
    """Look claims up as if the pods waited in place of their namesakes. Also return warnings."""
    if not any(pod.claims for pod in pods):
        return tuple(pods), ()
    names = {pod.full_name for pod in pods}
    others = (pod for pod in cluster.pods if pod.claims and pod.full_name not in names)
    asked = (
        replace(anew(pod), node_name="", finished=False) if pod.node_name or pod.finished else pod
        for pod in pods
    )
    found = with_claims(replace(cluster, pods=(*asked, *others), warnings=()))
    pairs = zip(pods, found.pods, strict=False)
    own = (replace(new, node_name=old.node_name, finished=old.finished) for old, new in pairs)
    return tuple(own), found.warnings


def with_bound_needs(cluster: Cluster) -> Cluster:
    """Give each bound pod the needs of its replacement, for the mix and for moves."""
    if not (inventory := Inventory(cluster.others)):
        return cluster
    pods = (
        replace(pod, constraints=inventory.resolved(anew(pod)).constraints)
        if pod.claims and pod.node_name
        else pod
        for pod in cluster.pods
    )
    return replace(cluster, pods=tuple(pods))


def with_objects(cluster: Cluster, given: Sequence[object]) -> Cluster:
    """Add the DRA objects of a manifest. They replace the cluster's, but for an allocated claim."""
    allocated = {_identity(one) for one in cluster.all(Claim) if one.allocation}
    new = {key: one for one in given if (key := _identity(one)) and key not in allocated}
    # A template alone tells nothing of a cluster that was given without its DRA objects.
    if not (new and (any(map(_identity, cluster.others)) or any(k[0] is Slice for k in new))):
        return cluster
    rest = (one for one in cluster.others if _identity(one) not in new)
    return replace(cluster, others=(*rest, *new.values()))


def _identity(one: object) -> tuple[object, ...]:
    if isinstance(one, Claim | ClaimTemplate):
        return type(one), one.namespace, one.name
    return (type(one), one.name) if isinstance(one, DeviceClass | Slice) else ()
