"""`numawise headroom`: what a node offers to reclaimed pods, or what a cluster would offer."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.options.colocation import CpuMarginOption, MemoryReserveOption
from numawise.cli.options.described import MachinesOption, NodeFlags
from numawise.cli.options.node import check_one_stdin
from numawise.cli.options.usage import (
    MatchOption,
    Measured,
    Prometheus,
    PrometheusOption,
    StepOption,
    TokenFileOption,
    WindowOption,
    load_measured,
)
from numawise.cli.views.headroom import Json, draw_terms, pair, terms_json
from numawise.cli.views.output import Exit, Format, OutputOption, note, printable, show
from numawise.colocation.thresholds import Thresholds
from numawise.model.errors import InputError, first_few, quoted
from numawise.model.resources import Resources

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster

_USUAL = Thresholds()


def headroom(
    node: Annotated[
        str | None, typer.Argument(metavar="[NODE]", help="The node's name. Not with --estimate.")
    ] = None,
    sources: ClusterArgument = None,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate",
            help="Work out what all nodes would offer once managed. Usage comes from the metrics"
            " API, or from PodMetrics and NodeMetrics among the files.",
        ),
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            "--node",
            metavar="NAME",
            help="With --estimate, only this node, with its terms. May be repeated.",
        ),
    ] = None,
    prometheus: PrometheusOption = None,
    window: WindowOption = None,
    step: StepOption = None,
    token_file: TokenFileOption = None,
    match: MatchOption = None,
    cpu_margin: CpuMarginOption = _USUAL.cpu_margin,
    memory_reserve: MemoryReserveOption = _USUAL.memory_reserve,
    machine: MachinesOption = None,
    kubelet_config: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Those nodes' kubelet settings, as for `admit`."),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show what a node offers to batch pods, or estimate what a cluster would offer.

    Changes nothing. Without --estimate, exits with 1 if the offer is stale or absent.
    """
    source = ClusterSource(
        sources, kubeconfig, context, agent_namespace, NodeFlags(machine, kubelet_config)
    )
    history = Prometheus(prometheus, window, step, token_file, match)
    thresholds = Thresholds(cpu_margin=cpu_margin, memory_reserve=memory_reserve)
    if estimate:
        if node is not None:
            if node != "-" and not set(node) & set("./\\") and not _exists(node):
                raise InputError(f"{node}: no such file; to estimate one node, give --node {node}")
            source = replace(source, files=[node, *(sources or ())])
        check_one_stdin(source.files, machine, kubelet_config, [token_file or ""])
        _show_estimate(load_measured(source, history), only or [], thresholds, source, output)
    elif only or source.nodes or history != Prometheus() or thresholds != _USUAL:
        raise InputError("--node and the flags for usage, thresholds and machines need --estimate")
    elif node is None:
        raise InputError("give a NODE, or --estimate for what the whole cluster would offer")
    elif _is_cluster(node):
        raise InputError(f"{node} is no node's name: give a NODE before it, or --estimate")
    else:
        _show_offer(node, load_measured(source, history, asks=False), source, output)


def _is_cluster(node: str) -> bool:
    """A file or folder may well be named after its node, so that alone does not tell."""
    is_dump = node.endswith((".json", ".yaml", ".yml", ".tar.gz")) and _exists(node)
    return is_dump or node == "-" or "/" in node


def _exists(name: str) -> bool:
    return len(name) > 253 or Path(name).exists()  # the reader says what is wrong with a long one


def _check_names(wanted: list[str], cluster: "Cluster") -> None:
    names = [one.name for one in cluster.nodes]
    for node in (one for one in wanted if one not in names):
        raise InputError(f"there is no node {quoted(node)}; the nodes are {first_few(names, 5)}")


def _estimate(
    measured: Measured, only: list[str], thresholds: Thresholds, source: ClusterSource
) -> Json:
    from numawise.cli.views.estimate import estimate_json
    from numawise.colocation.forecast import forecasts, set_aside

    cluster, moments = measured.cluster, measured.moments
    chosen = tuple(node for node in cluster.nodes if not only or node.name in only)
    found = forecasts(replace(cluster, nodes=chosen), moments, thresholds, source.nodes.given)
    return estimate_json(found, moments, measured.workload_of, *set_aside(cluster, moments))


def _show_estimate(
    measured: Measured,
    only: list[str],
    thresholds: Thresholds,
    source: ClusterSource,
    output: Format,
) -> None:
    from numawise.cli.views.estimate import draw_estimate

    _check_names(only, measured.cluster)
    answer = _estimate(measured, only, thresholds, source)
    show(output, answer, lambda: draw_estimate(answer))


def _show_offer(node: str, measured: Measured, source: ClusterSource, output: Format) -> None:
    from numawise.cluster.view import headroom_report

    cluster = measured.cluster
    _check_names([node], cluster)
    report = headroom_report(one for one in cluster.reports if one.node_name == node)
    found = report.headroom if report else None
    here = (
        pod.shape.requests for pod in cluster.pods if pod.node_name == node and not pod.finished
    )
    answer: Json = {
        "node": node,
        "report": report.kind if report else None,
        "stale": bool(found and found.stale),
        "offer": pair(found.total) if found else None,
        "requested": pair(Resources.total(here)) if cluster.pods else None,
        **terms_json(found),
    }

    def draw() -> None:
        if found is None:
            _draw_no_offer(node, measured, source)
        elif found.stale:
            cause = "its usage data is stale. Its agent's log says why."
            print(f"{printable(node)} offers nothing: {cause}")
            note("`numawise headroom --estimate` works from other usage data.")
        else:
            draw_terms(answer)
            if not answer["terms"]:
                note(f"A {answer['report']} does not carry the terms of the sum.")

    show(output, answer, draw)
    if found is None or found.stale:
        raise typer.Exit(Exit.REFUSED)


def _draw_no_offer(node: str, measured: Measured, source: ClusterSource) -> None:
    from numawise.cli.views.estimate import in_words

    print(f"{printable(node)} offers nothing: no current report of it has headroom.")
    answer = _estimate(measured, [node], _USUAL, source)
    if not answer["nodes"][0]["unknown"] and (measured.cluster.pods or measured.moments):
        basis = "from the usage given" if measured.moments else "with every pod at its request"
        print(f"An estimate {basis}: once managed, it would offer {in_words(answer['total'])}.")
    print("`numawise headroom --estimate` shows what it would offer on real usage, read-only.")
    note("Its agent offers some with --manage --reclaim, which re-pins running pods.")
