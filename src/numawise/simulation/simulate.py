"""Replay one scenario under each variant."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate

from numawise.cluster.gangs import Gang, roles_of
from numawise.model.errors import InputError
from numawise.model.resources import CPU, may_be_device
from numawise.simulation.gangs import gangs_among
from numawise.simulation.results import Result, Simulation
from numawise.simulation.run import Run
from numawise.simulation.scenario import Scenario, Step
from numawise.simulation.schedulers import is_first_fit
from numawise.simulation.variant import Variant, hosts_under

SAMPLES = 100
_FAULTS_SHOWN = 5


def simulate(
    scenario: Scenario,
    variants: Sequence[Variant],
    advance: Callable[[], None] = lambda: None,
    given: Sequence[str] = (),
) -> Simulation:
    """Run all variants, calling `advance` at each step. `given` are further assumptions."""
    exits, peak = sum(step.leaves for step in scenario.steps), _peak(scenario)
    assumptions = [*scenario.assumptions, *given, *_assumptions(scenario, variants, exits > 0)]
    arrivals = [step.pod for step in scenario.steps if not step.leaves]
    gangs = gangs_among(arrivals, scenario.groups)
    assumptions += _about_gangs(gangs.values(), variants) if gangs else ()
    shapes = Counter(pod.shape for pod in arrivals)
    devices = {name for shape in shapes for name, n in shape.requests.items() if n}
    resources = [CPU, *sorted(filter(may_be_device, devices))]
    results = []
    for variant in variants:
        try:
            hosts = hosts_under(variant, scenario.hosts)
        except InputError as error:
            results.append(Result(name=variant.name, error=str(error)))
            for _ in scenario.steps:
                advance()
            continue
        if not variant.blind and is_first_fit(host.setup for host in hosts):
            assumptions.append(
                f"In {variant.name}, no kubelet aligns, and the scheduler does not search"
                " for a node on which a pod would land aligned by luck."
            )
        run = Run(variant, hosts, shapes, resources, gangs, scenario.groups)
        results.append(_replay(scenario.steps, run, peak, advance))
        assumptions += _short_gangs(gangs.values(), run.placed_members, variant)
    return Simulation(
        version=1,
        arrivals=len(scenario.steps) - exits,
        exits=exits,
        peak_step=peak,
        variants=tuple(results),
        assumptions=tuple(assumptions),
    )


def _peak(scenario: Scenario) -> int:
    """Return the last step after which pods, placed or not, ask for the most CPU."""
    changes = (s.pod.shape.requests.amount(CPU) * (-1 if s.leaves else 1) for s in scenario.steps)
    return max((asked, step) for step, asked in enumerate(accumulate(changes, initial=0)))[1]


def _replay(steps: Sequence[Step], run: Run, peak: int, advance: Callable[[], None]) -> Result:
    sampled = {peak, *(len(steps) * n // SAMPLES for n in range(SAMPLES + 1))}
    usage, timeline = {}, [run.sample(0)]
    for number, step in enumerate(steps, 1):
        if step.leaves:
            run.leave(step.pod)
        else:
            run.arrive(step.pod)
        if number == len(steps):
            run.retry()  # a fuller node can admit what an emptier one refused
        if number == peak:
            usage = run.usage()
        if number in sampled:
            timeline.append(run.sample(number))
        advance()
    return run.result(usage, timeline)


def _about_gangs(gangs: Collection[Gang], variants: Sequence[Variant]) -> Iterator[str]:
    if any(variant.blind for variant in variants):
        yield "The blind scheduler knows no gangs, and binds their pods one by one."
    if all(variant.blind for variant in variants):
        return
    yield (
        "Under numawise, a gang's minimum starts at once or waits whole, and further members go"
        " one by one. No room is kept for a gang that waits."
    )
    faults = [f"Gang {gang.name} waits, as {gang.fault}." for gang in gangs if gang.fault]
    yield from faults[:_FAULTS_SHOWN]
    if rest := faults[_FAULTS_SHOWN:]:
        yield f"More gangs ({len(rest):,}) wait, as they are incomplete or malformed."


def _short_gangs(gangs: Collection[Gang], placed: set[str], variant: Variant) -> Iterator[str]:
    """Say what the counts of pods hide: the gangs that never had their minimum placed."""
    sound = [gang for gang in gangs if not gang.fault]
    started = ((gang, roles_of(p for p in gang.waiting if p.key in placed)) for gang in sound)
    if short := [roles.total() for gang, roles in started if gang.minimum.less(roles)]:
        text = f"In {variant.name}, some gangs ({len(short):,} of {len(sound):,}) never reach"
        idle = f" Their pods that run all the same ({sum(short):,}) count as placed."
        yield f"{text} their minimum.{idle * any(short)}"


def _assumptions(scenario: Scenario, variants: Sequence[Variant], exits: bool) -> Iterator[str]:
    if exits:
        yield (
            "A pod leaves when the input says, even if it started late or still waits. Waiting pods"
            " get a turn after each exit. Resources are counted when pods ask for the most CPU."
        )
    else:
        yield "No pod leaves, and resources are counted at the end."
    yield "Nodes start empty, pods are bound one at a time, and nothing is preempted."
    if claiming := sum(step.pod.shape.has_claims and not step.leaves for step in scenario.steps):
        yield (
            f"DRA is not simulated. Pods with claims ({claiming:,}) are placed as if they needed"
            " no such devices, and are left out of the share that is aligned."
        )
    if any(host.residents for host in scenario.hosts):
        yield "Static and DaemonSet pods stay with their nodes, and start first."
    if any(variant.blind for variant in variants):
        yield (
            "The blind scheduler sees only totals, as kube-scheduler's NodeResourcesFit does."
            " A pod that the kubelet then refuses is not created again."
        )
    if any(variant.options_on for variant in variants):
        yield "The feature gates for alpha and beta CPU options are on where a variant adds one."
    if any(variant.numa_per_socket for variant in variants):
        yield "With nps, a socket's cores, memory and devices are split evenly."
    if any(variant.nodes for variant in variants):
        yield "With nodes, machines of each kind are copied or dropped in proportion."
        yield (
            "All pods are packed anew, so this does not show that a node can be drained or lost."
            " For that, run `numawise can-drain`."
        )
