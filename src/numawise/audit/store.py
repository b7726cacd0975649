"""The evidence on every node, kept current one object at a time."""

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


class _File:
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
    """The settings of one pool's nodes."""

    def __init__(self) -> None:
        self.members: set[str] = set()
        self.votes: Counter[tuple[str, str]] = Counter()

    def usual(self) -> tuple[tuple[str, str], ...]:
        ranked = sorted(+self.votes, key=lambda setting: (self.votes[setting], setting))
        return tuple(sorted(dict(ranked).items()))


class AuditStore:
    def __init__(self, silences: Silences | None = None, pool_labels: Sequence[str] = ()) -> None:
        self.changed: set[str] = set()
        """The nodes whose evidence has changed. Whoever checks them takes them out."""
        self.has_pods = self.has_nodes = False
        self.live_agents: set[str] | None = None
        """None if Leases are unknown."""
        self._silences, self._pool_labels = silences or Silences(), pool_labels or POOL_LABELS
        self._files: defaultdict[str, _File] = defaultdict(_File)
        self._node_of: dict[str, str] = {}
        self._pools: defaultdict[_PoolName, _Tally] = defaultdict(_Tally)

    def reported(self) -> list[str]:
        return [name for name, file in self._files.items() if file.reports]

    def unreported(self) -> list[str]:
        return [name for name, file in self._files.items() if file.node and not file.reports]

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
        return self._files[node].pods.get(pod_name) if node else None

    def put_node(self, node: Node) -> None:
        self.has_nodes, file = True, self._files[node.name]
        if file.unreadable.pop(node.name, None) or file.node != node:
            file.node = node
            self._touch(node.name)

    def drop_node(self, name: str) -> None:
        file = self._files[name]
        file.node = None
        file.unreadable.pop(name, None)
        self._touch(name)

    def put_report(self, report: RawReport) -> None:
        file = self._files[report.node_name]
        if file.reports.get(report.kind) != report:
            file.reports[report.kind] = report
            self._touch(report.node_name)

    def drop_report(self, kind: ReportKind, name: str) -> None:
        self._files[name].reports.pop(kind, None)
        self._touch(name)

    def put_pod(self, pod: Pod, *, starting: bool) -> None:
        self.has_pods, name = True, pod.full_name
        if name in self._node_of:
            known = self._files[self._node_of[name]]
            if known.pods.get(name) == pod and (name in known.starting) == starting:
                return
            self.drop_pod(name)
        if pod.node_name:
            file = self._files[pod.node_name]
            file.pods[name], self._node_of[name] = pod, pod.node_name
            if starting:
                file.starting.add(name)
            self.changed.add(pod.node_name)

    def drop_pod(self, name: str) -> None:
        if node := self._node_of.pop(name, None):
            file = self._files[node]
            file.pods.pop(name, None)
            file.unreadable.pop(name, None)
            file.starting.discard(name)
            self.changed.add(node)
            self._forget_if_empty(node)

    def put_unreadable(self, node: str, what: Unreadable) -> None:
        if what.kind == "Pod":
            self.drop_pod(what.name)
            self.has_pods, self._node_of[what.name] = True, node
        self._files[node].unreadable[what.name] = what
        self.changed.add(node)

    def put_liveness(self, node: str, alive: bool) -> None:
        if self.live_agents is not None and alive != (node in self.live_agents):
            self.live_agents ^= {node}
            self.changed.add(node)

    def node_data(self, name: str) -> NodeData:
        file = self._files.get(name) or _File()
        return NodeData(
            name=name,
            reports=file.by_exactness(),
            node=file.node,
            nodes_given=self.has_nodes,
            pods=tuple(file.pods.values()) if self.has_pods else None,
            starting=frozenset(file.starting),
            unreadable=tuple(file.unreadable.values()),
            agent_alive=None if self.live_agents is None else name in self.live_agents,
            pool=Pool(*file.pool, self._pools[file.pool].usual()) if file.pool else None,
        )

    def findings(self, node_data: NodeData) -> tuple[list[Finding], int]:
        """Those that are not silenced, and the number that are."""
        found, annotated = findings_of(node_data), node_data.node.silenced if node_data.node else ()
        heard = [one for one in found if not self._silences.cover(one, annotated)]
        return heard, len(found) - len(heard)

    def audit(self) -> tuple[list[Finding], int]:
        """`findings` for every node, in order of name."""
        results = [self.findings(self.node_data(name)) for name in sorted(self._files)]
        return [one for found, _ in results for one in found], sum(n for _, n in results)

    def _touch(self, name: str) -> None:
        """After a change to the Node or a report, which can alter what is usual in a pool."""
        self.changed.add(name)
        file = self._files[name]
        labels = dict(file.node.labels) if file.node else {}
        pool = next(((key, labels[key]) for key in self._pool_labels if key in labels), None)
        settings = settings_of(file.by_exactness())
        if (pool, settings) != (file.pool, file.settings):
            before = {key: self._pools[key].usual() for key in (file.pool, pool) if key}
            if file.pool:
                self._pools[file.pool].members.discard(name)
                self._pools[file.pool].votes.subtract(file.settings.items())
            if pool:
                self._pools[pool].members.add(name)
                self._pools[pool].votes.update(settings.items())
            file.pool, file.settings = pool, settings
            for key, usual in before.items():
                if not self._pools[key].members:
                    del self._pools[key]
                elif self._pools[key].usual() != usual:
                    self.changed |= self._pools[key].members
        self._forget_if_empty(name)

    def _forget_if_empty(self, name: str) -> None:
        file = self._files[name]
        if not (file.node or file.reports or file.pods or file.unreadable):
            del self._files[name]
