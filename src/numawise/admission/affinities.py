"""The CPU affinity that each container of a replay gets on Windows, and whom it overlaps."""

from collections.abc import Iterator

from numawise.admission.kubelet.windows import affinity, kubelet_affinity, overlaps
from numawise.admission.replay import Replay, Verdict
from numawise.model.decision import Admitted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import AffinityRule

Affinities = dict[str, IdSet]
"""CPU affinities by container name."""


def affinities(result: Replay, rule: AffinityRule) -> list[Affinities]:
    machine, found = result.state.setup.machine, []
    for verdict, assigned in zip(result.verdicts, result.assignments, strict=True):
        own = {name: affinity(machine, a.cpus, EMPTY, a.mems, rule) for name, a in assigned.items()}
        if isinstance(decision := verdict.decision, Admitted) and not assigned:
            containers = decision.placement.containers
            own = {c.name: kubelet_affinity(decision.state, c, rule) for c in containers}
        found.append(own)
    return found


def overlap_warnings(result: Replay, found: list[Affinities]) -> Iterator[str]:
    """Warn of overlaps with the pods that run when a pod starts, or that come later and stay."""
    names = {verdict.pod.key: verdict.pod.full_name for verdict in result.verdicts}
    for verdict, own in zip(result.verdicts, found, strict=True):
        for name, cpus in own.items():
            for key, other, common in _overlaps(result, verdict, name, cpus):
                yield (
                    f"{verdict.pod.full_name}: the affinity of container {name} overlaps CPUs"
                    f" {common}, which are exclusive to container {other} of {names.get(key, key)}"
                )


def _overlaps(
    result: Replay, verdict: Verdict, name: str, cpus: IdSet
) -> Iterator[tuple[str, str, IdSet]]:
    if not isinstance(decision := verdict.decision, Admitted):
        return
    key, mine = verdict.pod.key, next(c for c in decision.placement.containers if c.name == name)
    # The kubelet itself moves a container of the shared pool off CPUs that it gives away later.
    stays = mine.cpus and result.state.allocation(key)
    for state in [decision.state, *[result.state] * bool(stays)]:
        yield from overlaps(state, cpus - mine.cpus)
