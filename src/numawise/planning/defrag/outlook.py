"""What a search leaves out, as it takes the cluster as it is, and could change its answer."""

from collections.abc import Iterator, Sequence

from numawise.cluster.view import NodeView, without
from numawise.model.errors import first_few
from numawise.model.job import finished
from numawise.placement.gang import seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.goals import count_whole
from numawise.planning.defrag.steps import recreated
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
