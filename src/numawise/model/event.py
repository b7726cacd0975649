"""Pod events, in the order that a kubelet receives them."""

from msgspec import Struct

from numawise.model.pod import Pod


class PodSeen(Struct, frozen=True):
    pod: Pod
    is_update: bool = False
    """Whether this is a MODIFIED event, which matters only if the pod is new or has finished."""


class PodDeleted(Struct, frozen=True):
    full_name: str
    uid: str = ""


PodEvent = PodSeen | PodDeleted
