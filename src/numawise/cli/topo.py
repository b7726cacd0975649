"""`numawise topo`: what does this machine look like?"""

import shutil
import sys
from typing import Annotated

import typer

from numawise.cli.output import Format, OutputOption, show
from numawise.model.machine import Machine

_PIPE_WIDTH = 80


def topo(
    machine: Annotated[
        str | None,
        typer.Argument(
            metavar="[MACHINE]",
            help="A sysfs folder or tar archive, hwloc XML, or - for standard input. "
            "Default: this machine.",
            show_default=False,
        ),
    ] = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show a machine's sockets, NUMA nodes, memory, GPUs and NICs."""
    from numawise.formats.machine import read_machine

    found = read_machine(machine)
    show(output, _document(found), lambda: _draw(found))


def _draw(machine: Machine) -> None:
    from numawise.cli.machine_map import draw_machine

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    print(draw_machine(machine, width, unicode=unicode))


def _document(machine: Machine) -> dict[str, object]:
    nodes = {str(node.id): node for node in machine.numa_nodes}
    return {
        "numa": {key: str(node.cpus) for key, node in nodes.items()},
        "sockets": len(machine.sockets),
        "cores": len(machine.cores),
        "cpus": len(machine.cpus),
        "memory": machine.memory,
        "hugepages": dict(machine.hugepages),
        "socketCpus": {str(socket.id): str(socket.cpus) for socket in machine.sockets},
        "l3Cpus": {str(cache.id): str(cache.cpus) for cache in machine.l3_caches},
        "coreCpus": [str(core) for core in machine.cores],
        "numaMemory": {key: node.memory for key, node in nodes.items()},
        "numaHugepages": {key: dict(node.hugepages) for key, node in nodes.items()},
        "distances": {
            key: dict(zip(nodes, node.distances, strict=True))
            for key, node in nodes.items()
            if node.distances
        },
        "devices": [
            {
                "kind": device.kind,
                "address": device.address,
                "name": device.name,
                "interfaces": list(device.interfaces),
                "numa": str(device.numa),
            }
            for device in machine.pci_devices
        ],
    }
