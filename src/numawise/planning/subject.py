"""The pods that a question is about: one pod, or all those of its workload or gang."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from numawise.cluster.gangs import Gang, Key, Quorum, gang_key, gangs_of
from numawise.cluster.view import NodeView, without
from numawise.model.gang import Group
from numawise.model.pod import Pod
from numawise.planning.ranking import waiting


class Subject(Struct, frozen=True):
    pod: Pod
    """The one that stands for them."""
    pods: tuple[Pod, ...]
    """All that are to be placed."""
    bound: int = 0
    """How many others of them run already."""
    gangs: tuple[Gang, ...] = ()
    beside: int = 0
    """For a manifest, how many pods its workload runs under other names. They keep their room."""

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
    pod: Pod, family: Sequence[Pod], among: Sequence[Pod], groups: Mapping[Key, Group]
) -> Subject:
    """`family` has the workload's pods. Members of their gangs are also looked for in `among`."""
    keys = {gang_key(one) for one in family} - {None}
    members = {one.key: one for one in (*family, *(p for p in among if gang_key(p) in keys))}
    gangs = gangs_of(members.values(), groups)
    own = {one.key for one in family}
    pods = [one for one in members.values() if one.key in own or gang_key(one) in gangs]
    if not any(one.key == pod.key for one in waiting(pods)):
        return Subject(pod, (pod,), 0, tuple(gangs.values()))
    running = sum(bool(one.node_name) and not one.is_over for one in pods)
    return Subject(pod, tuple(waiting(pods)), running, tuple(gangs.values()))


def vacated(views: Iterable[NodeView], pods: Iterable[Pod]) -> list[NodeView]:
    """Return the nodes without the bound pods of these names, as the question is about those."""
    names = {pod.full_name for pod in pods}
    return [
        without(view, own) if (own := [p for p in view.pods if p.full_name in names]) else view
        for view in views
    ]
