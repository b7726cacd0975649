"""What the scheduler records on a pod as it binds it."""

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet


class Prediction(Struct, frozen=True):
    numa: tuple[IdSet, ...]
    """The NUMA nodes that the pod will be pinned to; several sets if the kubelet has a choice.

    Empty for a pod that another scheduler bound.
    """
    containers: tuple[tuple[str, IdSet], ...] = ()
    """For the first of those, each container's own, where they differ."""
    report_version: str = ""
    """Of the other project's report that it rests on. That version cannot reflect the pod."""

    def numa_of(self, container: str) -> IdSet:
        return dict(self.containers).get(container, self.numa[0] if self.numa else EMPTY)
