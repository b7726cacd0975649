"""One column of a simulation: what differs from the cluster as it is."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.kubelet.setup import reserved_cpus, startup_errors
from numawise.admission.kubelet.startup import check_manageable
from numawise.model.cluster import HOSTNAME
from numawise.model.errors import InputError, located
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, KubeletConfig, Scope, TopologyPolicy
from numawise.model.resources import CPU, Resources
from numawise.model.state import NodeSetup
from numawise.placement.index.strategy import Strategy
from numawise.simulation.layout import with_numa_per_socket
from numawise.simulation.scenario import Host

MAX_NODES = 50_000
OPTION_GATES = ("CPUManagerPolicyAlphaOptions", "CPUManagerPolicyBetaOptions")


class NodeCount(Struct, frozen=True):
    number: int
    percent: bool = False
    relative: bool = False

    def of(self, present: int) -> int:
        amount = round(present * self.number / 100) if self.percent else self.number
        return present + amount if self.relative else amount


class Variant(Struct, frozen=True, kw_only=True):
    """Overrides of the nodes' settings. None leaves a setting as each node has it."""

    name: str = ""
    blind: bool = False
    strategy: Strategy | None = None
    policy: TopologyPolicy | None = None
    scope: Scope | None = None
    cpu_policy: CpuPolicy | None = None
    options_on: frozenset[CpuOption] = frozenset()
    options_off: frozenset[CpuOption] = frozenset()
    reserved: IdSet | int | None = None
    numa_per_socket: int | None = None
    max_numa_nodes: int | None = None
    nodes: NodeCount | None = None


def hosts_under(variant: Variant, hosts: Sequence[Host]) -> list[Host]:
    """Apply the variant, or raise InputError naming a node that cannot be built or started."""

    @cache
    def changed(setup: NodeSetup) -> NodeSetup:
        return _setup_under(variant, setup)

    result = []
    for host in _resized(hosts, variant.nodes.of(len(hosts))) if variant.nodes else hosts:
        with located(f"node {host.node.name}"):
            setup = changed(host.setup)
        node = replace(host.node, allocatable=setup.allocatable)
        result.append(replace(host, node=node, setup=setup))
    return result


def _resized(hosts: Sequence[Host], count: int) -> list[Host]:
    """Drop or copy machines at even steps through each kind, which keeps the mix."""
    if not 1 <= count <= MAX_NODES:
        raise InputError(f"that makes {count:,} nodes, and there can be 1 to {MAX_NODES:,}")
    kinds: dict[NodeSetup, list[int]] = {}
    for i, host in enumerate(hosts):
        kinds.setdefault(host.setup, []).append(i)
    by_kind = [i for members in kinds.values() for i in members]
    picks = sorted(by_kind[(2 * n + 1) * len(hosts) // (2 * count)] for n in range(count))
    return [
        _copy(hosts[i], n) if n and picks[n - 1] == i else hosts[i] for n, i in enumerate(picks)
    ]


def _copy(host: Host, number: int) -> Host:
    name = f"{host.node.name}+{number}"  # no real node has a plus in its name
    residents = tuple(replace(pod, uid=f"{pod.key}+{number}") for pod in host.residents)
    labels = tuple((key, name if key == HOSTNAME else value) for key, value in host.node.labels)
    return replace(host, node=replace(host.node, name=name, labels=labels), residents=residents)


def _setup_under(variant: Variant, setup: NodeSetup) -> NodeSetup:
    # A report that leaves settings out can look unable to start, though its kubelet runs.
    excused = {one.rule for one in startup_errors(setup.machine, setup.config)}
    if variant.reserved is not None:
        excused -= {"NothingReserved"} if not variant.reserved else set()
    if variant.numa_per_socket:
        setup = with_numa_per_socket(setup, variant.numa_per_socket)
    config = _config_under(variant, setup.config)
    if setup.managed:
        check_manageable(config)
    for failure in startup_errors(setup.machine, config):
        if failure.rule not in excused:
            raise failure.error()
    reserved, allocatable = setup.reserved_cpus, setup.allocatable
    if variant.reserved is not None or config.cpu_policy is not setup.config.cpu_policy:
        reserved = reserved_cpus(setup.machine, config) or reserved
    if variant.reserved is not None:
        reserved = reserved if variant.reserved else EMPTY
        allocatable |= {CPU: len(setup.machine.cpus - reserved) * 1000}
    return replace(setup, config=config, reserved_cpus=reserved, allocatable=allocatable)


def _config_under(variant: Variant, config: KubeletConfig) -> KubeletConfig:
    if variant.cpu_policy is CpuPolicy.NONE:
        config = replace(config, cpu_options=frozenset())
    if variant.options_on:
        gates = dict(config.feature_gates) | dict.fromkeys(OPTION_GATES, True)
        config = replace(config, feature_gates=frozenset(gates.items()))
    if isinstance(variant.reserved, IdSet):
        config = replace(config, reserved_cpus=variant.reserved)
    elif variant.reserved is not None:
        config = replace(
            config,
            reserved_cpus=EMPTY,
            kube_reserved=config.kube_reserved | {CPU: variant.reserved * 1000},
            system_reserved=Resources(config.system_reserved | {CPU: 0}),
        )
    return replace(
        config,
        topology_policy=variant.policy or config.topology_policy,
        scope=variant.scope or config.scope,
        cpu_policy=variant.cpu_policy or config.cpu_policy,
        cpu_options=(config.cpu_options | variant.options_on) - variant.options_off,
        max_numa_nodes=variant.max_numa_nodes or config.max_numa_nodes,
    )
