"""A remedy, and the trial from which it comes."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.fit import fit


class RemedyKind(StrEnum):
    """The kinds of change, the least disruptive first."""

    COMPLETE_LIMITS = "complete-limits"
    ROUNDED_REQUEST = "rounded-request"
    TOLERATION = "toleration"
    LARGER_REQUEST = "larger-request"
    NODE_SELECTOR = "node-selector"
    NODE_AFFINITY = "node-affinity"
    RELAXED_RULE = "relaxed-rule"
    UNCORDON = "uncordon"
    SMALLER_REQUEST = "smaller-request"
    RESERVED_CPUS = "reserved-cpus"
    REMOVE_PODS = "remove-pods"
    SCOPE = "scope"
    POLICY = "policy"


class Target(StrEnum):
    POD = "pod"
    KUBELET = "kubelet"
    SHELL = "shell"


class Paste(Struct, frozen=True):
    into: Target
    text: str


class Remedy(Struct, frozen=True, omit_defaults=True):
    kind: RemedyKind
    node: str
    """The node on which the remedy was checked."""
    message: str
    aligned: bool | None
    resource: str | None = None
    value: str | None = None
    """The new quantity or setting."""
    pods: tuple[str, ...] = ()
    also: tuple[RemedyKind, ...] = ()
    """The kinds of the other changes that it takes, where one is not enough."""
    paste: tuple[Paste, ...] = ()

    @property
    def change(self) -> str:
        """All the text to paste."""
        return "\n\n".join(one.text for one in self.paste)


class Step(Struct, frozen=True):
    """One change. What it does to the pod's manifest is read from the changed pod."""

    kind: RemedyKind
    words: str
    """The change as an order that begins in lower case, such as "uncordon the node"."""
    resource: str | None = None
    value: str | None = None
    pods: tuple[str, ...] = ()
    paste: Paste | None = None
    caveat: str = ""


class Trial(Struct, frozen=True):
    """A node and a pod after some changes, and the engine's verdict on them."""

    view: NodeView
    pod: Pod
    found: Fit
    steps: tuple[Step, ...] = ()
    permits: Callable[[NodeView, Pod], bool] = lambda _view, _pod: True
    """Whether the rules on other pods, which `found` leaves out, let a pod onto a changed node."""

    def then(self, *steps: Step, view: NodeView | None = None, pod: Pod | None = None) -> "Trial":
        view, pod = view or self.view, pod or self.pod
        return Trial(view, pod, fit(view, pod), (*self.steps, *steps), self.permits)

    def free(self, resource: str) -> int:
        return self.view.allocatable.amount(resource) - self.view.requested.amount(resource)

    @property
    def lacking(self) -> set[str]:
        """The resources of which the node has too little in total."""
        requests = self.pod.shape.requests
        return {name for name, need in requests.items() if need > max(self.free(name), 0)}
