"""`numawise can-drain`: would the pods of these nodes run again elsewhere?"""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import astuple

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.options.described import MachinesOption, NodeFlags, OfferOption, SettingsOption
from numawise.cli.options.scoring import ShapeOption, StrategyOption, WeightsOption, scoring_of
from numawise.cli.views.caveats import warn_about_nodes, warn_unevaluated
from numawise.cli.views.output import Exit, Format, OutputOption, note, show, warn, warned
from numawise.cli.views.progress import progress
from numawise.model.errors import InputError, first_few, quoted
from numawise.placement.index.strategy import DEFAULT_STRATEGY

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster

_BUDGET, _SHARED_BUDGET = 500_000, 50_000
_FILE_ENDINGS = ".json", ".yaml", ".yml", ".gz"


def can_drain(
    sources: ClusterArgument = None,
    node: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME...",
            help="Drain these nodes together. Repeat it, or put commas or spaces between names.",
            show_default=False,
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL[=VALUE]",
            help="Try the loss of each zone or rack that LABEL names, or of one.",
        ),
    ] = None,
    lost: Annotated[
        bool, typer.Option("--lost", help="The nodes fail, so no disruption budget is asked.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="STEPS",
            min=0,
            help=f"How long to search for moves; 0 skips it. [default: {_BUDGET} for one answer,"
            f" {_SHARED_BUDGET} shared among several]",
        ),
    ] = None,
    machine: MachinesOption = None,
    kubelet_config: SettingsOption = None,
    devices: OfferOption = None,
    strategy: StrategyOption = DEFAULT_STRATEGY,
    weights: WeightsOption = None,
    shape: ShapeOption = None,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Say whether everything on some nodes would run again elsewhere.

    With no --node, try the loss of each node in turn. Changes nothing.
    Exits with 1 if a pod would be stranded, or may be.
    """
    from numawise.cli.views import drain as view
    from numawise.cluster.dra.lookups import with_bound_needs
    from numawise.cluster.view import node_views
    from numawise.model.cluster import DisruptionBudget
    from numawise.planning.budgets import budget_warnings
    from numawise.planning.defrag.steps import recreated
    from numawise.planning.drain.answer import drains

    if node and by is not None:
        raise InputError("give --node or --by, not both: --by tries every value of the label")
    scoring = scoring_of(strategy, weights, shape)
    words = list(filter(_may_be_name, sources or ()))
    if words and not node:
        raise InputError(f"{words[0]}: no such file; to drain a node, give --node {words[0]}")
    files = [word for word in sources or () if word not in words]
    flags = NodeFlags(machine, kubelet_config, devices)
    source = ClusterSource(files, kubeconfig, context, agent_namespace, flags)
    cluster = with_bound_needs(_load(source, words))
    sets = _sets(cluster, node, words, files) if node else _each(cluster, by)
    asked = {name for names in sets.values() for name in names}
    cluster = source.described(
        cluster, [recreated(p) for p in cluster.pods if p.node_name in asked]
    )
    views, lost = node_views(cluster), lost or not node
    warn(() if lost else budget_warnings(cluster.all(DisruptionBudget)))
    if budget is None:
        budget = _BUDGET if len(sets) == 1 else _SHARED_BUDGET
    with progress("Trying nodes", len(sets)) as advance:
        found = drains(cluster, views, [*sets.values()], scoring, budget, advance, lost=lost)
    answers = dict(zip(sets, found, strict=True))
    seats = [seat for one in found for seat in one.seats]
    warn_unevaluated({seat.pod.key: seat.pod for seat in seats}.values())
    chosen = {seat.node for seat in seats}
    warn_about_nodes(one for one in views if one.node.name in chosen)
    entries = view.node_entries(found[0]) if node else view.set_entries(answers)
    data = {
        "nodes": entries,
        "fits": not any(one.stranded for one in found),
        "lost": lost,
        "by": by,
        "unlabelled": _unlabelled(cluster, by.partition("=")[0]) if by else [],
        "unknownNodes": sum(one.unknown is not None for one in views),
        "warnings": warned,
    }
    if node or (by and "=" in by):
        show(output, data, lambda: view.draw_one(found[0], views, lost=lost))
    else:
        chosen_strategy = [strategy] if strategy is not DEFAULT_STRATEGY else None
        scores = {"--strategy": chosen_strategy, "--weights": weights, "--shape": shape}
        show(output, data, lambda: view.draw_each(answers, views, by, _as_typed(source, scores)))
        if output is Format.TABLE and cluster.all(DisruptionBudget):
            note("A loss asks no disruption budget. To ask about a drain, give --node NAME.")
    if not data["fits"]:
        raise typer.Exit(Exit.REFUSED)


def _may_be_name(word: str) -> bool:
    is_path = "/" in word or os.sep in word or word.endswith(_FILE_ENDINGS)
    return not (word == "-" or is_path or os.path.lexists(word))


def _load(source: ClusterSource, words: list[str]) -> "Cluster":
    try:
        return source.load(source.objects("MOVING"))
    except InputError as error:
        if source.files or not words:
            raise
        taken = f"{quoted(words[-1])} is no file, so it was taken for a node of the live cluster"
        raise InputError(f"{error} ({taken})") from None


def _sets(
    cluster: "Cluster", given: list[str], words: list[str], files: list[str]
) -> dict[str, list[str]]:
    known = {one.name for one in cluster.nodes}
    if both := known.intersection(files):
        name = min(both)
        raise InputError(f"{name} is a node and a path: write --node {name}, or ./{name}")
    parts = (part.strip() for one in (*given, *words) for part in one.split(","))
    if not (names := list(dict.fromkeys(filter(None, parts)))):
        raise InputError("--node: the name is empty")
    for name in names:
        if name not in known:
            what = "no such node or file" if name in words else "no such node"
            raise InputError(
                f"--node: {quoted(name)}: {what}; the cluster has {first_few(sorted(known))}"
            )
    return {"": names}


def _each(cluster: "Cluster", by: str | None) -> dict[str, list[str]]:
    if by is None:
        return {one.name: [one.name] for one in cluster.nodes}
    label, is_one, wanted = by.partition("=")
    sets: dict[str, list[str]] = {}
    for one in cluster.nodes:
        if (value := dict(one.labels).get(label)) is not None:
            sets.setdefault(value, []).append(one.name)
    if not sets:
        keys = sorted({key for one in cluster.nodes for key, _ in one.labels})
        hint = f"; they have {first_few(keys, 8)}" * bool(keys)
        raise InputError(f"--by: no node has the label {quoted(label)}{hint}")
    if is_one and wanted not in sets:
        values = first_few(sorted(sets), 8)
        raise InputError(f"--by: no node has {quoted(by)}; they have {values}")
    if rest := _unlabelled(cluster, label):
        warn([f"nodes without the label {label} stay up in every answer: {first_few(rest)}"])
    return {wanted: sets[wanted]} if is_one else dict(sorted(sets.items()))


def _unlabelled(cluster: "Cluster", label: str) -> list[str]:
    return [one.name for one in cluster.nodes if label not in dict(one.labels)]


def _as_typed(source: ClusterSource, scores: Mapping[str, Sequence[str] | None]) -> str:
    """Return the arguments that read the same cluster again, and choose the same nodes."""
    flags = source.nodes
    options = {
        **scores,
        "--kubeconfig": [source.kubeconfig],
        "--context": [source.context],
        "--agent-namespace": [source.agent_namespace],
        **dict(zip(("--machine", "--kubelet-config", "--devices"), astuple(flags), strict=True)),
    }
    given = (f"{flag}={one}" for flag, values in options.items() for one in values or () if one)
    return shlex.join([*given, *(source.files or ())])
