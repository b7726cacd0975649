"""What happens to pods, in the order that a kubelet hears of it."""

from msgspec import Struct

from numawise.model.pod import Pod


class PodSeen(Struct, frozen=True):
    pod: Pod
    is_update: bool = False
    """True for a MODIFIED event, which is no news unless the pod is new or has finished."""


class PodDeleted(Struct, frozen=True):
    full_name: str
    uid: str = ""


PodEvent = PodSeen | PodDeleted
