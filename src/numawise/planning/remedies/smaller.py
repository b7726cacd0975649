"""The largest smaller requests with which a pod fits."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.pins import pinnable_anywhere
from numawise.model.dra import SLOT
from numawise.model.kubelet import KubeletConfig, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.resources import (
    CPU,
    MEMORY,
    PODS,
    RECLAIMED_MILLICPU,
    format_quantity,
    is_hugepages,
    may_be_device,
    page_size,
)
from numawise.model.shape import PodShape
from numawise.placement.fit import fit
from numawise.planning.remedies.remedy import RemedyKind, Step, Trial
from numawise.planning.remedies.resizing import MIB, askers, core_size, in_words, resized

_MAX_STEPS_TRIED_SINGLY = 256
_FIXED = {PODS, SLOT}  # a pod has as many slots as it claims GPUs


def smaller_requests(trials: Sequence[Trial]) -> Iterator[Trial]:
    """For each resource that is short, yield the node on which most of it fits."""
    wanting = [one.resource for trial in trials for one in trial.found.shortfalls]
    for resource in sorted(set(wanting) - _FIXED):
        best: tuple[int, Trial] | None = None
        hopeful = (trial for trial in trials if trial.lacking <= {resource})
        for trial in sorted(hopeful, key=lambda trial: -trial.free(resource)):
            above, most = best[0] if best else 0, _asked(trial.pod, resource) - 1
            if amount := _largest_fitting(trial, trial.pod, resource, above, most):
                best = amount, trial
        if best:
            yield _lowered(best[1], resource, best[0])


def several_smaller(trial: Trial) -> Trial | None:
    """Lower all that may be in the way, then give back what fits, the devices first."""
    short = trial.lacking | {one.resource for one in trial.found.shortfalls} | {CPU, MEMORY}
    names = [name for name in trial.pod.shape.requests if name in short - _FIXED]
    names.sort(key=lambda name: (not may_be_device(name), name != CPU))
    caps = {name: _step(trial, name) for name in names}
    if not fit(trial.view, _capped(trial.pod, caps)).fits:
        return None
    for name in names:
        least, asked = caps.pop(name), _asked(trial.pod, name)
        others = _capped(trial.pod, caps)
        if not fit(trial.view, others).fits:
            caps[name] = _largest_fitting(trial, others, name, 0, asked - 1) or least
    for name, amount in caps.items():
        trial = _lowered(trial, name, amount)
    return trial


def _asked(pod: Pod, resource: str) -> int:
    return max(one.requests.amount(resource) for one in askers(pod.shape))


def _lowered(trial: Trial, resource: str, amount: int) -> Trial:
    after = _capped(trial.pod, {resource: amount})
    words, value = f"lower {in_words(trial.pod, after)}", format_quantity(resource, amount)
    return trial.then(Step(RemedyKind.SMALLER_REQUEST, words, resource, value), pod=after)


def _step(trial: Trial, resource: str) -> int:
    """Return the unit to lower a request by. Whole CPUs stay whole, or pinning would be lost."""
    if resource == RECLAIMED_MILLICPU:
        return 100
    if resource == CPU:
        is_pinned = any(one.peak_cpus for one in pinnable_anywhere(trial.pod.shape))
        return core_size(trial.view) if is_pinned else 100
    if is_hugepages(resource):
        return page_size(resource)
    return 1 if may_be_device(resource) else MIB


def _largest_fitting(trial: Trial, pod: Pod, resource: str, above: int, most: int) -> int | None:
    view, step = trial.view, _step(trial, resource)

    def fits(amount: int) -> bool:
        return fit(view, replace(pod, shape=_capped_shape(pod.shape, resource, amount))).fits

    amounts = range((above // step + 1) * step, min(most, trial.free(resource)) + 1, step)
    if not amounts:
        return None
    config = view.state.setup.config if view.states else KubeletConfig()
    # Under these settings a request can be refused although a larger one is admitted.
    has_gaps = config.cpu_options or config.topology_policy is TopologyPolicy.RESTRICTED
    has_gaps = has_gaps or pod.constraints.requires_alignment
    if has_gaps and len(amounts) <= _MAX_STEPS_TRIED_SINGLY:
        return next(filter(fits, reversed(amounts)), None)
    if not fits(amounts[0]):
        return None
    return amounts[bisect_left(amounts, True, lo=1, key=lambda amount: not fits(amount)) - 1]


@lru_cache(maxsize=1024)
def _capped_shape(shape: PodShape, resource: str, amount: int) -> PodShape:
    """Return one object for all nodes, so that what it has worked out about itself is kept."""
    return _capped(Pod(name="", shape=shape), {resource: amount}).shape


def _capped(pod: Pod, caps: dict[str, int]) -> Pod:
    amounts = {
        one.name: {name: cap for name, cap in caps.items() if one.requests.amount(name) > cap}
        for one in askers(pod.shape)
    }
    return resized(pod, amounts)
