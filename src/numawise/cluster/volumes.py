"""Which volumes tie each pod to some nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from numawise.model.pod import Pod
from numawise.model.volumes import Volume, VolumeClaim

CLAIMED, TEMPLATED = "persistentVolumeClaim", "volumeClaimTemplates"
"""What `Constraints.unevaluated` has until all of a pod's claims are known to be bound."""


def with_volumes(pods: Sequence[Pod], objects: Iterable[object]) -> Sequence[Pod]:
    """Look up the pods' claims among a cluster's objects. A bound pod stands for its successor."""
    users = [pod for pod in pods if _has_volumes(pod)]
    if not users:
        return pods
    storage = _Storage(objects, users)
    return [storage.given(pod) if _has_volumes(pod) else pod for pod in pods]


def volume_caveats(pod: Pod) -> Iterator[str]:
    """Yield what an answer about this pod leaves out, besides its `unevaluated`."""
    if CLAIMED in pod.constraints.unevaluated or TEMPLATED in pod.constraints.unevaluated:
        if any(pod.volume_claims):
            yield "a volume claim counts once it is bound, and `pvc,pv` are among the objects"
    elif pod.ephemeral_volumes:
        yield "volume attach limits, and where new ephemeral volumes can be made, are not evaluated"
    elif pod.volume_claims:
        yield "volume attach limits are not evaluated"


def _has_volumes(pod: Pod) -> bool:
    return bool(pod.volume_claims or pod.ephemeral_volumes) and not pod.finished


class _Storage:
    def __init__(self, objects: Iterable[object], users: Iterable[Pod]) -> None:
        self._volumes: dict[str, Volume] = {}
        self._claims: dict[tuple[str, str], VolumeClaim] = {}
        self._owned: defaultdict[str, dict[str, VolumeClaim]] = defaultdict(dict)
        self._users: defaultdict[tuple[str, str], dict[str, Pod]] = defaultdict(dict)
        for one in objects:
            if isinstance(one, Volume):
                self._volumes[one.name] = one
            elif isinstance(one, VolumeClaim):
                self._claims[one.namespace, one.name] = one
                if one.owner:
                    self._owned[one.owner][one.name] = one
        for pod in users:
            for name in pod.volume_claims:
                self._users[pod.namespace, name][pod.full_name] = pod

    def given(self, pod: Pod) -> Pod:
        named = [self._claims.get((pod.namespace, name)) for name in pod.volume_claims]
        ties, faults, is_open = [], [], False
        for claim in (*named, *self._ephemeral(pod)):
            volume = self._volumes.get(claim.volume) if claim else None
            if volume and claim and claim.name not in pod.volume_claims:
                volume = replace(volume, zones=())  # kube-scheduler reads none for these
            if volume and (volume.node_affinity is not None or volume.zones):
                ties.append(volume)
            # By the time that a bound pod is replaced, the cause may be gone.
            if claim and not pod.node_name and (fault := self._fault(claim, pod)):
                faults.append(f"its claim {claim.name} {fault}")
            elif not (claim and volume) or claim.fault or self._is_contested(claim):
                is_open = True
        names = pod.constraints.unevaluated
        if not is_open:
            names = tuple(name for name in names if name not in (CLAIMED, TEMPLATED))
        elif CLAIMED not in names and TEMPLATED not in names:
            names = *names, CLAIMED
        found = replace(
            pod.constraints,
            volumes=tuple(dict.fromkeys(ties)),
            unusable_claim=faults[0] if faults else "",
            unevaluated=names,
        )
        return pod if found == pod.constraints else replace(pod, constraints=found)

    def _ephemeral(self, pod: Pod) -> Iterator[VolumeClaim | None]:
        """A bound pod's go with it, and its successor gets new ones."""
        if pod.ephemeral_volumes and not pod.node_name:
            owned = self._owned.get(pod.uid, {}).values()
            made = [one for one in owned if one.name not in pod.volume_claims]
            yield from made if len(made) == pod.ephemeral_volumes else [None]

    def _fault(self, claim: VolumeClaim, pod: Pod) -> str:
        if claim.fault or not claim.single_pod:
            return claim.fault
        users = self._users.get((claim.namespace, claim.name), {})
        holders = (name for name, one in users.items() if one.node_name and name != pod.full_name)
        return next((f"is ReadWriteOncePod, and {name} uses it" for name in holders), "")

    def _is_contested(self, claim: VolumeClaim) -> bool:
        return claim.single_pod and len(self._users.get((claim.namespace, claim.name), ())) > 1
