"""`numawise topo`: what does this machine look like?"""

import shutil
import sys
from typing import Annotated

import typer

from numawise.cli.options.node import MACHINE_HELP, check_one_stdin
from numawise.cli.views.output import Format, OutputOption, show, warn
from numawise.model.machine import Machine

_PIPE_WIDTH = 80


def topo(
    machine: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MACHINE]...", help=MACHINE_HELP, show_default=False),
    ] = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show a machine's sockets, NUMA nodes, memory, GPUs and NICs."""
    from numawise.formats.machines.listings.topo import topo_document
    from numawise.formats.machines.machine import describe_machine
    from numawise.formats.machines.requirements import assumptions

    check_one_stdin(machine)
    found = describe_machine(machine or ())
    show(output, topo_document(found.machine, found.assumed), lambda: _draw(found.machine))
    sys.stdout.flush()
    warn(assumptions(found))


def _draw(machine: Machine) -> None:
    from numawise.cli.views.machine_map import draw_machine

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    print(draw_machine(machine, width, unicode=unicode))
