"""`numawise snapshot`: a cluster in one file, without what decisions do not need."""

import sys
from typing import Annotated

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.options.destination import check_destination, write_whole
from numawise.cli.views.output import note
from numawise.cli.views.progress import progress
from numawise.model.errors import InputError


def snapshot(
    sources: ClusterArgument = None,
    save: Annotated[
        str | None,
        typer.Option(
            "--save",
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write. [default: standard output]",
        ),
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", "--anonymize", help="Replace names, UIDs and labels.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Save a cluster as one JSON file that other commands accept as CLUSTER.

    It has no environment values, arguments, images or secrets.
    """
    from numawise.formats.snapshot.anonymous import anonymised
    from numawise.formats.snapshot.contents import take_snapshot
    from numawise.formats.snapshot.envelope import encode_snapshot

    if save in ("-", "json"):  # other commands take -o json
        save = None
    elif save in ("yaml", "table"):
        raise InputError(f"a snapshot is always JSON; for a file named {save}, give ./{save}")
    if save is not None:
        check_destination(save, sources)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace)
    taken = take_snapshot(source.objects("MOVING"), keep_bad_reports=True)
    cluster = source.checked(taken.cluster)
    with progress("Writing the snapshot"):
        data = encode_snapshot(
            anonymised(taken) if anonymise else taken.objects, anonymised=anonymise
        )
    if save is None:
        sys.stdout.buffer.write(data)
    else:
        write_whole(save, data)
        note(f"Saved to {save}. Nodes: {len(cluster.nodes):,}. Pods: {len(cluster.pods):,}.")
