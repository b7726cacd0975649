"""--machine, --kubelet-config and --devices for a cluster's nodes that lack our agent."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import Struct
from msgspec.structs import replace

from numawise.cli.options.node import load_settings
from numawise.cli.views.output import warn
from numawise.model.errors import InputError, first_few, located
from numawise.model.kubelet import KubeletConfig

if TYPE_CHECKING:
    from numawise.cluster.described import Given
    from numawise.formats.machines import machine as machines
    from numawise.formats.objects.items import Item
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod

MAX_KUBELETS_ASKED = 500

MachinesOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="The machine of nodes without our agent: a file from `collect`, or as for `admit`.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="Those nodes' kubelet settings, as for `admit`. [default: their /configz]",
    ),
]
OfferOption = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="Those nodes' devices, as for `admit`.")
]


Live = tuple[str | None, str | None]
"""A kubeconfig and a context."""


class NodeFlags(Struct, frozen=True, dict=True):
    machine: list[str] | None = None
    kubelet_config: list[str] | None = None
    devices: list[str] | None = None

    def __bool__(self) -> bool:
        return bool(self.machine or self.kubelet_config or self.devices)

    def objects(self, files: Sequence[str]) -> Iterator["Item"]:
        """Yield the files' objects. If they have no node, the flags make up those of their pods."""
        from numawise.formats.kubelet.folders import is_copy
        from numawise.formats.objects.items import read_objects
        from numawise.model.cluster import ReportKind

        has_nodes, bound = not self.machine, dict[str, None]()
        for file in files:
            if len(files) > 1 and Path(file).is_file() and not Path(file).stat().st_size:
                warn([f"{file}: it is empty; did the command that wrote it fail?"])
            for item in self._collected(file) if is_copy(file) else read_objects([file]):
                yield item
                if not (has_nodes := has_nodes or item.kind in ("Node", *ReportKind)):
                    bound[item.text("spec", "nodeName")] = None
        if not has_nodes:
            yield from self._made_up(list(filter(None, bound)))

    def _collected(self, file: str) -> Iterator["Item"]:
        from numawise.formats.host.collected import collected_objects, read_collected

        found = read_collected(file, self._config)
        warn(found.warnings)
        return collected_objects(file, found)

    def _made_up(self, names: list[str]) -> Iterator["Item"]:
        from numawise.admission.kubelet.setup import node_setup
        from numawise.formats.objects.items import Item
        from numawise.formats.reports.node_topology_setup import quantities

        given = self.given
        setups = {one.node_name: one.state.setup for one in given.collected}
        if not setups and given.config and given.machine_under:
            setup = node_setup(given.machine_under(given.config), given.config, given.devices or ())
            setups = dict.fromkeys(names or ["node"], setup)
        if setups:
            warn(["no Node objects given: totals come from --machine, with no labels or taints"])
        for name, setup in setups.items():
            info = {"kubeletVersion": setup.config.version}
            status = {"allocatable": quantities(setup.allocatable), "nodeInfo": info}
            yield Item("Node", {"kind": "Node", "metadata": {"name": name}, "status": status})

    def applied(self, cluster: "Cluster", pods: Sequence["Pod"], live: Live | None) -> "Cluster":
        own = [pod.node_name for pod in pods if pod.node_name]
        own += [report.node_name for report in cluster.reports if not report.is_exact]
        if not self and not (live and own):
            return cluster
        from numawise.cluster.described import described
        from numawise.formats.machines.requirements import check_pods

        given = self.given
        if self.machine:
            check_pods(self._machine, pods)
        names = {node.name for node in cluster.nodes}
        if absent := [one.node_name for one in given.collected if one.node_name not in names]:
            warn([f"the cluster lacks {first_few(absent)}, so only its machine and settings count"])
        if live and given.config is None:
            exact = (*given.collected, *(one for one in cluster.reports if one.is_exact))
            asked = dict.fromkeys([*own, *(node.name for node in cluster.nodes if self)])
            known = {one.node_name for one in exact}
            given = replace(given, served=_served(live, [n for n in asked if n in names - known]))
        cluster = described(cluster, given)
        warn(cluster.warnings)
        return cluster

    @cached_property
    def _config(self) -> KubeletConfig | None:
        if not self.kubelet_config:
            return None
        from numawise.formats.kubelet.config import parse_kubelet_config

        settings = load_settings(self.kubelet_config, None)
        warn(settings.warnings)
        with located(settings.name):
            return replace(parse_kubelet_config(settings.values), version=settings.version)

    @cached_property
    def _copies(self) -> list[str]:
        from numawise.formats.kubelet.folders import has_kubelet_state

        return list(filter(has_kubelet_state, self.machine or ()))

    @cached_property
    def _machine(self) -> "machines.Description":
        """Each file from `collect` is a node of its own, so only the first describes the others."""
        from numawise.formats.machines.machine import describe_machine

        return describe_machine([one for one in self.machine or () if one not in self._copies[1:]])

    @cached_property
    def given(self) -> "Given":
        from numawise.cluster.described import Given
        from numawise.formats.host.collected import read_collected
        from numawise.formats.kubelet.devices import load_devices, read_devices
        from numawise.formats.machines.requirements import assumptions, machine_for

        if not self.machine:
            listed = tuple(one for file in self.devices or () for one in read_devices(file))
            return Given(config=self._config, devices=listed or None)
        found = self._machine
        devices, about_devices = load_devices(self.devices, found, has_state=bool(self._copies))
        collected = [read_collected(file, self._config, devices) for file in self._copies]
        if devices is None and collected:
            devices = collected[0].report.state.setup.devices
        warn([*assumptions(found), *about_devices, *(w for one in collected for w in one.warnings)])
        return Given(
            machine=found.machine,
            machine_under=cache(partial(machine_for, found)),
            sized=not found.assumed.keys() & {"memory", "hugepages"},
            config=self._config,
            devices=devices,
            collected=tuple(one.report for one in collected),
        )


def _served(live: Live, nodes: list[str]) -> dict[str, KubeletConfig]:
    from numawise.formats.kubelet.config import parse_kubelet_config
    from numawise.kube.live import served_settings

    configs, failures = {}, dict[str, list[str]]()
    if rest := nodes[MAX_KUBELETS_ASKED:]:
        failures[f"only {MAX_KUBELETS_ASKED} kubelets are asked"] = rest
    replies = served_settings(*live, nodes[:MAX_KUBELETS_ASKED])
    any_name = re.compile("|".join(map(re.escape, sorted(replies, key=len, reverse=True))))
    for name, reply in replies.items():
        try:
            if not isinstance(reply, dict):
                raise InputError(any_name.sub("NODE", str(reply)))
            configs[name] = parse_kubelet_config(reply)
        except InputError as error:
            failures.setdefault(str(error), []).append(name)
    warn(
        f"the settings of {first_few(names)} are not known, so give --kubelet-config: {cause}"
        for cause, names in list(failures.items())[:3]
    )
    return configs
