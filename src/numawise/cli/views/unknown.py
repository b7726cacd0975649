"""Unknown nodes as the commands print them."""

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from numawise.cli.views.output import say
from numawise.model.errors import first_few

if TYPE_CHECKING:
    from numawise.cluster.view import NodeView


def collect_advice(node: str, usage: str) -> str:
    """Name the command that copies a node's facts. In `usage`, FILE stands for what it saves."""
    name = shlex.quote(node or "NODE")
    use = usage.replace("FILE", shlex.quote(f"{node or 'NODE'}.tar.gz"))
    return f"run `numawise collect {name}`, and then {use}"


def draw_unknown(views: Iterable["NodeView"], usage: str) -> None:
    """Say what would make these nodes known. `usage` is how the command takes a collected file."""
    names: dict[tuple[str, str], list[str]] = {}
    unreported = []
    for view in views:
        if why := view.unknown:
            names.setdefault((why.cause, why.remedy), []).append(view.node.name)
            unreported += [] if view.states else [view.node.name]
    if names:
        print("\nUnknown nodes may have room. `numawise audit` has the details:")
    for (cause, remedy), nodes in names.items():
        say(f"- {cause} on {first_few(nodes, 1 if nodes[2:] else 2)}: {remedy}")
    if unreported:
        say(f"With nothing installed, {collect_advice(unreported[0], usage)}.")
