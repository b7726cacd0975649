"""A pod's DRA claims: those in its spec, and the one that serves its extended resources."""

from collections.abc import Iterator

from numawise.formats.files.wire import Wire
from numawise.formats.objects.pod_shapes import ShapeSpec, WireClaim
from numawise.model.dra import EXTENDED, PodClaim


class ClaimStatuses(Wire):
    resource_claim_statuses: list[WireClaim] | None = None
    extended_resource_claim_status: WireClaim | None = None


def claims_of(spec: ShapeSpec, status: ClaimStatuses) -> tuple[PodClaim, ...]:
    if not (spec.resource_claims or status.extended_resource_claim_status):
        return ()
    made = {one.name: one.resource_claim_name for one in status.resource_claim_statuses or ()}
    claims = [
        PodClaim(
            one.name,
            one.resource_claim_name or made.get(one.name) or "",
            one.resource_claim_template_name or "",
            tuple(_users(spec, one.name)),
        )
        for one in spec.resource_claims or ()
        if made.get(one.name, True)  # a status with no name says that no claim is needed
    ]
    if extended := status.extended_resource_claim_status:
        claims.append(PodClaim(EXTENDED, extended.resource_claim_name or "", extended=True))
    return tuple(claims)


def _users(spec: ShapeSpec, name: str) -> Iterator[str]:
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        used = (container.resources or {}).get("claims")
        if isinstance(used, list) and any(
            isinstance(u, dict) and u.get("name") == name for u in used
        ):
            yield container.name
