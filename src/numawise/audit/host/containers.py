"""Matches a node's checkpointed containers with their cgroups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.kubelet.restore import is_listed_as
from numawise.admission.managed.pools import assignments
from numawise.model.host import ContainerCgroup, Host
from numawise.model.idset import EMPTY, IdSet
from numawise.model.records import stand_in_name
from numawise.model.shape import ContainerKind
from numawise.model.state import NOTHING_HELD, ContainerAllocation, PodAllocation

_SHORT_ID = 12


class Running(Struct, frozen=True, kw_only=True):
    """A container of an unfinished pod."""

    uid: str
    pod: str
    """The pod's `namespace/name`."""
    name: str
    record: ContainerAllocation = NOTHING_HELD
    mems: IdSet = EMPTY
    """The memory nodes in the checkpoint."""
    cgroup: ContainerCgroup | None = None
    certain: bool = True
    """False if the record may be that of an exited init container, and the cgroup another's."""

    @property
    def cpus(self) -> IdSet:
        return (self.cgroup.cpus if self.cgroup else EMPTY) or self.record.cpus


class Holder(Struct, frozen=True):
    """An unfinished pod's checkpoint entry, with the kinds of its containers if known."""

    name: str
    held: PodAllocation
    """The allocation, under the pod key that reports use."""
    uid: str
    knows_kinds: bool


def holders(host: Host) -> list[Holder]:
    """Return the checkpointed pods that another source confirms: checkpoints keep deleted pods."""
    in_cgroups = {one.uid for one in host.cgroups or ()}
    listed = {one.full_name: one for one in host.listed or ()}
    names, found = pod_names(host), []
    for held in _records(host):
        uid, pod = held.key, (host.pods or {}).get(held.key)
        shown = listed.get(names.get(uid, ""))
        knows = (host.cgroups, host.pods, host.listed) != (None, None, None)
        if pod.finished if pod else knows and uid not in in_cgroups and not shown:
            continue
        kinds = {one.name: one.kind for one in pod.shape.containers} if pod else {}
        if shown and not pod:
            running = {one.name for one in shown.containers}
            kinds = {c.name: ContainerKind.INIT for c in held.containers if c.name not in running}
        own = tuple(replace(one, kind=kinds.get(one.name, one.kind)) for one in held.containers)
        held = replace(held, key=pod.key if pod else uid, containers=own)
        knows_kinds = bool(pod or shown or host.managed)
        found.append(Holder(names.get(uid, stand_in_name(uid)), held, uid, knows_kinds))
    return found


def pod_names(host: Host) -> dict[str, str]:
    """Return `namespace/name` by the kubelet's UID, from the best source that has it."""
    reports = (*host.reports, *filter(None, [host.managed]))
    names = {key: name for report in reports for key, name in report.holders}
    names |= {**host.names, **{uid: pod.full_name for uid, pod in (host.pods or {}).items()}}
    for held in host.checkpoints.pods:
        nameless = (one for one in host.listed or () if one.full_name not in names.values())
        if held.key not in names and (
            match := next((one for one in nameless if is_listed_as(held, one)), None)
        ):
            names[held.key] = match.full_name
    return names


def _records(host: Host) -> list[PodAllocation]:
    """Return the managing agent's allocations, and the kubelet's for all other pods."""
    uids = {pod.key: uid for uid, pod in (host.pods or {}).items()}
    own = host.managed.state.pods if host.managed else ()
    by_uid = {uids.get(pod.key, pod.key): pod for pod in (*host.checkpoints.pods, *own)}
    return [replace(pod, key=uid) for uid, pod in by_uid.items()]


def running_containers(host: Host, living: Sequence[Holder]) -> list[Running]:
    cgroups: defaultdict[str, list[ContainerCgroup]] = defaultdict(list)
    for one in host.cgroups or ():
        cgroups[one.uid].append(one)
    for own in cgroups.values():
        if any(one.name for one in own):  # the one without a name is then the sandbox
            own[:] = [one for one in own if one.name]
    assigned = assignments(host.managed.state) if host.managed else {}
    found = []
    for holder in living:
        for record, cgroup, certain in _pairs(host, holder, cgroups[holder.uid]):
            given = assigned.get((holder.held.key, record.name))
            found.append(
                Running(
                    uid=holder.uid,
                    pod=holder.name,
                    name=record.name,
                    record=record,
                    mems=given.mems if given else record.mems,
                    cgroup=cgroup,
                    certain=certain,
                )
            )
    names = pod_names(host)
    for uid, rest in cgroups.items():
        pod = names.get(uid, stand_in_name(uid))
        found += [
            Running(uid=uid, pod=pod, name=c.name or c.id[:_SHORT_ID], cgroup=c) for c in rest
        ]
    return sorted(found, key=lambda one: (one.pod, one.name))


def _pairs(
    host: Host, holder: Holder, cgroups: list[ContainerCgroup]
) -> Iterator[tuple[ContainerAllocation, ContainerCgroup | None, bool]]:
    """Match by name, else by cpuset, else by elimination. Matches are removed from `cgroups`."""
    has_names, left, in_use = any(one.name for one in cgroups), [], EMPTY
    for record in sorted(holder.held.containers, key=lambda one: not one.cpus):
        is_init = record.kind is ContainerKind.INIT
        if has_names:
            match = next((one for one in cgroups if one.name == record.name), None)
        else:
            match = None if is_init else next((c for c in cgroups if _fits(host, record, c)), None)
        if match:
            cgroups.remove(match)
            in_use |= record.cpus
            yield record, match, True
        elif not is_init:
            left.append(record)
    usual = (host.checkpoints.shared_cpus, host.machine.cpus)
    for record in left:
        if not holder.knows_kinds and (has_names or record.cpus & in_use):
            continue  # an init container that has exited
        if has_names or not cgroups:
            yield record, None, True
            continue
        cgroups.remove(match := min(cgroups, key=lambda one: one.cpus in usual))
        yield record, match, holder.knows_kinds or match.cpus not in usual


def _fits(host: Host, record: ContainerAllocation, cgroup: ContainerCgroup) -> bool:
    if record.cpus:
        return cgroup.cpus == record.cpus
    return cgroup.cpus == host.checkpoints.shared_cpus and record.mems in (EMPTY, cgroup.mems)
