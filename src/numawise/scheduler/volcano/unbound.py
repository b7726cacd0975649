"""What is about to happen on one node that the ledger's view of it does not show."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.errors import located, quoted
from numawise.model.pod import Pod
from numawise.scheduler.ledger.node import NodeLedger
from numawise.scheduler.volcano.wire import Node, Status


class Unbound(Struct, frozen=True):
    placed: tuple[Pod, ...]
    """Volcano's tasks that may reach the kubelet at any moment."""
    reserved: tuple[Pod, ...]
    """The pods of our own scheduler that may."""
    pipelined: tuple[Pod, ...]
    """Tasks, and our own preemptors, that wait for room which others are leaving."""
    releasing: frozenset[str]
    """The keys of the pods that are leaving, even if they are not terminating yet."""

    @property
    def arriving(self) -> tuple[Pod, ...]:
        return *self.reserved, *self.placed

    @property
    def key(self) -> Hashable:
        """A value that is equal where any pod gets the same answer."""
        return _kinds(self.arriving), _kinds(self.pipelined), self.releasing


def unbound_on(
    entry: NodeLedger, view: NodeView, node: Node, pod: Pod, known: Mapping[str, Pod]
) -> Unbound:
    """Compare Volcano's node with ours. `pod` is the one asked about, and is left out."""
    placed, pipelined, releasing = {}, {}, set()
    for name, task in (node.tasks or {}).items():
        if entry.knows(task.uid) and task.status != Status.RELEASING:
            continue
        with located(f"Tasks[{quoted(name)}]"):
            if task.status == Status.RELEASING:
                releasing.add(task.key)
            if task.key == pod.key or entry.knows(task.key):
                continue
            if task.status == Status.PIPELINED:
                pipelined[task.key] = task.pod(known)
            elif task.status not in (Status.SUCCEEDED, Status.FAILED):
                placed[task.key] = task.pod(known)
    reserved = []
    for one in entry.reserved:
        releasing.update(one.victims)
        if one.pod.key == pod.key or one.pod.key in placed:
            continue
        if not one.preempting:
            reserved.append(one.pod)
        elif one.pod.priority >= pod.priority:
            pipelined[one.pod.key] = one.pod
    # A report can list a pod before our watch has its binding.
    unlisted = (p for p in placed.values() if not (view.states and view.state.allocation(p.key)))
    return Unbound(tuple(unlisted), tuple(reserved), (*pipelined.values(),), frozenset(releasing))


def _kinds(pods: Iterable[Pod]) -> Hashable:
    return frozenset(Counter(pod.likeness for pod in pods).items())
