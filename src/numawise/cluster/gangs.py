"""Gangs, from their members and the objects that declare them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import Struct

from numawise.model.cluster import JOB_UID, Cluster
from numawise.model.errors import first_few
from numawise.model.gang import Group, Marker
from numawise.model.pod import GATES, Pod

Key = tuple[Marker, str, str]
"""The marker, namespace and name of a gang or of a `Group`."""


class Quorum(Struct, frozen=True):
    """How many pods are needed in all, and how many of those in each role."""

    count: int = 0
    roles: tuple[tuple[str, int], ...] = ()

    def __bool__(self) -> bool:
        return self.count > 0

    def less(self, roles: Mapping[str, int]) -> "Quorum":
        """Return what is still needed beside this many pods of each role."""
        short = tuple((r, n - roles.get(r, 0)) for r, n in self.roles if n > roles.get(r, 0))
        return Quorum(max(self.count - sum(roles.values()), sum(n for _, n in short)), short)

    def split(self, pods: Iterable[Pod]) -> tuple[list[Pod], list[Pod]]:
        """Return the first of the pods that count towards it, and the spares."""
        counting: list[Pod] = []
        spares: list[Pod] = []
        needed = self
        for pod in pods:
            rest = needed.less(roles_of([pod]))
            (counting if rest.count < needed.count else spares).append(pod)
            needed = rest
        return counting, spares


class Gang(Struct, frozen=True, kw_only=True):
    key: Key
    minimum: Quorum
    bound: tuple[Pod, ...] = ()
    succeeded: tuple[Pod, ...] = ()
    """Those of this run, which count towards the minimum."""
    waiting: tuple[Pod, ...] = ()
    """The members that can be placed now."""
    needed: Quorum = Quorum()
    """What must be placed at once. If nothing, any further members are placed as other pods are."""
    fault: str = ""
    """Why no member may be placed, whatever room there is."""

    @property
    def name(self) -> str:
        return f"{self.key[1]}/{self.key[2]}"

    @property
    def is_open(self) -> bool:
        """Whether its members may be placed one by one."""
        return not (self.needed or self.fault)

    @property
    def priority(self) -> int:
        return min((pod.priority for pod in self.waiting or self.bound), default=0)

    @property
    def is_partly_bound(self) -> bool:
        """Whether its scheduler has bound members that cannot work until more are placed."""
        return bool(self.needed and self.waiting) and any(
            pod.scheduler_name == self.waiting[0].scheduler_name for pod in self.bound
        )

    def lost_with(self, victims: Collection[Pod]) -> tuple[Pod, ...]:
        """Return the members that are lost if these go: all, unless the rest are still enough."""
        return self.bound if self.needed_without(victims) else tuple(victims)

    def needed_without(self, gone: Collection[Pod]) -> Quorum:
        keys = {pod.key for pod in gone}
        staying = (pod for pod in self.bound if pod.key not in keys)
        return self.minimum.less(roles_of([*staying, *self.succeeded]))


def roles_of(pods: Iterable[Pod]) -> Counter[str]:
    return Counter(pod.gang.role if pod.gang else "" for pod in pods)


def gang_key(pod: Pod) -> Key | None:
    return (pod.gang.marker, pod.namespace, pod.gang.name) if pod.gang else None


def group_key(pod: Pod) -> Key | None:
    own = pod.gang
    return (own.marker, pod.namespace, own.group or own.name) if own else None


def groups_by_key(values: Iterable[object]) -> dict[Key, Group]:
    return {(v.marker, v.namespace, v.name): v for v in values if isinstance(v, Group)}


def cluster_gangs(cluster: Cluster) -> dict[Key, Gang]:
    return gangs_of(cluster.pods, groups_by_key(cluster.others))


def gangs_of(pods: Iterable[Pod], groups: Mapping[Key, Group]) -> dict[Key, Gang]:
    members: defaultdict[Key, list[Pod]] = defaultdict(list)
    for pod in pods:
        if key := gang_key(pod):
            members[key].append(pod)
    return {key: gang for key, own in members.items() if (gang := gang_of(own, groups))}


def gang_of(
    members: Collection[Pod], groups: Mapping[Key, Group], scheduler: str | None = None
) -> Gang | None:
    """Return the gang of these pods, which share a key, or None if they turn out to be none.

    With `scheduler`, a member that waits for another one counts as missing.
    """
    live = [pod for pod in members if not pod.is_over]
    if not live or (key := gang_key(live[0])) is None:
        return None
    minimum, fault = _minimum(key, live, groups.get(group_key(live[0]) or key))
    if not (minimum or fault):
        return None
    bound = tuple(pod for pod in live if pod.node_name)
    waiting = tuple(
        pod
        for pod in live
        if not (pod.node_name or GATES in pod.constraints.unevaluated)
        and scheduler in (None, pod.scheduler_name)
    )
    succeeded = tuple(_succeeded(members, live, bound))
    needed = minimum.less(roles_of([*bound, *succeeded]))
    if not fault and (missing := needed.less(roles_of(waiting))):
        of_role = "".join(f", {n} of them as {role}" for role, n in missing.roles)
        held = len(live) - len(bound) - len(waiting)
        fault = f"it needs {minimum.count:,} pods, and lacks {missing.count:,}{of_role}"
        fault += f"; {held:,} more are gated or wait for another scheduler" * bool(held)
    return Gang(
        key=key,
        minimum=minimum,
        bound=bound,
        succeeded=succeeded,
        waiting=waiting,
        needed=needed,
        fault=fault,
    )


def _succeeded(members: Collection[Pod], live: list[Pod], bound: tuple[Pod, ...]) -> list[Pod]:
    """Return the members that have succeeded in this run, not in an earlier one of that name.

    Such a one shares its Job with a live member, or ended after a bound one was created.
    """
    done = [pod for pod in members if pod.succeeded]
    if done and done[0].gang and not done[0].gang.marker.is_explicit:
        return done  # an operator's pods go with their job
    jobs = {_job_of(pod) for pod in live if done} - {None}
    since = min((pod.created for pod in bound), default=None)
    return [
        pod for pod in done if _job_of(pod) in jobs or (since is not None and pod.ended >= since)
    ]


def _job_of(pod: Pod) -> str | None:
    return dict(pod.labels).get(JOB_UID)


def _minimum(key: Key, live: list[Pod], group: Group | None) -> tuple[Quorum, str]:
    """Return the gang's minimum, or else why it has none."""
    said = [(pod, pod.gang) for pod in live if pod.gang]
    if bad := next((f"pod {pod.name}: {own.invalid}" for pod, own in said if own.invalid), ""):
        return Quorum(), bad
    if group is not None and group.invalid:
        return Quorum(), f"its {key[0]} cannot be used: {group.invalid}"
    if group is not None:
        return Quorum(group.minimum, group.roles).less({}), ""
    sizes = sorted({own.size for _, own in said} - {0})
    if len(sizes) > 1:
        return Quorum(), f"its pods give different sizes: {first_few(list(map(str, sizes)))}"
    if sizes or not key[0].is_explicit:
        return Quorum(sum(sizes)), ""
    return Quorum(), f"its {key[0]} {said[0][1].group or key[2]} is not found"


def lost_with(victims: Iterable[Pod], gang: Callable[[Pod], Gang | None]) -> tuple[Pod, ...]:
    """Return the victims, and the rest of each gang that they leave below its minimum."""
    lost = {pod.key: pod for pod in victims}
    hit: dict[Key, tuple[Gang, list[Pod]]] = {}
    for pod in lost.values():
        if pod.gang and (own := gang(pod)):
            hit.setdefault(own.key, (own, []))[1].append(pod)
    for own, members in hit.values():
        lost |= {pod.key: pod for pod in own.lost_with(members) if pod.key not in lost}
    return tuple(lost.values())
