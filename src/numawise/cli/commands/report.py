"""`numawise report`: the fleet, its waiting pods and findings, and a simulation, on one page."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from numawise.cli.commands.snapshot import check_destination, write_whole
from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ContextOption,
    KubeconfigOption,
    checked,
    cluster_objects,
)
from numawise.cli.views.output import Format, note
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster
    from numawise.model.finding import Finding

Placed = tuple[str, dict[str, Any]]


def report(
    sources: ClusterArgument = None,
    save: Annotated[
        str,
        typer.Option("--save", "--output", "-o", metavar="FILE", help="- is standard output."),
    ] = "numawise-report.html",
    simulation: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="What `simulate -o json` printed. With no CLUSTER, --context or --kubeconfig,"
            " the page has only this.",
        ),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Write one HTML file that works offline: heat map, holders, waiting pods and findings."""
    from datetime import UTC, datetime

    from numawise.cli.views.page.render import render
    from numawise.formats.simulation.results import read_simulation

    if save in list(Format):
        raise InputError(f"a report is always HTML; for a file named {save}, give ./{save}")
    if simulation == "-" and "-" in (sources or ()):
        raise InputError("standard input can hold the simulation or the cluster, but not both")
    if save != "-":
        check_destination(save, [*(sources or ()), *filter(None, [simulation])])
    simulated = None if simulation is None else read_simulation(simulation)
    cluster, findings = None, list["Finding"]()
    if sources or kubeconfig or context or agent_namespace or not simulated:
        objects = cluster_objects(sources, kubeconfig, context, agent_namespace)
        cluster, findings = _audited(objects, sources)
    made = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    page = render(cluster, findings, simulated, made).encode(errors="replace")
    if save == "-":
        sys.stdout.buffer.write(page)
    else:
        write_whole(save, page)
        note(f"Saved to {save}.")


def _audited(
    objects: Iterable[Placed], sources: list[str] | None
) -> tuple["Cluster", list["Finding"]]:
    """One pass, since standard input and a live cluster cannot be read twice alike."""
    from numawise.audit.store import AuditStore
    from numawise.formats.files.documents import collector_paused
    from numawise.formats.objects.audit import enter
    from numawise.formats.objects.cluster import parse_cluster
    from numawise.formats.snapshot.envelope import SILENT_AGENT

    store, silent = AuditStore(), []

    def entered() -> Iterator[Placed]:
        for place, document in objects:
            if "variants" in document and "kind" not in document:
                raise InputError(f"{place}: give a simulation with --simulation")
            yield place, document
            if document.get("kind") == SILENT_AGENT:
                silent.append(document["metadata"].get("name"))
            else:
                enter(store, document.get("kind", ""), document)

    with collector_paused():
        cluster = checked(parse_cluster(entered()), sources)  # a malformed report is a finding
    if silent:
        store.live_agents = set(store.reported()).difference(silent)
    return cluster, store.audit()[0]
