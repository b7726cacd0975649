"""A pod's DRA claims: those in its spec, and the one that serves its extended resources."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from numawise.formats.files.wire import (
    Scalar,
    Wire,
    check_spelling,
    convert,
    keys_of,
    part_of,
    text_of,
)
from numawise.formats.objects.dra.reading import check_unique
from numawise.formats.objects.pod_shapes import ShapeSpec, WireClaim, WireContainer
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.model.dra import EXTENDED, PodClaim
from numawise.model.errors import InputError, located, quoted
from numawise.model.pod import DEFAULT_SCHEDULER

MAX_CLAIMS = 1_000


class _Mapping(Wire):
    container_name: str = ""
    request_name: str = ""


class _ExtendedClaim(WireClaim):
    request_mappings: list[_Mapping] | None = None


class ClaimStatuses(Wire):
    resource_claim_statuses: list[WireClaim] | None = None
    extended_resource_claim_status: _ExtendedClaim | None = None


class _Use(Wire, forbid_unknown_fields=True):
    name: Scalar
    request: Scalar = None


def claims_of(spec: ShapeSpec, status: ClaimStatuses) -> tuple[PodClaim, ...]:
    """Return none if one cannot be looked up, which leaves them all unevaluated."""
    listed, extended = spec.resource_claims or (), status.extended_resource_claim_status
    if not (listed or extended) or len(listed) > MAX_CLAIMS or not all(map(_sources, listed)):
        return ()
    made = {one.name: one.resource_claim_name for one in status.resource_claim_statuses or ()}
    users: dict[str, list[tuple[str, str]]] = {}
    for container, uses in _uses(spec):
        for use in uses if isinstance(uses, list) else ():
            if isinstance(use, dict) and isinstance(name := use.get("name"), str):
                request = use.get("request")
                part = container.name, request if isinstance(request, str) else ""
                users.setdefault(name, []).append(part)
    claims = [
        PodClaim(
            one.name,
            one.resource_claim_name or made.get(one.name) or "",
            one.resource_claim_template_name or "",
            tuple(dict.fromkeys(container for container, _ in users.get(one.name, ()))),
            parts=tuple(use for use in users.get(one.name, ()) if use[1]),
        )
        for one in listed
        if made.get(one.name, True)  # a status with no name says that no claim is needed
    ]
    if extended:
        parts = tuple((m.container_name, m.request_name) for m in extended.request_mappings or ())
        containers = tuple(dict.fromkeys(container for container, _ in parts))
        name = extended.resource_claim_name or ""
        claims.append(PodClaim(EXTENDED, name, containers=containers, extended=True, parts=parts))
    return _shared(tuple(claims))


def declines_slots(annotation: Scalar, scheduler: str | None) -> bool:
    """A pod of the default scheduler may yet be opted in."""
    is_others = (scheduler or DEFAULT_SCHEDULER) not in (DEFAULT_SCHEDULER, SCHEDULER_NAME)
    return is_others or text_of(annotation).lower() == "false"


@lru_cache(maxsize=1024)
def _shared(claims: tuple[PodClaim, ...]) -> tuple[PodClaim, ...]:
    return claims


def _sources(claim: WireClaim) -> int:
    return bool(claim.resource_claim_name) + bool(claim.resource_claim_template_name)


def _uses(spec: ShapeSpec) -> Iterator[tuple[WireContainer, object]]:
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        if container.resources and (uses := container.resources.get("claims")):
            yield container, uses


def check_claims(spec: ShapeSpec, document: Mapping[str, Any]) -> None:
    """Raise InputError for what the API server would refuse in this spec of a manifest."""
    listed = spec.resource_claims or ()
    if len(listed) > MAX_CLAIMS:
        raise InputError(f"spec.resourceClaims: past the limit of {MAX_CLAIMS:,} claims in a pod")
    written = part_of(document, "resourceClaims", ())
    if written and not any(written):
        return  # the first release's snapshots kept only that there are claims
    for at, (claim, entry) in enumerate(zip(listed, written, strict=True)):
        check_spelling(entry, keys_of(WireClaim), field := f"spec.resourceClaims[{at}]")
        if _sources(claim) != 1 and "source" not in entry:  # as it was up to Kubernetes 1.30
            raise InputError(
                f"{field}: give exactly one of resourceClaimName and resourceClaimTemplateName"
            )
    names = [claim.name for claim in listed]
    if names:
        check_unique("spec.resourceClaims", names)
    for container, uses in _uses(spec):
        with located(f"container {container.name}: resources.claims"):
            if unknown := {text_of(use.name) for use in convert(uses, list[_Use])} - {*names}:
                raise InputError(f"spec.resourceClaims has no {quoted(min(unknown))}")
