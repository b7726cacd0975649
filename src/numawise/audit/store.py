"""The audit's data on every node, updated one object at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from numawise.audit.agreement import settings_of
from numawise.audit.claim_store import ClaimStore
from numawise.audit.node_data import NodeData, Pool
from numawise.audit.rules import NEED_CLAIMING_PODS, NEED_NODES, NEED_PODS, findings_of
from numawise.audit.silence import Silences
from numawise.cluster.unknown import (
    SILENT_AGENT,
    Cause,
    WhyUnknown,
    internal_error,
    is_silent,
    unreadable_node,
)
from numawise.cluster.view import NodeView, in_bind_order, node_view
from numawise.model.cluster import POOL_LABELS, Node, Report, ReportKind
from numawise.model.dra import Claim, Slice
from numawise.model.errors import first_few
from numawise.model.finding import Finding
from numawise.model.pod import Pod
from numawise.model.raw_report import RawReport, Unreadable
from numawise.model.resources import NO_RESOURCES

_PoolName = tuple[str, str]


class Audit(NamedTuple):
    findings: list[Finding]
    silenced: int
    unknown: dict[str, Cause]
    """Every unknown node, silenced or not."""


class _Entry:
    def __init__(self) -> None:
        self.node: Node | None = None
        self.reports: dict[ReportKind, RawReport] = {}
        self.decoded: dict[ReportKind, Report | WhyUnknown] = {}
        """Each report as the scheduler reads it, or why it cannot."""
        self.pods: dict[str, Pod] = {}
        self.unreadable_pods: dict[str, Pod] = {}
        self.starting: set[str] = set()
        self.unreadable: dict[str, Unreadable] = {}
        self.pool: _PoolName | None = None
        self.settings: dict[str, str] = {}

    def by_exactness(self) -> tuple[RawReport, ...]:
        return tuple(self.reports[kind] for kind in ReportKind if kind in self.reports)

    def view(self, name: str, agent_alive: bool, built: NodeView | None) -> NodeView | WhyUnknown:
        """Build the view that the scheduler would, so that the two cannot disagree."""
        if unreadable := self.unreadable.get(name):
            return unreadable_node(unreadable.cause)
        if is_silent(self.decoded, agent_alive):
            return SILENT_AGENT
        reports = [one for one in self.decoded.values() if isinstance(one, Report)]
        ignored = [one for one in self.decoded.values() if isinstance(one, WhyUnknown)]
        pods = in_bind_order([*self.pods.values(), *self.unreadable_pods.values()])
        node = self.node or Node(name=name, allocatable=NO_RESOURCES)
        if built and not (built.dra or ignored) and (built.node, built.pods) == (node, (*pods,)):
            return built
        try:
            return node_view(node, reports, pods, ignored)
        except Exception as error:
            return internal_error(error)


class _Tally:
    """The number of nodes in one pool that have each value of each setting."""

    def __init__(self) -> None:
        self.members: set[str] = set()
        self.votes: Counter[tuple[str, str]] = Counter()
        self.usual: tuple[tuple[str, str], ...] = ()

    def recount(self) -> bool:
        """Find the usual settings again, and tell whether they changed."""
        ranked = sorted(+self.votes, key=lambda setting: (self.votes[setting], setting))
        before, self.usual = self.usual, tuple(sorted(dict(ranked).items()))
        return self.usual != before


class AuditStore:
    def __init__(self, silences: Silences | None = None, pool_labels: Sequence[str] = ()) -> None:
        self.changed: set[str] = set()
        """The nodes whose data has changed. The caller removes those that it has checked."""
        self.has_pods = self.has_nodes = False
        self.live_agents: set[str] | None = None
        """The nodes whose agent has a current Lease, or None if Leases are unknown."""
        self.claims = ClaimStore()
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
        has_claims = bool(self.claims.nodes())
        if unreported := self.unreported():
            how = "audited only for their claims" if has_claims else "not audited"
            yield f"nodes without a report are {how}: {first_few(unreported)}"
        if not self.has_pods:
            rules = NEED_PODS + NEED_CLAIMING_PODS * has_claims
            yield f"no Pods are given, so these are not checked: {', '.join(rules)}"
        if missing := self.claims.missing():
            yield f"ResourceClaims that pods use but were not read: {first_few(missing)}"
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

    def put_report(self, report: RawReport, decoded: Report | WhyUnknown) -> None:
        """Store a report as it is written, and as the scheduler reads it or why it cannot."""
        entry, kind = self._entries[report.node_name], report.kind
        if (entry.reports.get(kind), entry.decoded.get(kind)) != (report, decoded):
            entry.reports[kind], entry.decoded[kind] = report, decoded
            self._touch(report.node_name)

    def drop_report(self, kind: ReportKind, name: str) -> None:
        self._entries[name].reports.pop(kind, None)
        self._entries[name].decoded.pop(kind, None)
        self._touch(name)

    def put_pod(self, pod: Pod, *, starting: bool) -> None:
        self.has_pods, name = True, pod.full_name
        if name in self._node_of:
            known = self._entries[self._node_of[name]]
            if known.pods.get(name) == pod and (name in known.starting) == starting:
                return
            self.drop_pod(name)
        self._put_claiming(name, pod)
        if pod.node_name:
            entry = self._entries[pod.node_name]
            entry.pods[name], self._node_of[name] = pod, pod.node_name
            if starting:
                entry.starting.add(name)
            self.changed.add(pod.node_name)

    def _put_claiming(self, name: str, pod: Pod | None) -> None:
        if self.claims.is_used or (pod and pod.claims):
            self.changed |= self.claims.put_pod(name, pod)

    def put_slice(self, name: str, new: Slice | None) -> None:
        self.changed |= self.claims.put_slice(name, new)

    def put_claim(self, namespace: str, name: str, new: Claim | None) -> None:
        self.changed |= self.claims.put_claim((namespace, name), new)

    def drop_pod(self, name: str) -> None:
        self._put_claiming(name, None)
        if node := self._node_of.pop(name, None):
            entry = self._entries[node]
            entry.pods.pop(name, None)
            entry.unreadable.pop(name, None)
            entry.unreadable_pods.pop(name, None)
            entry.starting.discard(name)
            self.changed.add(node)
            self._forget_if_empty(node)

    def put_unreadable(self, node: str, what: Unreadable, pod: Pod | None = None) -> None:
        """Store a malformed Node or Pod. `pod` is what could be read of the latter."""
        if what.kind == "Pod":
            self.drop_pod(what.name)
            self.has_pods, self._node_of[what.name] = True, node
        self._entries[node].unreadable[what.name] = what
        if pod:
            self._entries[node].unreadable_pods[what.name] = pod
        self.changed.add(node)

    def put_liveness(self, node: str, alive: bool) -> None:
        if self.live_agents is not None and alive != (node in self.live_agents):
            self.live_agents ^= {node}
            self.changed.add(node)

    def node_data(self, name: str, built: NodeView | None = None) -> NodeData:
        entry = self._entries.get(name) or _Entry()
        alive = None if self.live_agents is None else name in self.live_agents
        exists = entry.node or (entry.reports and not self.has_nodes)
        view = entry.view(name, alive is not False, built) if exists else None
        ours = entry.reports.get(ReportKind.NODE_TOPOLOGY)
        machine = ours.pinning.machine if ours and ours.zones else None
        return NodeData(
            name=name,
            reports=entry.by_exactness(),
            node=entry.node,
            nodes_given=self.has_nodes,
            pods=tuple(entry.pods.values()) if self.has_pods else None,
            starting=frozenset(entry.starting),
            unreadable=tuple(entry.unreadable.values()),
            agent_alive=alive,
            pool=Pool(*entry.pool, self._pools[entry.pool].usual) if entry.pool else None,
            unknown=view.unknown if isinstance(view, NodeView) else view,
            view=view if isinstance(view, NodeView) else None,
            dra=self.claims.on(name, machine, entry.pods.values()),
        )

    def is_silenced(self, rule: str, node_data: NodeData) -> bool:
        annotated = node_data.node.silenced if node_data.node else ()
        return self._silences.cover(rule, node_data.name, annotated)

    def findings(self, node_data: NodeData) -> tuple[list[Finding], int]:
        """Return the findings that are not silenced, and the number that are."""
        found = findings_of(node_data)
        kept = [one for one in found if not self.is_silenced(one.rule, node_data)]
        return kept, len(found) - len(kept)

    def audit(self, views: Iterable[NodeView] = ()) -> Audit:
        """`views` that were built from the same objects save building most of them again."""
        findings, silenced, unknown = [], 0, {}
        built = {view.node.name: view for view in views}
        for name in sorted({*self._entries, *self.claims.nodes()}):
            node_data = self.node_data(name, built.get(name))
            kept, left_out = self.findings(node_data)
            findings += kept
            silenced += left_out
            if node_data.unknown:
                unknown[node_data.name] = node_data.unknown.cause
        return Audit(findings, silenced, unknown)

    def _touch(self, name: str) -> None:
        """Mark a node as changed, and its whole pool if the pool's usual settings change."""
        self.changed.add(name)
        entry = self._entries[name]
        labels = dict(entry.node.labels) if entry.node else {}
        pool = next(((key, labels[key]) for key in self._pool_labels if key in labels), None)
        settings = settings_of(entry.by_exactness())
        if (pool, settings) != (entry.pool, entry.settings):
            affected = {key for key in (entry.pool, pool) if key}
            if entry.pool:
                self._pools[entry.pool].members.discard(name)
                self._pools[entry.pool].votes.subtract(entry.settings.items())
            if pool:
                self._pools[pool].members.add(name)
                self._pools[pool].votes.update(settings.items())
            entry.pool, entry.settings = pool, settings
            for key in affected:
                if not self._pools[key].members:
                    del self._pools[key]
                elif self._pools[key].recount():
                    self.changed |= self._pools[key].members
        self._forget_if_empty(name)

    def _forget_if_empty(self, name: str) -> None:
        entry = self._entries[name]
        if not (entry.node or entry.reports or entry.pods or entry.unreadable):
            del self._entries[name]
