"""The two simulated schedulers. Each chooses a node, whose kubelet may still refuse the pod."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from numawise.admission.engine import admit
from numawise.cluster.gangs import Gang
from numawise.cluster.view import NodeView
from numawise.model.decision import Decision
from numawise.model.job import finished
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import Constraints, Pod
from numawise.model.resources import CPU, MEMORY, Resources
from numawise.model.state import NodeSetup
from numawise.placement.conflicts import peers_of
from numawise.placement.constraints import unmet_constraint
from numawise.placement.gang import Seating, seat_gang
from numawise.placement.index.allocation import AllocationScorer
from numawise.placement.index.demand import Mix
from numawise.placement.index.free import Flags, Rows
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import Scoring, Strategy
from numawise.placement.index.tiers import on_one_node
from numawise.placement.peers import Census, port_in_use

Binding = tuple[NodeView, Decision]

MAX_NODES_SEARCHED = 100


def is_first_fit(setups: Iterable[NodeSetup]) -> bool:
    """Tell whether to skip the search for alignment: if no kubelet aligns, it tries every node."""
    aligning = [s.managed or s.config.topology_policy is not TopologyPolicy.NONE for s in setups]
    return len(aligning) > MAX_NODES_SEARCHED and not any(aligning)


class Aware:
    """The NUMA-aware scheduler, as in `place`."""

    def __init__(self, views: Sequence[NodeView], strategy: Strategy, mix: Mix) -> None:
        self._index = NodeIndex(
            views, strategy, mix, first_fit=is_first_fit(v.state.setup for v in views)
        )

    def put(self, view: NodeView) -> None:
        self._index.put(view)

    def choose(self, pod: Pod) -> Binding | None:
        best = self._index.best(pod)
        return (best[0].view, best[0].fit.outcomes[0]) if best else None

    def seat(self, gang: Gang) -> Seating:
        """Seat what the gang needs at once. If none is lacking, each seat's node must be put."""
        return finished(seat_gang(self._index, gang.waiting, gang.needed))


class Blind:
    """kube-scheduler's filters: totals and the pod's rules decide. CPU and memory are scored."""

    def __init__(self, views: Sequence[NodeView], strategy: Strategy, asked: Sequence[str]) -> None:
        self._asked = asked
        self._views = dict(enumerate(views))
        self._rows = {view.node.name: row for row, view in self._views.items()}
        self._free = np.zeros((len(asked), len(views)), np.int64)
        self._changed: Rows = np.zeros(len(views), np.intp)
        self._open: dict[Constraints, Flags] = {}
        self._census: Census | None = None
        self._start = 0
        # It stops looking once it has found this many, and starts there for the next pod.
        self._enough = max(100, len(views) * max(50 - len(views) // 125, 5) // 100)
        scoring = Scoring(strategy, Resources({CPU: 1, MEMORY: 1}))
        self._scorer = AllocationScorer(scoring, self._views, self._changed)
        for view in views:
            self.put(view)

    def put(self, view: NodeView) -> None:
        row, free = self._rows[view.node.name], view.allocatable - view.requested
        self._views[row] = view
        self._free[:, row] = [free.amount(name) for name in self._asked]
        self._changed[row] += 1
        if self._census:
            self._census.put(view.node.name, view)

    def choose(self, pod: Pod) -> Binding | None:
        need = [[pod.shape.requests.amount(name)] for name in self._asked]
        is_open = self._open_to(on_one_node(pod.constraints))
        rows = np.flatnonzero((self._free >= need).all(0) & is_open)
        rows = np.roll(rows, -int(rows.searchsorted(self._start)))
        if not len(rows := self._permitted(pod, rows) if pod.constraints.peers else rows):
            return None
        if len(rows) > self._enough:
            rows, self._start = rows[: self._enough], int(rows[self._enough])
        view = self._views[int(rows[self._scorer.costs(pod.shape, rows).argmin()])]
        return view, admit(view.state, pod)

    def _permitted(self, pod: Pod, rows: Rows) -> Rows:
        """Return the first rows that the rules on other pods leave, one more than are enough."""
        self._census = self._census or Census(self._views.values())
        judge, ports = self._census.judge(pod), peers_of(pod).rules.ports
        views = ((row, self._views[row]) for row in rows.tolist())
        left = (row for row, v in views if not (judge(v.node.name) or port_in_use(v, ports)))
        return np.fromiter(islice(left, self._enough + 1), np.intp)

    def _open_to(self, constraints: Constraints) -> Flags:
        if constraints not in self._open:
            nodes = (view.node for view in self._views.values())
            self._open[constraints] = np.array(
                [not unmet_constraint(n, constraints) for n in nodes]
            )
        return self._open[constraints]
