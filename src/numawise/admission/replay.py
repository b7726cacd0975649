"""One kubelet's answers to a sequence of pod events."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import add_pod, release, remove_pod
from numawise.admission.engine import admit
from numawise.admission.kubelet.lookalikes import other_answer
from numawise.admission.managed.pools import Assignment, assignments
from numawise.model.decision import (
    Admitted,
    Decision,
    Refused,
    Unknown,
)
from numawise.model.errors import InputError
from numawise.model.event import PodDeleted, PodEvent, PodSeen
from numawise.model.pod import Pod
from numawise.model.state import NodeState


class Start(Struct, frozen=True):
    state: NodeState
    running: tuple[Pod, ...] = ()
    warnings: tuple[str, ...] = ()


class Verdict(Struct, frozen=True):
    pod: Pod
    decision: Decision
    alone: bool = False
    """Whether the pod was tried again on a node that held no other pod."""


class Replay(Struct, frozen=True):
    verdicts: tuple[Verdict, ...]
    """One verdict for each added pod."""
    state: NodeState
    warnings: tuple[str, ...]
    assignments: tuple[dict[str, Assignment], ...]
    """Each verdict's assignments by container on a managed node: at the end, or as the pod left."""


def replay(state: NodeState, events: Iterable[PodEvent], running: Iterable[Pod] = ()) -> Replay:
    """Apply the events in order. `running` are pods of the state that events may refer to."""
    kubelet = _Kubelet(state)
    for pod in running:
        kubelet.adopt(pod)
    for event in events:
        if isinstance(event, PodDeleted):
            kubelet.delete(event)
        elif event.pod.finished:
            kubelet.finish(event.pod)
        elif event.pod.failure:
            kubelet.retry(event.pod)
        elif event.is_update:
            kubelet.update(event.pod)
        else:
            kubelet.add(event.pod)
    if state.setup.managed:
        kubelet.note_assignments({pod.key for pod in kubelet.state.pods})
    last = (kubelet.assignments.get(id(verdict), {}) for verdict in kubelet.verdicts)
    return Replay(tuple(kubelet.verdicts), kubelet.state, tuple(kubelet.warnings), tuple(last))


class _Kubelet:
    def __init__(self, state: NodeState) -> None:
        self.state = state
        self.verdicts: list[Verdict] = []
        self.warnings: list[str] = []
        self.assignments: dict[int, dict[str, Assignment]] = {}
        self._by_key: dict[str, Verdict] = {}
        self._key_by_name: dict[str, str] = {}
        self._adopted: set[str] = set()
        self._has_differed = False

    def adopt(self, pod: Pod) -> None:
        if held := self.state.allocation(pod.key):
            self._by_key[pod.key] = Verdict(pod, Admitted(held, self.state, self.state, None))
            self._key_by_name[pod.full_name] = pod.key
            self._adopted.add(pod.key)

    def _meet(self, pod: Pod) -> None:
        """Put a pod's manifest in place of the nameless container that stood in for it."""
        known, held = self._by_key.get(pod.key), self.state.allocation(pod.key)
        if known and held and not any(one.name for one in known.pod.shape.containers):
            whole = replace(held, requests=pod.shape.requests)
            self.state = add_pod(remove_pod(self.state, held), whole)
            self.adopt(pod)

    def add(self, pod: Pod) -> None:
        if pod.key in self._adopted:
            self._meet(pod)
        earlier = self._find(pod.full_name, pod.uid)
        if earlier is None or self.state.allocation(earlier.pod.key) is None:
            self._decide(pod)
        elif earlier.pod.shape == pod.shape:
            self.warnings.append(f"{pod.full_name} is added again while it runs: counted once")
            self.verdicts.append(self._judged(earlier))
        else:
            raise InputError(
                f"{pod.full_name} is added twice with different resources:"
                " rename one, or delete the first in between"
            )

    def _judged(self, verdict: Verdict) -> Verdict:
        """Say how an adopted pod is aligned. Admitted again, a pod keeps what it holds."""
        held = verdict.decision
        if not isinstance(held, Admitted) or verdict.pod.key not in self._adopted:
            return verdict
        again = admit(self.state, verdict.pod)
        if not isinstance(again, Admitted) or _pins(again) != _pins(held):
            return verdict
        held = replace(
            held, aligned=again.aligned, pins_aligned=again.pins_aligned, unpinned=again.unpinned
        )
        self._by_key[verdict.pod.key] = replace(verdict, decision=held)
        return self._by_key[verdict.pod.key]

    def retry(self, pod: Pod) -> None:
        """Judge a pod that has failed. It holds nothing, whatever the verdict."""
        if leftover := self._find(pod.full_name, pod.uid):
            self._release(leftover.pod)
        self.verdicts.append(verdict := Verdict(pod, self._admit(pod), alone=not self.state.pods))
        if self.state.setup.managed and isinstance(verdict.decision, Admitted):
            given = assignments(verdict.decision.state).items()
            self.assignments[id(verdict)] = {name: a for (key, name), a in given if key == pod.key}

    def update(self, pod: Pod) -> None:
        if (earlier := self._find(pod.full_name, pod.uid)) is None:
            self._decide(pod)
        elif self.state.setup.managed and self.state.allocation(earlier.pod.key):
            self._resize(replace(earlier.pod, shape=pod.shape))
        elif earlier.pod.shape != pod.shape:
            self.warnings.append(f"{pod.full_name} is resized in place, which is not predicted")

    def note_assignments(self, keys: set[str]) -> None:
        for (key, container), assignment in assignments(self.state).items():
            if key in keys and key in self._by_key:
                self.assignments.setdefault(id(self._by_key[key]), {})[container] = assignment

    def _resize(self, pod: Pod) -> None:
        names = [[c.name for c in p.shape.containers] for p in (pod, self._by_key[pod.key].pod)]
        if names[0] != names[1]:
            raise InputError(f"{pod.full_name}: a pod's containers cannot change")
        if isinstance(decision := admit(self.state, pod), Admitted):
            self.state = decision.state
        else:
            self.warnings.append(f"{pod.full_name} is not resized: {decision.message}")

    def finish(self, pod: Pod) -> None:
        if earlier := self._find(pod.full_name, pod.uid):
            self._release(earlier.pod)
        else:
            self.warnings.append(f"{pod.full_name} has finished and holds nothing: skipped")

    def delete(self, event: PodDeleted) -> None:
        if earlier := self._find(event.full_name, event.uid):
            self._release(earlier.pod)
            del self._by_key[earlier.pod.key]
        else:
            self.warnings.append(f"{event.full_name} is deleted but is not on the node")

    def _find(self, full_name: str, uid: str) -> Verdict | None:
        """Find a pod's verdict by UID where both sides have one, and otherwise by name."""
        if uid in self._by_key:
            return self._by_key[uid]
        named = self._by_key.get(self._key_by_name.get(full_name, ""))
        return None if named and uid and named.pod.uid else named

    def _release(self, pod: Pod) -> None:
        if self.state.allocation(pod.key) is not None:
            if self.state.setup.managed:
                self.note_assignments({pod.key})
            self.state = release(self.state, pod.key)

    def _admit(self, pod: Pod) -> Decision:
        decision = admit(self.state, pod)
        # After one difference the other kubelet is in another state, so nothing more can be said.
        if not self._has_differed and (other := other_answer(self.state, pod, decision)):
            self._has_differed = True
            self.warnings.append(f"{pod.full_name}: {other}")
        return decision

    def _decide(self, pod: Pod) -> None:
        decision = self._admit(pod)
        if isinstance(decision, Admitted | Refused):
            self.state = decision.state
        if isinstance(decision, Unknown):
            self.warnings.append(f"later answers assume that {pod.full_name} holds nothing")
        self.verdicts.append(Verdict(pod, decision))
        self._by_key[pod.key] = self.verdicts[-1]
        self._adopted.discard(pod.key)
        self._key_by_name[pod.full_name] = pod.key


def _pins(decision: Admitted) -> tuple[object, ...]:
    return decision.placement.cpus, frozenset(decision.placement.devices)


def retried(events: Sequence[PodEvent]) -> tuple[list[PodEvent], list[str]]:
    """Have failed pods tried again, as the user wants to know why they failed. Return warnings too.

    Each comes after the running pods that are listed with it. Beside other pods, only those that
    the kubelet refused are tried, and not one that was evicted, say.
    """
    all_failed = all(isinstance(event, PodSeen) and event.pod.failure for event in events)
    seen: set[str] = set()
    again: list[Pod] = []

    def revived(event: PodEvent) -> PodEvent:
        if isinstance(event, PodDeleted) or event.pod.key in seen:
            return event
        seen.add((pod := event.pod).key)
        if not (all_failed or pod.was_refused):
            return event
        again.append(pod)
        return PodSeen(replace(pod, finished=False))

    ordered: list[PodEvent] = []
    runs = groupby(map(revived, events), lambda e: isinstance(e, PodSeen) and not e.is_update)
    for is_listing, run in runs:
        ordered += _after_the_running(list(run)) if is_listing else run
    return ordered, [f"{p.full_name} failed with {p.failure}, and is tried again" for p in again]


def _after_the_running(listed: list[PodEvent]) -> list[PodEvent]:
    """Move retries behind the last bound pod, or to the end if no pod says that it is bound."""
    pods = [event.pod for event in listed if isinstance(event, PodSeen)]
    bound = [i for i, pod in enumerate(pods) if pod.node_name and not (pod.finished or pod.failure)]
    last = bound[-1] if bound else len(pods)
    turns = [max(i, last + 0.5) if p.failure and not p.finished else i for i, p in enumerate(pods)]
    return [listed[i] for i in sorted(range(len(pods)), key=turns.__getitem__)]
