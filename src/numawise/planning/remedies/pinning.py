"""Changes that get a pod pinned: complete limits, and requests in whole cores and bytes."""

from collections.abc import Iterator

from msgspec.structs import replace

from numawise.admission.pins import pins
from numawise.admission.unpinned import GapKind, Unpinned, why_unpinned
from numawise.model.kubelet import MemoryPolicy
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.model.state import POD_LEVEL
from numawise.planning.remedies.remedy import RemedyKind, Step, Trial
from numawise.planning.remedies.resizing import (
    MIB,
    askers,
    core_size,
    in_words,
    name_of,
    resized,
    round_to,
)

_TOKEN = {CPU: 100, MEMORY: 128 * MIB}
"""What to give a container that names no amount at all."""


def unpinned(trial: Trial) -> Unpinned | None:
    return why_unpinned(trial.view.state.setup, trial.pod.shape) if trial.view.states else None


def is_pinned(trial: Trial) -> bool:
    """A pod that has become too small to look meant for pinning is not `unpinned` either."""
    found = pins(trial.view.state.setup, trial.pod.shape)
    own = any(map(found.cpus_of, trial.pod.shape.containers)) or found.pod_level.amount(CPU)
    return bool(own) and not unpinned(trial)


def with_limits(trial: Trial) -> Iterator[Trial]:
    """Yield the pod made Guaranteed: with requests raised to limits, then limits lowered."""
    if not (why := unpinned(trial)) or any(g.kind is GapKind.NODE_POLICY for g in why.gaps):
        return
    *_, whole = askers(trial.pod.shape)
    if any(gap.kind is GapKind.POD_RESOURCES for gap in why.gaps):
        shape = replace(
            trial.pod.shape,
            pod_requests=NO_RESOURCES,
            pod_limits=NO_RESOURCES,
            has_pod_resources=False,
            fractional_memory=False,
        )
        step = Step(RemedyKind.COMPLETE_LIMITS, "remove spec.resources, which stops pinning")
        trial = trial.then(step, pod=replace(trial.pod, shape=shape))
    gaps = [gap for gap in why.gaps if gap.kind in (GapKind.NO_LIMIT, GapKind.BELOW_LIMIT)]
    if not gaps:
        yield trial
        return
    named = {one.name: one for one in askers(trial.pod.shape)}
    open_ends = [(named[gap.container], name) for gap in gaps for name in gap.resources]
    who = ", ".join(dict.fromkeys(name_of(one) for one, _ in open_ends))
    caveat = ""
    if guessed := [one for one, name in open_ends if not one.requests.amount(name)]:
        names = ", ".join(dict.fromkeys(map(name_of, guessed)))
        caveat = f"Where {names} had no amount, it is a guess: put in what it needs."
    words = f"give {who} equal requests and limits for cpu and memory, so that the pod is pinned"
    step = Step(RemedyKind.COMPLETE_LIMITS, words, caveat=caveat)
    heirs = _heirs(open_ends)
    has_two_ways = any(gap.kind is GapKind.BELOW_LIMIT for gap in gaps) or any(
        0 < whole.requests.amount(name) < whole.limits.amount(name) for name in heirs
    )
    for generous in (True, False) if has_two_ways else (True,):
        amounts: dict[str, dict[str, int]] = {}
        for one, name in open_ends:
            amounts.setdefault(one.name, {})[name] = _settled(one, name, generous)
        completed = resized(trial.pod, amounts, as_limits=True)
        for name, one in heirs.items():
            amounts[one.name][name] = _inherited(whole, completed.shape, name, generous)
        yield trial.then(
            step, pod=resized(trial.pod, amounts, as_limits=True) if heirs else completed
        )


def _heirs(open_ends: list[tuple[Container, str]]) -> dict[str, Container]:
    """Return, by resource, the first of the app containers that name no amount of it."""
    return {
        name: one
        for one, name in reversed(open_ends)
        if one.name != POD_LEVEL and one.kind is ContainerKind.APP and not one.requests.amount(name)
    }


def _inherited(whole: Container, shape: PodShape, resource: str, generous: bool) -> int:
    """Return what the pod's own `resources` leave for a container that has only a token."""
    token = _TOKEN[resource]
    running = (one for one in shape.containers if one.kind is not ContainerKind.INIT)
    others = sum(one.requests.amount(resource) for one in running) - token
    left = _settled(whole, resource, generous) - others
    unit = 1000 if resource == CPU else MIB
    return round_to(left, unit, up=False) if left >= max(unit, token) else token


def _settled(one: Container, resource: str, generous: bool) -> int:
    request, limit = one.requests.amount(resource), one.limits.amount(resource)
    amount = (limit if generous else request) or request or limit or _TOKEN[resource]
    # An amount such as 1.1Gi has become an odd number of bytes.
    is_odd = resource == MEMORY and amount % 1000 and amount % 1024
    return round_to(amount, MIB, up=True) if is_odd else amount


def rounded(trial: Trial, *, up: bool) -> Trial:
    """Round CPUs to what the node pins, and memory up to whole MiB if it is not whole bytes."""
    if not trial.view.states:
        return trial
    setup, pod, unit = trial.view.state.setup, trial.pod, core_size(trial.view)
    pinned, why = pins(setup, pod.shape), unpinned(trial)
    whole = {one.name for one in pod.shape.containers if pinned.cpus_of(one)}
    whole |= {POD_LEVEL} if pinned.pod_level.amount(CPU) else set()
    if why and all(gap.kind is GapKind.FRACTIONAL for gap in why.gaps):
        whole |= {gap.container for gap in why.gaps}
    pins_memory = setup.config.memory_policy is MemoryPolicy.STATIC and (whole or pinned.memory)
    amounts: dict[str, dict[str, int]] = {}
    for one in askers(pod.shape):
        if one.name in whole and (cpu := one.requests.amount(CPU)) % unit:
            amounts[one.name] = {CPU: round_to(cpu, unit, up=up)}
        if one.fractional_memory and pins_memory and (size := one.requests.amount(MEMORY)) % MIB:
            amounts.setdefault(one.name, {})[MEMORY] = round_to(size, MIB, up=True)
    if not amounts:
        return trial
    after = resized(pod, amounts)
    words = f"round {in_words(pod, after)}" + ", as only whole CPUs are pinned" * bool(why)
    return trial.then(Step(RemedyKind.ROUNDED_REQUEST, words), pod=after)
