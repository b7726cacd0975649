"""What `capacity` makes more of: a pod and its gang, as new ones that the cluster's rules see."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.lookups import anew, looked_up
from numawise.cluster.gangs import Gang, gang_key
from numawise.cluster.newcomers import among, with_own_volumes
from numawise.model.cluster import Cluster
from numawise.model.peers import Peers, Spread, Term
from numawise.model.pod import Pod
from numawise.model.selector import Requirement
from numawise.planning.subject import Subject

R = TypeVar("R", Term, Spread)


class Copies(Struct, frozen=True):
    pod: Pod
    gang: Gang | None = None
    members: tuple[Pod, ...] = ()
    """The pods of the next such gang."""
    earlier: tuple[Peers | None, ...] = ()
    """Their `peers` as later copies see them. To a copy, all other gangs are alike."""


def copies_of(
    cluster: Cluster, subject: Subject, own_labels: Collection[str]
) -> tuple[Cluster, Copies]:
    """`own_labels` are the keys of the labels whose values differ from one gang to the next."""
    gang = next((one for one in subject.gangs if one.minimum.count > 1), None)
    like = [_new(one) for one in _members(subject, gang)] if gang else []
    following, earlier = (_relabelled(like, own_labels, mark) for mark in ("next", "earlier"))
    cluster, (pod, *both) = among(cluster, [_new(subject.pod), *following, *earlier])
    # Pods that wait together for one claim leave the choice of its devices to kube-scheduler.
    fellows = (one for one in subject.pods if one.full_name != pod.full_name)
    (pod, *_), _ = looked_up(cluster, [pod, *fellows])
    members, _ = looked_up(cluster, both[: len(like)])
    peers = tuple(one.constraints.peers for one in both[len(like) :])
    return cluster, Copies(pod, gang, members, peers)


def _members(subject: Subject, gang: Gang) -> tuple[Pod, ...]:
    """Gated members will need room too. None is bound in a copy."""
    own = [one for one in subject.pods if one.is_waiting and gang_key(one) == gang.key]
    bound = (replace(one, node_name="", prediction=None, initializing=False) for one in gang.bound)
    return *bound, *(own or gang.waiting)


def _new(pod: Pod) -> Pod:
    return with_own_volumes(anew(pod))


def _relabelled(members: Sequence[Pod], keys: Collection[str], mark: str) -> list[Pod]:
    """Give the gang other values of these labels, on its pods and in their rules."""
    own = {label for pod in members for label in pod.labels if label[0] in keys}

    def value(key: str, old: str) -> str:
        return f"{old}/{mark}" if (key, old) in own else old  # no real label has a slash

    def need(one: Requirement) -> Requirement:
        return replace(one, values=tuple(value(one.key, old) for old in one.values))

    def rule(one: R) -> R:
        return replace(one, pods=replace(one.pods, labels=tuple(map(need, one.pods.labels))))

    def member(pod: Pod) -> Pod:
        if rules := pod.peer_rules:
            rules = replace(
                rules,
                affinity=tuple(rule(one) for one in rules.affinity),
                anti_affinity=tuple(rule(one) for one in rules.anti_affinity),
                spread=tuple(rule(one) for one in rules.spread),
            )
        labels = tuple((key, value(key, old)) for key, old in pod.labels)
        return replace(pod, labels=labels, peer_rules=rules)

    return list(map(member, members))
