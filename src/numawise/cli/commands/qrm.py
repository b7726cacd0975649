"""`numawise qrm`: a CPU plugin for Katalyst's QoS resource manager."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from numawise.cli.options.node import MachineOption
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet


def qrm(
    reserved_cpus: Annotated[
        str,
        typer.Option(
            metavar="LIST", help="One or more CPUs that are never exclusive, such as 0-1."
        ),
    ],
    socket: Annotated[
        str,
        typer.Option(metavar="PATH", help="The socket to serve, in the caller's plugin folder."),
    ],
    state_dir: Annotated[Path, typer.Option(metavar="DIR", help="The folder of our checkpoint.")],
    machine: MachineOption = None,
) -> None:
    """Serve CPU hints and allocations to Katalyst, in place of its native policy."""
    if sys.platform == "win32":
        raise InputError("qrm needs Unix sockets, so it does not run on Windows")

    from numawise.formats.machines.machine import CPU_LAYOUT, describe_machine
    from numawise.host.endpoints import parse_endpoint
    from numawise.qrm.service import plugin_setup, run_plugin
    from numawise.service import run_service

    with located("--socket"):
        # A path stays relative, since a socket's may have only about 100 bytes.
        path = Path(parse_endpoint(socket) if ":/" in socket else socket)
    found = describe_machine(machine or ())
    with located(found.name):
        found.require(CPU_LAYOUT, "pinning")
    with located("--reserved-cpus"):
        setup = plugin_setup(found.machine, IdSet.parse(reserved_cpus))
    run_service("qrm", lambda: run_plugin(setup, path, state_dir))
