"""The fleet's scores against the formulas, worked out for one node at a time."""

import math
from fractions import Fraction
from itertools import pairwise
from random import Random

import pytest
from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.cluster import Node
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.qos import Qos, QosClass
from numawise.model.resources import NO_RESOURCES, RECLAIMED, Resources
from numawise.model.shape import Container, PodShape
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import Scoring, Strategy
from tests.placement.fleets import GPU

ORDINARY = "cpu", "memory"
DEFAULTS = 100, 200 << 20


def on_shape(shape, used):
    if used <= shape[0][0]:
        return shape[0][1] * 10
    for (u0, s0), (u1, s1) in pairwise(shape):
        if used <= u1:
            return s0 * 10 + math.trunc(Fraction((s1 - s0) * 10 * (used - u0), u1 - u0))
    return shape[-1][1] * 10


def formula(scoring, rows):
    """`rows` are allocatable, requested and weight."""
    rows = [(a, min(r, a), w) for a, r, w in rows if a]
    if not rows:
        return 0
    if scoring.strategy is Strategy.BALANCED:
        f = [r / a for a, r, _ in rows]
        spread = math.sqrt(sum((x - sum(f) / len(f)) ** 2 for x in f) / len(f))
        return int((1 - (abs(f[0] - f[1]) / 2 if len(f) == 2 else spread)) * 100)
    if scoring.strategy is Strategy.RATIO:
        kept = [(s, w) for a, r, w in rows if (s := on_shape(scoring.shape, r * 100 // a))]
        mean = Fraction(sum(s * w for s, w in kept), sum(w for _, w in kept) or 1)
        return math.floor(mean + Fraction(1, 2))
    most = scoring.strategy is Strategy.MOST_ALLOCATED
    weighted = sum((r if most else a - r) * 100 // a * w for a, r, w in rows)
    return weighted // sum(w for _, _, w in rows)


def expected(scoring, view, pod):
    names = RECLAIMED if pod.shape.is_reclaimed else ORDINARY
    rows = []
    for name, twin, default in zip(names, ORDINARY, DEFAULTS, strict=True):
        requested = 0
        for one in (*view.pods, pod):
            assumes = scoring.strategy is not Strategy.BALANCED
            assumes &= one.shape.is_reclaimed or name in ORDINARY
            requested += sum(c.requests.get(name, default * assumes) for c in one.shape.containers)
        rows.append((view.allocatable.amount(name), requested, scoring.weights[twin]))
    if gpus := pod.shape.requests.amount(GPU):
        held = view.requested.amount(GPU)
        rows.append((view.allocatable.amount(GPU), held + gpus, scoring.weights[GPU]))
    return formula(scoring, rows)


def some(random, names, scale):
    sizes = zip(names, (scale * 1000, scale << 31, scale), strict=False)
    picks = ((name, random.choice([0, size, random.randrange(size)])) for name, size in sizes)
    return Resources(pick for pick in picks if random.random() < 0.85)


def some_pod(random):
    batch = random.random() < 0.5
    names = RECLAIMED if batch else (*ORDINARY, GPU)
    containers = tuple(Container(c, some(random, names, 2)) for c in "ab"[: random.randint(1, 2)])
    qos = Qos(level=QosClass.RECLAIMED if batch else None)
    return Pod(name="p", shape=PodShape(containers, qos=qos))


def some_view(random, name):
    pods = tuple(some_pod(random) for _ in range(random.randrange(4)))
    node = Node(name=name, allocatable=some(random, (*ORDINARY, GPU), random.choice([8, 4000])))
    requested = sum((pod.shape.requests for pod in pods), NO_RESOURCES)
    return NodeView(node, None, None, pods, requested, Headroom(some(random, RECLAIMED, 10)))


@pytest.mark.parametrize("strategy", sorted({*Strategy} - {Strategy.LEAST_FRAGMENTATION}))
@pytest.mark.parametrize("seed", range(3))
def test_a_changing_fleet_scores_as_the_formulas_do(strategy, seed):
    random = Random(seed)
    weights = Resources({name: random.randint(1, 100) for name in (*ORDINARY, GPU)})
    shape = tuple(
        (u, random.randint(0, 10)) for u in sorted(random.sample(range(101), 1 + 2 * seed))
    )
    scoring, names = Scoring(strategy, weights, shape), [f"n{i}" for i in range(60)]
    index = NodeIndex([some_view(random, name) for name in names], scoring)
    for _ in range(15):
        pod = some_pod(random)
        scores = [index.score(pod, cost, 0) for cost in index.costs(pod, names)]
        assert scores == [expected(scoring, view, pod) for view in index]
        index.put(some_view(random, random.choice(names)))
        index.put(replace(index.get("n0"), headroom=Headroom(some(random, RECLAIMED, 10))))
