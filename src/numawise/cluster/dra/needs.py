"""What a pod's claims ask for, with their templates and classes looked up."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from msgspec.structs import replace

from numawise.model.dra import (
    EXTENDED,
    Claim,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    Need,
    PodClaim,
)
from numawise.model.pod import Pod

Name = tuple[str, str]
"""A namespace and a name."""
UNRESOLVED = "resourceClaims"
"""What `Constraints.unevaluated` has until all of a pod's claims are known."""


def with_needs(
    pod: Pod,
    claims: Mapping[Name, Claim],
    templates: Mapping[Name, ClaimTemplate],
    classes: Mapping[str, DeviceClass],
    *,
    shared: Collection[Name] = (),
    choosing: bool = True,
) -> Pod:
    """Look the pod's claims up. Several waiting pods name each of the `shared` claims."""
    needs = []
    for own in pod.claims:
        claim = claims.get((pod.namespace, own.claim))
        if own.extended:  # kube-scheduler makes it anew for each try
            if claim and claim.allocation and not claim.deleting:
                needs.append(Need(name=EXTENDED, allocation=claim.allocation, ours=False))
            continue
        source = claim or templates.get((pod.namespace, own.template))
        if source is None:
            what = "ResourceClaim" if own.claim else "ResourceClaimTemplate"
            need = Need(name=own.name, missing=f"{what} {own.claim or own.template}")
        elif claim and claim.deleting:
            need = Need(
                name=own.name, missing=f"ResourceClaim {own.claim}, which is being deleted,"
            )
        elif claim and claim.allocation:
            need = Need(name=own.name, containers=own.containers, allocation=claim.allocation)
        else:
            used = tuple(classes.get(one.device_class) for one in source.spec.requests)
            need = _need(replace(own, claim="", template=""), source.spec, used, choosing)
            if (pod.namespace, own.claim) in shared and not need.missing:
                why = need.unknown or "several pods share it"
                need = replace(need, unknown=why, shared=f"{pod.namespace}/{own.claim}")
        needs.append(need)
    if not (needs or pod.constraints.claims):
        return pod
    rest = tuple(name for name in pod.constraints.unevaluated if name != UNRESOLVED)
    is_open = any(need.unknown or not need.ours for need in needs)
    unevaluated = (*rest, UNRESOLVED) if is_open else rest
    constraints = replace(pod.constraints, claims=tuple(needs), unevaluated=unevaluated)
    return replace(pod, constraints=constraints)


@lru_cache(maxsize=4096)
def _need(
    own: PodClaim, spec: ClaimSpec, classes: tuple[DeviceClass | None, ...], choosing: bool
) -> Need:
    if spec.unmodelled:
        return Need(name=own.name, unknown=spec.unmodelled)
    requests = []
    for request, found in zip(spec.requests, classes, strict=True):
        if found is None:
            return Need(name=own.name, missing=f"DeviceClass {request.device_class}")
        requests.append(replace(request, selectors=(*found.selectors, *request.selectors)))
    return Need(
        name=own.name,
        containers=own.containers,
        requests=tuple(requests),
        matches=spec.matches,
        ours=choosing,
    )
