"""What NumPy rules out, the engine refuses; and no node does better than its bound."""

from itertools import product

import numpy as np

from numawise.model.kubelet import Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.shape import ContainerKind, PodShape
from numawise.placement.fit import fit
from numawise.placement.index.bounds import Want, possible
from numawise.placement.index.demand import demand_of
from numawise.placement.index.free import FreeTable
from numawise.placement.index.tiers import best_alignment, tier
from tests.placement.fleets import GPU, container, holding, node, pod


def test_bounds_are_sound_on_every_policy_and_scope():
    views = [
        holding(node("n", cpus, gpus, policy=policy, scope=scope), pod("running", 2))
        for cpus, gpus in [((8,), (2,)), ((6, 4), (1, 1)), ((3, 3, 3, 3), (0, 1, 0, 1))]
        for policy, scope in product(TopologyPolicy, Scope)
    ]
    table = FreeTable()
    table.grow(len(views))
    table.add_columns([GPU])
    for row, view in enumerate(views):
        table.write(row, view)
    firsts = [(), *((container(3, 1, kind=kind, name="first"),) for kind in ContainerKind)]
    ruled_out, tight = 0, set()
    for first, cpus, gpus in product(firsts, (0.5, 3, 5, 7), (0, 1, 2)):
        one = Pod(name="p", shape=PodShape((*first, container(cpus, gpus))))
        rows, widths = possible(Want(demand_of(one.shape), table), table, np.arange(len(views)))
        bounds = dict(zip(rows.tolist(), widths.tolist(), strict=True))
        for row, view in enumerate(views):
            found = fit(view, one)
            if row not in bounds:
                assert not found.fits
                ruled_out += 1
            elif found.fits:
                assert best_alignment(view, one) + bounds[row] <= tier(one, found)
                assert bounds[row] <= max(len(found.numa), 1)
                tight |= {bounds[row]} & {len(found.numa)}
    assert ruled_out > 100
    assert tight >= {1, 2, 3}
