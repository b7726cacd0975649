"""The scenario that `simulate` replays, from cluster files, watch events and CSV traces."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from numawise.cluster.gangs import groups_by_key
from numawise.cluster.newcomers import among
from numawise.formats.files.documents import SUFFIXES, files_of
from numawise.formats.files.text import Source, decode_text, read_bytes, source_name
from numawise.formats.host.collected import collected_objects, read_collected
from numawise.formats.kubelet.folders import is_copy
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item, objects_in
from numawise.formats.objects.pod_events import is_watch_event, watched_events
from numawise.formats.simulation.traces import RESERVED_CPUS, Row, events_of, host_of, parse_trace
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError, located, quoted
from numawise.model.event import PodEvent, PodSeen
from numawise.simulation.layout import ASSUMED
from numawise.simulation.scenario import Scenario, hosts_of, steps_of
from numawise.simulation.variant import MAX_NODES

_CSV_SUFFIXES = (".csv", ".tsv")
_OBJECT_KEY = re.compile(r"""(kind|apiVersion|metadata|items|object)["']?\s*:""")
_SNIFFED_BYTES = 1 << 16


def read_scenario(
    sources: Iterable[Source], watch: Callable[[Iterable[Item]], Iterable[Item]] = iter
) -> tuple[Scenario, tuple[str, ...]]:
    """Return the scenario and any warnings. The cluster's objects pass through `watch`."""
    events: list[PodEvent] = []
    machines: list[Row] = []
    pods: list[Row] = []
    warnings: list[str] = []

    def objects() -> Iterator[Item]:
        for file in chain.from_iterable(map(_files_of, sources)):
            if is_copy(file):
                collected = read_collected(os.fspath(file), None)
                warnings.extend(collected.warnings)
                yield from collected_objects(os.fspath(file), collected)
                continue
            data = read_bytes(file)
            if _is_csv(file, data):
                with located(source_name(file)):
                    trace = parse_trace(data)
                machines.extend(trace.machines)
                pods.extend(trace.pods)
                warnings.extend(f"{source_name(file)}: {one}" for one in trace.warnings)
                continue
            for item in objects_in(file, data):
                if is_watch_event(item.document):
                    with item.located():
                        events.extend(watched_events(item.document))
                else:
                    yield item

    cluster = parse_cluster(watch(objects()))
    return scenario_of(cluster, events, machines, pods), (*warnings, *cluster.warnings)


def _files_of(source: Source) -> Iterable[Source]:
    return [source] if is_copy(source) else files_of(source, SUFFIXES + _CSV_SUFFIXES)


def _is_csv(file: Source, data: bytes) -> bool:
    suffix = Path(os.fspath(file)).suffix.lower()
    if suffix in SUFFIXES + _CSV_SUFFIXES:
        return suffix in _CSV_SUFFIXES
    return not _OBJECT_KEY.search(decode_text(data[:_SNIFFED_BYTES], "replace"))


def scenario_of(
    cluster: Cluster,
    events: Sequence[PodEvent] = (),
    machines: Sequence[Row] = (),
    pods: Sequence[Row] = (),
) -> Scenario:
    cluster, events = _together(cluster, [*events, *events_of(list(pods))])
    hosts, assumptions = hosts_of(cluster)
    if len(hosts) + len(machines) > MAX_NODES:
        raise InputError(f"past the limit of {MAX_NODES:,} machines")
    hosts += map(host_of, machines)
    if not hosts:
        raise InputError("no machines found: give Nodes, node reports or a CSV list of machines")
    [(name, count)] = Counter(host.node.name for host in hosts).most_common(1)
    if count > 1:
        raise InputError(f"{count} machines are called {quoted(name)}")
    if not (steps := steps_of(cluster, events)):
        raise InputError("no pods found: give Pods, workloads, watch events or a CSV list of pods")
    assumptions += _assumptions(machines, pods)
    return Scenario(tuple(hosts), tuple(steps), tuple(assumptions), groups_by_key(cluster.others))


def _together(cluster: Cluster, events: list[PodEvent]) -> tuple[Cluster, list[PodEvent]]:
    """Look up the rules of the pods in the events, and the cluster's rules about them."""
    seen = {i: one for i, one in enumerate(events) if isinstance(one, PodSeen)}
    pods = [one.pod for one in seen.values()]
    if not any(p.peer_rules or p.volume_claims for p in (*cluster.pods, *pods)):
        return cluster, events
    cluster, pods = among(cluster, pods)
    found = {i: replace(seen[i], pod=pod) for i, pod in zip(seen, pods, strict=True)}
    return cluster, [found.get(i, one) for i, one in enumerate(events)]


def _assumptions(machines: Sequence[Row], pods: Sequence[Row]) -> Iterator[str]:
    if machines:
        yield f"Machines from CSV have {ASSUMED}. Each reserves {RESERVED_CPUS} CPUs."
    if pods:
        cpus, gpus = (
            sum(p.millicores != p.cpus * 1000 for p in pods),
            sum(p.shares_gpu for p in pods),
        )
        yield "Pods from CSV are Guaranteed, with one container."
        if cpus or gpus:
            yield f"Requests are rounded up: {cpus:,} to whole CPUs, and {gpus:,} to whole GPUs."
