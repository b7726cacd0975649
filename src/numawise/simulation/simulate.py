"""Replay one scenario under each variant."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from numawise.model.errors import InputError
from numawise.model.resources import CPU, may_be_device
from numawise.simulation.results import Result, Simulation
from numawise.simulation.run import Run
from numawise.simulation.scenario import Host, Scenario, Step
from numawise.simulation.schedulers import is_first_fit
from numawise.simulation.variant import Variant, hosts_under

SAMPLES = 100


def simulate(
    scenario: Scenario,
    variants: Sequence[Variant],
    advance: Callable[[], None] = lambda: None,
    given: Sequence[str] = (),
) -> Simulation:
    """Run all variants, calling `advance` at each step. `given` are further assumptions."""
    exits, peak = sum(step.leaves for step in scenario.steps), _peak(scenario)
    assumptions = [*scenario.assumptions, *given, *_assumptions(scenario, variants, exits > 0)]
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
        results.append(_replay(scenario.steps, hosts, variant, peak, advance))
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


def _replay(
    steps: Sequence[Step],
    hosts: Sequence[Host],
    variant: Variant,
    peak: int,
    advance: Callable[[], None],
) -> Result:
    shapes = Counter(step.pod.shape for step in steps if not step.leaves)
    devices = {name for shape in shapes for name, n in shape.requests.items() if n}
    run = Run(variant, hosts, shapes, [CPU, *sorted(filter(may_be_device, devices))])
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


def _assumptions(scenario: Scenario, variants: Sequence[Variant], exits: bool) -> Iterator[str]:
    if exits:
        yield (
            "A pod leaves when the input says, even if it started late or still waits. Waiting pods"
            " get a turn after each exit. Resources are counted when pods ask for the most CPU."
        )
    else:
        yield "No pod leaves, and resources are counted at the end."
    yield "Nodes start empty, pods are bound one at a time, and nothing is preempted."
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
