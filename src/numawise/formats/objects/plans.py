"""The stored form of a DefragPlan. The reader, the writer and the CRD all come from these types."""

from typing import Any

import msgspec
from msgspec import Struct, field

from numawise.formats.crd import GROUP, definition
from numawise.formats.files.wire import Wire, check_choice, decode_json, parse_resources
from numawise.formats.objects.kinds import Kind
from numawise.model.errors import InputError
from numawise.model.plan import LONGEST_SECONDS, Cutoff, DefragPlan, PlanStep, Replacement
from numawise.model.resources import format_quantity

PLANS = Kind(GROUP, "v1alpha1", "defragplans", "DefragPlan")
REVISION = 1
"""Raised only for an addition that a reader would be wrong to ignore."""
ACKNOWLEDGED, REFUSED = "Acknowledged", "Refused"
_EVICT, _BIND = "evict", "bind"


class _Stored(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    pass


class StoredCutoff(_Stored):
    """The controller's newest pods just before the eviction. A replacement is newer."""

    created: str
    uids: tuple[str, ...] = ()


class StoredReplacement(_Stored):
    """How the evicted pod's replacement is known, in the same namespace."""

    controller_uid: str = field(name="controllerUID")
    requests: dict[str, str]
    keeps_name: bool = False
    after: StoredCutoff | None = None


class StoredStep(_Stored):
    """An evict or a bind. The bind of a replacement names the evicted pod."""

    action: str
    node: str
    namespace: str
    name: str
    uid: str
    replacement: StoredReplacement | None = None


class StoredSpec(_Stored):
    """The steps in order. The plan expires if this does not change for `expirySeconds`."""

    revision: int
    priority: int
    expiry_seconds: int
    renewals: int
    steps_done: int
    steps: list[StoredStep]


class StoredStatus(_Stored):
    """The scheduler's answer: the phase Acknowledged, or Refused with a message."""

    phase: str = ""
    message: str = ""
    observed_generation: int = 0


class _Metadata(Wire):
    name: str
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    deletion_timestamp: str | None = None


class PlanObject(Wire):
    """A DefragPlan. Its spec is read apart, so that one that is malformed can still expire."""

    metadata: _Metadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: StoredStatus = field(default_factory=StoredStatus)

    def plan(self) -> DefragPlan:
        spec = decode_json(self.spec, StoredSpec)
        if spec.revision > REVISION:
            raise InputError(f"revision: {spec.revision} is newer than {REVISION}")
        seconds = min(spec.expiry_seconds, LONGEST_SECONDS)
        return DefragPlan(tuple(map(_step, spec.steps)), spec.priority, seconds, spec.steps_done)


def decode_plan(raw: bytes) -> PlanObject:
    return decode_json(raw, PlanObject)


def _step(step: StoredStep) -> PlanStep:
    check_choice("steps: action", step.action, (_EVICT, _BIND))
    if (step.action == _EVICT) != (step.replacement is not None):
        raise InputError("steps: replacement: each evict needs one, and a bind has none")
    replacement = None
    if own := step.replacement:
        requests = parse_resources("steps: replacement.requests", own.requests)
        after = Cutoff(own.after.created, own.after.uids) if own.after else None
        replacement = Replacement(own.controller_uid, requests, own.keeps_name, after)
    return PlanStep(step.node, step.namespace, step.name, step.uid, replacement)


def stored_spec(plan: DefragPlan, renewals: int) -> StoredSpec:
    steps = [_stored_step(step) for step in plan.steps]
    return StoredSpec(REVISION, plan.priority, plan.seconds, renewals, plan.done, steps)


def _stored_step(step: PlanStep) -> StoredStep:
    names = step.node, step.namespace, step.name, step.uid
    if (own := step.replacement) is None:
        return StoredStep(_BIND, *names)
    requests = {name: format_quantity(name, n) for name, n in own.requests.items()}
    after = StoredCutoff(own.after.created, own.after.uids) if own.after else None
    return StoredStep(
        _EVICT, *names, StoredReplacement(own.controller_uid, requests, own.keeps_name, after)
    )


def plan_definition() -> dict[str, Any]:
    """With a status subresource, so that whoever makes a plan cannot acknowledge it."""
    columns = (
        ("Phase", "string", ".status.phase", 0),
        ("Steps-Done", "integer", ".spec.stepsDone", 0),
        ("Message", "string", ".status.message", 1),
        ("Age", "date", ".metadata.creationTimestamp", 0),
    )
    about = "The room that numawise's scheduler keeps while `defrag --apply` moves pods."
    names = PLANS.kind, PLANS.plural, PLANS.version
    return definition(*names, about, StoredSpec, StoredStatus, columns, status_apart=True)
