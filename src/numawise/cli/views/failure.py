"""A pod's failure on its node, as `explain` prints it."""

import shlex
from collections import defaultdict
from typing import Any

from numawise.cli.views.decisions import shortfall_json
from numawise.cli.views.output import print_table, say
from numawise.cluster.unknown import Cause
from numawise.model.errors import first_few
from numawise.model.resources import describe_amount, format_quantity
from numawise.planning.failure import Failure, Holding

_PODS_SHOWN = 6


def failure_json(failure: Failure) -> dict[str, Any]:
    pod, found = failure.pod, failure.fit
    return {
        "node": pod.node_name,
        "reason": pod.failure,
        "explained": failure.is_explained,
        "message": _cause(failure),
        "shortfalls": [shortfall_json(s) for s in found.shortfalls]
        if found and failure.is_explained
        else [],
        "holders": [
            {
                "name": one.pod.name,
                "namespace": one.pod.namespace,
                "resource": one.resource,
                "amount": format_quantity(one.resource, one.amount),
                "numa": one.numa,
            }
            for one in failure.holdings
        ],
        "command": _command(failure),
    }


def draw_failure(failure: Failure) -> None:
    pod = failure.pod
    say(f"{pod.full_name} failed on {pod.node_name} with {pod.failure}.")
    say(f"{'Why' if failure.is_explained else 'The cause is not known'}: {_cause(failure)}")
    if not failure.is_explained and pod.failure_message:
        say(f"The kubelet said: {pod.failure_message}")
    if command := _command(failure):
        print("", "This gets what is missing, and then gives the cause:", sep="\n")
        say(f"  {command}")
    groups: defaultdict[tuple[str, int | None], list[Holding]] = defaultdict(list)
    for one in failure.holdings:
        groups[one.resource, one.numa].append(one)
    if groups:
        print()
        rows = (
            [resource, "all" if numa is None else str(numa), _holders(own)]
            for (resource, numa), own in sorted(
                groups.items(), key=lambda g: (g[0][0], g[0][1] or 0)
            )
        )
        print_table(["RESOURCE", "NUMA", "HELD THEN BY"], rows)


def _holders(own: list[Holding]) -> str:
    largest = sorted(own, key=lambda one: -one.amount)
    names = [f"{h.pod.full_name} ({describe_amount(h.resource, h.amount)})" for h in largest]
    return first_few(names, _PODS_SHOWN)


def _cause(failure: Failure) -> str:
    view, found = failure.view, failure.fit
    if view is None or found is None:
        return "its Node is not among the cluster's"
    if failure.is_explained:
        return found.message.removeprefix("not now: ")
    if view.unknown:
        return f"the node is unknown, as {view.unknown}"
    ours = "would be admitted" if found.fits else f"would get {found.reason} ({found.message})"
    return (
        f"among the pods that are still known it {ours}. Pods that have been deleted since may"
        " have been in its way, or the kubelet may have restarted"
    )


def _command(failure: Failure) -> str | None:
    """Return the command that gets the node's true state, if that is what the answer lacks."""
    view = failure.view
    if view is None or failure.is_explained:
        return None
    lacking = (
        view.unknown.cause is not Cause.KUBELET_WOULD_CRASH if view.unknown else view.approximate
    )
    return shlex.join(["numawise", "collect", view.node.name]) if lacking else None
