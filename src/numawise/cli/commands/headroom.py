"""`numawise headroom`: what a node offers to reclaimed pods, and each term of the sum."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.views.output import Exit, Format, OutputOption, note, print_table, printable, show
from numawise.model.errors import InputError, quoted
from numawise.model.resources import (
    NO_RESOURCES,
    RECLAIMED,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
    describe_amount,
)

if TYPE_CHECKING:
    from numawise.model.cluster import Cluster

Json = dict[str, Any]

_KEYS = {RECLAIMED_MILLICPU: "millicpu", RECLAIMED_MEMORY: "memory"}
_MEANINGS = {
    "capacity": "",
    "reserved": "never offered",
    "exclusive": "held by dedicated containers",
    "pools": "the CPUs of named pools",
    "system": "used outside pods (CPU: beyond the reserved)",
    "services": "used by pods that are not reclaimed",
    "waiting": "what services would add if they did not wait for a CPU",
    "margin": "room for their load to rise",
    "requests": "requested beyond that, by new, unmeasured or NUMA-bound pods",
    "rounding": "to whole cores and steps of memory",
    "settling": "spare, but not yet for long enough",
}


def headroom(
    node: Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")],
    sources: ClusterArgument = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show what a node offers to reclaimed pods, and each term of the sum."""
    cluster = ClusterSource(sources, kubeconfig, context, agent_namespace).load()
    if node not in (names := [one.name for one in cluster.nodes]):
        some = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
        raise InputError(f"there is no node {quoted(node)}; the nodes are {some}")
    answer = _answer(node, cluster)
    show(output, answer, lambda: _draw(answer))
    if answer["offer"] is None or answer["stale"]:
        raise typer.Exit(Exit.REFUSED)


def _answer(node: str, cluster: "Cluster") -> Json:
    from numawise.cluster.view import headroom_report

    report = headroom_report(one for one in cluster.reports if one.node_name == node)
    found = report.headroom if report else None
    here = (
        pod.shape.requests for pod in cluster.pods if pod.node_name == node and not pod.finished
    )
    answer: Json = {
        "node": node,
        "report": report.kind if report else None,
        "stale": bool(found and found.stale),
        "offer": _pair(found.total) if found else None,
        "requested": _pair(sum(here, NO_RESOURCES)) if cluster.pods else None,
        "terms": {},
        "numa": {
            str(numa): {"offer": _pair(offer), "terms": {}}
            for numa, offer in (found.by_numa if found else ())
        },
    }
    order = {name: place for place, name in enumerate(_MEANINGS)}
    for term in sorted(found.terms if found else (), key=lambda t: order.get(t.name, len(order))):
        for part in answer, answer["numa"][str(term.numa)]:
            pair = part["terms"].setdefault(term.name, _pair(NO_RESOURCES))
            pair[_KEYS[term.resource]] += term.amount
    return answer


def _pair(amounts: Resources) -> dict[str, int]:
    return {key: amounts.amount(resource) for resource, key in _KEYS.items()}


def _draw(answer: Json) -> None:
    node = printable(answer["node"])
    if answer["offer"] is None:
        print(f"{node} offers nothing: no current report of it has headroom.")
        note("Its agent offers some with --manage --reclaim.")
        return
    if answer["stale"]:
        print(f"{node} offers nothing: its usage data is stale. Its agent's log says why.")
        return
    parts = {"TOTAL": answer}
    if len(answer["numa"]) > 1:
        parts |= {f"NUMA {numa}": part for numa, part in answer["numa"].items()}
    for resource in RECLAIMED:
        print_table([_KEYS[resource].upper(), *parts, ""], _rows(answer, parts, resource))
        print(end="\n" * (resource != RECLAIMED[-1]))
    if not answer["terms"]:
        note(f"A {answer['report']} does not carry the terms of the sum.")


def _rows(answer: Json, parts: dict[str, Json], resource: str) -> list[list[str]]:
    def cell(pair: dict[str, int] | None) -> str:
        return describe_amount(resource, pair[key] if pair else 0)

    key, rows = _KEYS[resource], []
    for name, total in answer["terms"].items():
        if total[key]:
            cells = [cell(part["terms"].get(name)) for part in parts.values()]
            rows.append(
                [name if name == "capacity" else f"- {name}", *cells, _MEANINGS.get(name, "")]
            )
    short = any(
        sum(pair[key] * (-1 if name == "capacity" else 1) for name, pair in part["terms"].items())
        > 0
        for part in answer["numa"].values()
    )
    offers = [cell(part["offer"]) for part in parts.values()]
    rows.append(["= offer", *offers, "no NUMA node goes below 0" * short])
    if answer["requested"]:
        blanks = [""] * (len(parts) - 1)
        rows.append(
            ["requested", cell(answer["requested"]), *blanks, "by reclaimed pods on the node"]
        )
    return rows
