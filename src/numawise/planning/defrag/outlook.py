"""What a search leaves out, as it takes the cluster as it is, and could change its answer."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from numawise.cluster.view import NodeView, without
from numawise.model.errors import first_few
from numawise.model.job import finished
from numawise.model.pod import Pod
from numawise.placement.gang import seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.goals import count_whole
from numawise.planning.defrag.steps import Step, Steps, carried_out, recreated
from numawise.planning.holds import hold_on
from numawise.planning.ranking import waiting
from numawise.planning.subject import Subject


def waiting_would_do(
    views: Sequence[NodeView], subject: Subject | None, zones: int
) -> Iterator[str]:
    """Say if the terminating pods leave room for the subject, or else `zones` NUMA nodes whole."""
    leaving = [[pod for pod in view.pods if pod.terminating] for view in views]
    if not (names := [pod.full_name for own in leaving for pod in own]):
        return
    later = [without(v, own) if own else v for v, own in zip(views, leaving, strict=True)]
    if subject:
        pods = [recreated(pod) for pod in subject.pods]
        is_enough = not finished(seat_gang(NodeIndex(later), pods, subject.needed)).lacking
    else:
        is_enough = count_whole(later) - count_whole(views) >= zones
    if is_enough:
        yield f"no move is needed once the terminating pods have gone ({first_few(names)})"


def taken_first(views: Sequence[NodeView], steps: Steps, pods: Iterable[Pod]) -> Iterator[str]:
    """Say if one of the `pods` waits, outranks all of the plan's, and could take a step's room."""
    highest = max((step.pod.priority for step in steps), default=inf)
    ahead = (pod for pod in waiting(pods) if pod.priority > highest and not hold_on(pod))
    kinds = {pod.likeness: pod for pod in ahead}.values()
    now = {view.node.name: view for view in views}
    for step in steps if kinds else ():
        view = now[step.node]
        for pod in () if step.evicts else kinds:
            fuller, _ = carried_out(view, Step(pod, step.node))
            if fuller and carried_out(fuller, step)[0] is None:
                yield (
                    f"{pod.full_name} waits with a higher priority, and may take the room of"
                    f" {step.pod.full_name} on {step.node}"
                )
                return
        now[step.node] = carried_out(view, step)[0] or view
