"""`numawise report`: the fleet, its waiting pods and findings, and a simulation, on one page."""

import sys
from collections.abc import Iterator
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
from numawise.cli.options.destination import check_destination, write_whole
from numawise.cli.views.output import Format, note
from numawise.cli.views.progress import progress
from numawise.model.errors import InputError

if TYPE_CHECKING:
    from numawise.audit.store import AuditStore
    from numawise.formats.objects.items import Item
    from numawise.model.cluster import Cluster


def report(
    sources: ClusterArgument = None,
    save: Annotated[
        str,
        typer.Option(
            "--save",
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write; - is standard output.",
        ),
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
    from numawise.formats.files.documents import collector_paused
    from numawise.formats.simulation.results import read_simulation

    if save in list(Format):
        raise InputError(f"a report is always HTML; for a file named {save}, give ./{save}")
    if simulation == "-" and "-" in (sources or ()):
        raise InputError("standard input can hold the simulation or the cluster, but not both")
    if save != "-":
        check_destination(save, [*(sources or ()), *filter(None, [simulation])])
    simulated = None if simulation is None else read_simulation(simulation)
    audited = None
    source = ClusterSource(sources, kubeconfig, context, agent_namespace)
    if sources or source.names_a_cluster or not simulated:
        audited = _audited(source)
    made = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    with progress("Drawing the page"), collector_paused():
        page = render(audited, simulated, made).encode(errors="replace")
    if save == "-":
        sys.stdout.buffer.write(page)
    else:
        write_whole(save, page)
        note(f"Saved to {save}.")


def _audited(source: ClusterSource) -> tuple["Cluster", "AuditStore"]:
    """Load and audit in one pass: standard input and a live cluster cannot be reread."""
    from numawise.audit.store import AuditStore
    from numawise.formats.objects.audit import AuditReader

    reader = AuditReader(store := AuditStore())

    def entered() -> Iterator["Item"]:
        for item in source.objects():
            if not item.kind and "variants" in item.document:
                raise InputError(f"{item.place}: give a simulation with --simulation")
            yield (item := replace(item, live=True))  # a malformed report is a finding
            reader.add(item)

    cluster = source.load(entered())
    reader.finish()
    return cluster, store
