"""The audit's data on every node, updated one object at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from numawise.audit.agreement import settings_of
from numawise.audit.node_data import NodeData, Pool
from numawise.audit.rules import NEED_NODES, NEED_PODS, findings_of
from numawise.audit.silence import Silences
from numawise.model.cluster import POOL_LABELS, Node, ReportKind
from numawise.model.errors import first_few
from numawise.model.finding import Finding
from numawise.model.pod import Pod
from numawise.model.raw_report import RawReport, Unreadable

_PoolName = tuple[str, str]


class _Entry:
    def __init__(self) -> None:
        self.node: Node | None = None
        self.reports: dict[ReportKind, RawReport] = {}
        self.pods: dict[str, Pod] = {}
        self.starting: set[str] = set()
        self.unreadable: dict[str, Unreadable] = {}
        self.pool: _PoolName | None = None
        self.settings: dict[str, str] = {}

    def by_exactness(self) -> tuple[RawReport, ...]:
        return tuple(self.reports[kind] for kind in ReportKind if kind in self.reports)


class _Tally:
    """The number of nodes in one pool that have each value of each setting."""

    def __init__(self) -> None:
        self.members: set[str] = set()
        self.votes: Counter[tuple[str, str]] = Counter()

    def usual(self) -> tuple[tuple[str, str], ...]:
        ranked = sorted(+self.votes, key=lambda setting: (self.votes[setting], setting))
        return tuple(sorted(dict(ranked).items()))


class AuditStore:
    def __init__(self, silences: Silences | None = None, pool_labels: Sequence[str] = ()) -> None:
        self.changed: set[str] = set()
        """The nodes whose data has changed. The caller removes those that it has checked."""
        self.has_pods = self.has_nodes = False
        self.live_agents: set[str] | None = None
        """The nodes whose agent has a current Lease, or None if Leases are unknown."""
        self._silences, self._pool_labels = silences or Silences(), pool_labels or POOL_LABELS
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._node_of: dict[str, str] = {}
        self._pools: defaultdict[_PoolName, _Tally] = defaultdict(_Tally)

    def reported(self) -> list[str]:
        return [name for name, entry in self._entries.items() if entry.reports]

    def unreported(self) -> list[str]:
        return [name for name, entry in self._entries.items() if entry.node and not entry.reports]

    def gaps(self) -> Iterator[str]:
        """Say what could not be checked."""
        if unreported := self.unreported():
            yield f"nodes without a report are not audited: {first_few(unreported)}"
        if not self.has_pods:
            yield f"no Pods are given, so these are not checked: {', '.join(NEED_PODS)}"
        if not self.has_nodes:
            yield f"no Nodes are given, so these are not checked: {', '.join(NEED_NODES)}"

    def bound(self, pod_name: str) -> Pod | None:
        node = self._node_of.get(pod_name)
        return self._entries[node].pods.get(pod_name) if node else None

    def put_node(self, node: Node) -> None:
        self.has_nodes, entry = True, self._entries[node.name]
        if entry.unreadable.pop(node.name, None) or entry.node != node:
            entry.node = node
            self._touch(node.name)

    def drop_node(self, name: str) -> None:
        entry = self._entries[name]
        entry.node = None
        entry.unreadable.pop(name, None)
        self._touch(name)

    def put_report(self, report: RawReport) -> None:
        entry = self._entries[report.node_name]
        if entry.reports.get(report.kind) != report:
            entry.reports[report.kind] = report
            self._touch(report.node_name)

    def drop_report(self, kind: ReportKind, name: str) -> None:
        self._entries[name].reports.pop(kind, None)
        self._touch(name)

    def put_pod(self, pod: Pod, *, starting: bool) -> None:
        self.has_pods, name = True, pod.full_name
        if name in self._node_of:
            known = self._entries[self._node_of[name]]
            if known.pods.get(name) == pod and (name in known.starting) == starting:
                return
            self.drop_pod(name)
        if pod.node_name:
            entry = self._entries[pod.node_name]
            entry.pods[name], self._node_of[name] = pod, pod.node_name
            if starting:
                entry.starting.add(name)
            self.changed.add(pod.node_name)

    def drop_pod(self, name: str) -> None:
        if node := self._node_of.pop(name, None):
            entry = self._entries[node]
            entry.pods.pop(name, None)
            entry.unreadable.pop(name, None)
            entry.starting.discard(name)
            self.changed.add(node)
            self._forget_if_empty(node)

    def put_unreadable(self, node: str, what: Unreadable) -> None:
        if what.kind == "Pod":
            self.drop_pod(what.name)
            self.has_pods, self._node_of[what.name] = True, node
        self._entries[node].unreadable[what.name] = what
        self.changed.add(node)

    def put_liveness(self, node: str, alive: bool) -> None:
        if self.live_agents is not None and alive != (node in self.live_agents):
            self.live_agents ^= {node}
            self.changed.add(node)

    def node_data(self, name: str) -> NodeData:
        entry = self._entries.get(name) or _Entry()
        return NodeData(
            name=name,
            reports=entry.by_exactness(),
            node=entry.node,
            nodes_given=self.has_nodes,
            pods=tuple(entry.pods.values()) if self.has_pods else None,
            starting=frozenset(entry.starting),
            unreadable=tuple(entry.unreadable.values()),
            agent_alive=None if self.live_agents is None else name in self.live_agents,
            pool=Pool(*entry.pool, self._pools[entry.pool].usual()) if entry.pool else None,
        )

    def findings(self, node_data: NodeData) -> tuple[list[Finding], int]:
        """Return the findings that are not silenced, and the number that are."""
        found, annotated = findings_of(node_data), node_data.node.silenced if node_data.node else ()
        kept = [one for one in found if not self._silences.cover(one, annotated)]
        return kept, len(found) - len(kept)

    def audit(self) -> tuple[list[Finding], int]:
        results = [self.findings(self.node_data(name)) for name in sorted(self._entries)]
        return [one for found, _ in results for one in found], sum(n for _, n in results)

    def _touch(self, name: str) -> None:
        """Mark a node as changed, and its whole pool if the pool's usual settings change."""
        self.changed.add(name)
        entry = self._entries[name]
        labels = dict(entry.node.labels) if entry.node else {}
        pool = next(((key, labels[key]) for key in self._pool_labels if key in labels), None)
        settings = settings_of(entry.by_exactness())
        if (pool, settings) != (entry.pool, entry.settings):
            before = {key: self._pools[key].usual() for key in (entry.pool, pool) if key}
            if entry.pool:
                self._pools[entry.pool].members.discard(name)
                self._pools[entry.pool].votes.subtract(entry.settings.items())
            if pool:
                self._pools[pool].members.add(name)
                self._pools[pool].votes.update(settings.items())
            entry.pool, entry.settings = pool, settings
            for key, usual in before.items():
                if not self._pools[key].members:
                    del self._pools[key]
                elif self._pools[key].usual() != usual:
                    self.changed |= self._pools[key].members
        self._forget_if_empty(name)

    def _forget_if_empty(self, name: str) -> None:
        entry = self._entries[name]
        if not (entry.node or entry.reports or entry.pods or entry.unreadable):
            del self._entries[name]
