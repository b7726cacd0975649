"""A pod's DRA claims: those in its spec, and the one that serves its extended resources."""

from collections.abc import Iterator

from numawise.formats.files.wire import Wire
from numawise.formats.objects.pod_shapes import ShapeSpec, WireClaim
from numawise.model.dra import EXTENDED, PodClaim


class _Mapping(Wire):
    container_name: str = ""
    request_name: str = ""


class _ExtendedClaim(WireClaim):
    request_mappings: list[_Mapping] | None = None


class ClaimStatuses(Wire):
    resource_claim_statuses: list[WireClaim] | None = None
    extended_resource_claim_status: _ExtendedClaim | None = None


def claims_of(spec: ShapeSpec, status: ClaimStatuses) -> tuple[PodClaim, ...]:
    if not (spec.resource_claims or status.extended_resource_claim_status):
        return ()
    made = {one.name: one.resource_claim_name for one in status.resource_claim_statuses or ()}
    claims = [
        PodClaim(
            one.name,
            one.resource_claim_name or made.get(one.name) or "",
            one.resource_claim_template_name or "",
            tuple(dict.fromkeys(container for container, _ in _uses(spec, one.name))),
            parts=tuple(use for use in _uses(spec, one.name) if use[1]),
        )
        for one in spec.resource_claims or ()
        if made.get(one.name, True)  # a status with no name says that no claim is needed
    ]
    if extended := status.extended_resource_claim_status:
        parts = tuple((m.container_name, m.request_name) for m in extended.request_mappings or ())
        users = tuple(dict.fromkeys(container for container, _ in parts))
        name = extended.resource_claim_name or ""
        claims.append(PodClaim(EXTENDED, name, containers=users, extended=True, parts=parts))
    return tuple(claims)


def _uses(spec: ShapeSpec, name: str) -> Iterator[tuple[str, str]]:
    """Yield each container that uses the claim, with the request if it names one."""
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        used = (container.resources or {}).get("claims")
        for one in used if isinstance(used, list) else ():
            if isinstance(one, dict) and one.get("name") == name:
                yield container.name, str(one.get("request") or "")
