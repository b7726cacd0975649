"""What the input lacks of a cluster's DRA objects, where that changes an answer."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject, Inventory, with_claims
from numawise.cluster.dra.offers import pools_of
from numawise.model.cluster import Cluster
from numawise.model.dra import (
    CLASS_RESOURCE,
    Allocation,
    Claim,
    ClaimTemplate,
    DeviceClass,
    PodClaim,
    Slice,
    Unlisted,
)
from numawise.model.errors import first_few
from numawise.model.pod import Pod
from numawise.model.resources import is_extended

KUBECTL_KINDS = "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
NO_SLICES = "no ResourceSlice was found, so DRA claims are not evaluated"
_HINT = f"to read them from files, add {KUBECTL_KINDS} to `kubectl get`"


def completed(cluster: Cluster, forbidden: Collection[str], *, is_live: bool) -> Cluster:
    """Look up the pods' claims, and warn of what is missing. `forbidden` has kinds' names."""
    claiming = [pod for pod in cluster.pods if pod.claims and not pod.finished]
    objects = [one for one in cluster.others if isinstance(one, DraObject)]
    if not (claiming or objects or forbidden):
        return cluster
    slices = [one for one in objects if isinstance(one, Slice)]
    warnings = list(_pool_warnings(slices, {node.name for node in cluster.nodes}))
    # Few clusters have taint rules, and RBAC forbids the kind even where it is not served.
    unlisted = set(forbidden) - {"DeviceTaintRule"}
    if forbidden and (claiming or slices or _lacks_a_resource(cluster)):
        effect = "DRA devices and claims may be missed" if unlisted else "taints may be missed"
        warnings.append(f"listing {', '.join(forbidden)} objects was forbidden, so {effect}")
    if not (slices or is_live):
        unlisted.add("ResourceSlice")
    waiting = [pod.full_name for pod in claiming if not pod.node_name]
    if waiting and not forbidden and (unlisted or not objects):
        warnings.append(f"{NO_SLICES} ({first_few(waiting)}); {_HINT}")
    others = *cluster.others, *map(Unlisted, sorted(unlisted) if objects else ())
    cluster = with_claims(replace(cluster, others=others, warnings=(*cluster.warnings, *warnings)))
    if slices and not unlisted:
        cluster = _with_absent_claims(cluster, Inventory(objects), is_live)
        if not is_live and _lacks_a_kind(cluster, {type(one) for one in objects}):
            text = f"pods name DRA objects of a kind that is not given; {_HINT}"
            cluster = replace(cluster, warnings=(*cluster.warnings, text))
    return cluster


def _lacks_a_resource(cluster: Cluster) -> bool:
    """Tell whether a pod asks for an extended resource that no node has, which DRA may serve."""
    shapes = {pod.shape for pod in cluster.pods if not (pod.node_name or pod.finished)}
    names = {name for shape in shapes for name in shape.container_requests}
    asked = [name for name in names if is_extended(name) or name.startswith(CLASS_RESOURCE)]
    return any(not any(node.allocatable.amount(name) for node in cluster.nodes) for name in asked)


def _lacks_a_kind(cluster: Cluster, given: set[type]) -> bool:
    kinds = {
        "DeviceClass": DeviceClass,
        "ResourceClaim": Claim,
        "ResourceClaimTemplate": ClaimTemplate,
    }
    missing = {need.missing for pod in cluster.pods for need in pod.constraints.claims}
    named = {text.partition(" ")[0] for text in missing}
    return any(name in named and kind not in given for name, kind in kinds.items())


def _pool_warnings(slices: list[Slice], nodes: set[str]) -> Iterator[str]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for pool in pools_of(slices):
        first = pool.slices[0]
        name = f"{first.driver}/{first.pool}"
        if all(one.node and one.node not in nodes for one in pool.slices):
            found["ResourceSlices for nodes that are not given are ignored"].append(first.node)
        elif not pool.is_whole:
            text = "pools that do not have all their ResourceSlices offer no devices"
            found[text].append(f"{name} ({len(pool.slices)} of {first.count})")
        elif twice := pool.twice:
            text = "kube-scheduler allocates nothing from pools that list a device twice"
            found[text].append(f"{name} ({twice[0]})")
    for text, listed in found.items():
        yield f"{text}: {first_few(list(dict.fromkeys(listed)))}"


def _with_absent_claims(cluster: Cluster, inventory: Inventory, is_live: bool) -> Cluster:
    """Give devices to bound pods whose allocations are not in the input, if their specs tell."""
    nodes = {node.name for node in cluster.nodes}
    pods, made = list(cluster.pods), dict[tuple[str, str], Claim]()
    assumed, unknown = dict[str, None](), dict[str, None]()
    for at, pod in enumerate(pods):
        if not pod.claims or pod.finished or pod.node_name not in nodes:
            continue
        claims = []
        for own in pod.claims:
            given = inventory.claims.get((pod.namespace, own.claim))
            if not (own.extended or (given and given.allocation)):
                claim = _assumed(inventory, pod, own)
                (assumed if claim else unknown)[pod.full_name] = None
                if claim:
                    inventory.change(given, claim)
                    made[claim.namespace, claim.name] = claim
                    own = replace(own, claim=claim.name)
            claims.append(own)
        pods[at] = pod if tuple(claims) == pod.claims else replace(pod, claims=tuple(claims))
    start = "bound pods' allocated ResourceClaims are not given, so"
    hint = "" if is_live else "; add resourceclaims to `kubectl get`"
    texts = {
        f"{start} they are assumed to hold the first devices that suit them": assumed,
        f"{start} their devices look free": unknown,
    }
    warnings = [f"{text}: {first_few([*names])}{hint}" for text, names in texts.items() if names]
    kept = (
        one
        for one in cluster.others
        if not (isinstance(one, Claim) and (one.namespace, one.name) in made)
    )
    return replace(
        cluster,
        pods=tuple(pods),
        others=(*kept, *made.values()),
        warnings=(*cluster.warnings, *warnings),
    )


def _assumed(inventory: Inventory, pod: Pod, own: PodClaim) -> Claim | None:
    from numawise.placement.allocator import NotModelledError, allocate, asks_of

    source = inventory.claims.get((pod.namespace, own.claim)) or inventory.templates.get(
        (pod.namespace, own.template)
    )
    needs = inventory.resolved(replace(pod, claims=(own,))).constraints.claims
    devices = inventory.devices(pod.node_name, None, ())
    if not (source and devices) or any(need.unknown or need.missing for need in needs):
        return None
    with suppress(NotModelledError):
        if found := allocate(asks_of(needs, devices.offer), devices.taken):
            held = tuple((request, device.id) for request, device in found[0].devices)
            return Claim(
                namespace=pod.namespace,
                name=own.claim or f"{pod.name}/{own.name}",
                spec=source.spec,
                allocation=Allocation(held, pod.node_name),
            )
    return None
