"""The pods that a question is about: one pod, or all those of its workload or gang."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.lookups import anew, looked_up, with_bound_needs
from numawise.cluster.gangs import Gang, Key, Quorum, gang_key, gangs_of, roles_of
from numawise.cluster.newcomers import among, with_own_volumes
from numawise.cluster.view import NodeView, without
from numawise.model.cluster import Cluster
from numawise.model.gang import Group
from numawise.model.pod import Pod
from numawise.planning.holds import released
from numawise.planning.ranking import waiting


class Subject(Struct, frozen=True):
    pod: Pod
    """The one that stands for them."""
    pods: tuple[Pod, ...]
    """All that are to be placed."""
    bound: int = 0
    """How many others of them run already."""
    gangs: tuple[Gang, ...] = ()

    @property
    def needed(self) -> Quorum:
        """What must fit for the answer to be yes: a gang's minimum, or else every pod."""
        keys = {gang_key(pod) for pod in self.pods}
        gang = self.gangs[0] if len(self.gangs) == 1 else None
        if gang and gang.needed and keys == {gang.key} and len(self.pods) >= len(gang.waiting) > 0:
            return gang.needed
        return Quorum(len(self.pods))

    @property
    def fault(self) -> str:
        """Why the pods would wait whatever room there is."""
        faulty = (gang for gang in self.gangs if gang.fault and gang.waiting)
        return next((f"gang {gang.name} is incomplete: {gang.fault}" for gang in faulty), "")


def subject_of(
    pod: Pod, family: Sequence[Pod], others: Sequence[Pod], groups: Mapping[Key, Group]
) -> Subject:
    """`family` has the workload's pods. Members of their gangs are also looked for in `others`."""
    keys = {gang_key(one) for one in family} - {None}
    members = {one.key: one for one in (*family, *(p for p in others if gang_key(p) in keys))}
    gangs = _gangs(members, groups)
    own = {one.key for one in family}
    pods = [one for one in members.values() if one.key in own or gang_key(one) in gangs]
    if not any(one.key == pod.key for one in waiting(pods)):
        return Subject(pod, (pod,), 0, tuple(gangs.values()))
    running = sum(bool(one.node_name) and not one.is_over for one in pods)
    return Subject(pod, tuple(waiting(pods)), running, tuple(gangs.values()))


def _gangs(members: Mapping[str, Pod], groups: Mapping[Key, Group]) -> dict[Key, Gang]:
    """Like a single pod, a gang whose waiting pods are all gated is taken as if they were not."""
    gangs = gangs_of(members.values(), groups)
    for key, later in gangs_of(map(released, members.values()), groups).items():
        if not gangs[key].waiting:
            gangs[key] = replace(later, waiting=tuple(members[one.key] for one in later.waiting))
    return gangs


def introduced(cluster: Cluster, subject: Subject) -> tuple[Cluster, Subject, tuple[str, ...]]:
    """Look up the subject's rules, volumes and claims in the cluster. Also return warnings."""
    members = (one for gang in subject.gangs for one in (*gang.bound, *gang.waiting))
    asked = {one.key: one for one in (*members, *subject.pods, subject.pod)}
    cluster, ruled = among(cluster, list(asked.values()))
    found = dict(zip(asked, ruled, strict=True))

    def again(some: tuple[Pod, ...]) -> tuple[Pod, ...]:
        return tuple(replace(one, constraints=found[one.key].constraints) for one in some)

    gangs = tuple(replace(g, bound=again(g.bound), waiting=again(g.waiting)) for g in subject.gangs)
    pods, warnings = looked_up(cluster, again(subject.pods))
    first = next((one for one in pods if one.key == subject.pod.key), found[subject.pod.key])
    return with_bound_needs(cluster), replace(subject, pod=first, pods=pods, gangs=gangs), warnings


def troubled(family: Sequence[Pod]) -> Pod | None:
    """Return a workload's first pod that waits, or else its newest that a kubelet refused."""
    refused = (pod for pod in _newest_first(family) if pod.was_refused)
    return next(iter(waiting(family) or refused), None)


def typical(family: Sequence[Pod]) -> Pod:
    """Return the newest pod of the largest role: a worker, though its launcher may be newer."""
    roles = roles_of(family)
    return max(_newest_first(family), key=lambda pod: roles[pod.gang.role if pod.gang else ""])


def _newest_first(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: pod.created)[::-1]


def one_more(like: Pod, name: str) -> Pod:
    """Return a new pod from the same template."""
    like = with_own_volumes(anew(like))
    return Pod(
        name=name,
        namespace=like.namespace,
        shape=like.shape,
        labels=like.labels,
        constraints=like.constraints,
        priority=like.priority,
        claims=like.claims,
        peer_rules=like.peer_rules,
        volume_claims=like.volume_claims,
        ephemeral_volumes=like.ephemeral_volumes,
        controller=like.controller,
        networks=like.networks,
        declines_slots=like.declines_slots,
    )


def vacated(views: Iterable[NodeView], pods: Iterable[Pod]) -> list[NodeView]:
    """Return the nodes without the bound pods of these names, as the question is about those."""
    names = {pod.full_name for pod in pods}
    return [
        without(view, own) if (own := [p for p in view.pods if p.full_name in names]) else view
        for view in views
    ]
