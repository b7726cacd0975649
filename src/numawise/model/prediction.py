"""What the scheduler records on a pod as it binds it."""

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet


class Prediction(Struct, frozen=True):
    numa: tuple[IdSet, ...]
    """The NUMA nodes that the pod will be pinned to; several sets if the kubelet has a choice.

    Empty for a pod that another scheduler bound.
    """
    containers: tuple[tuple[str, IdSet], ...] = ()
    """Each container's NUMA nodes in the first of those sets, if the containers differ."""
    report_version: str = ""
    """The version of another project's report that was used, and so cannot include the pod."""

    def numa_of(self, container: str) -> IdSet:
        return dict(self.containers).get(container, self.numa[0] if self.numa else EMPTY)
