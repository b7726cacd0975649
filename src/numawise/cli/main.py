"""The `numawise` command. For a quick start, command modules import what is heavy as they run."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from numawise.cli.kubectl import (
    COMPLETE_VARIABLE,
    ask_for_completion,
    command_first,
    prepare_completion,
)
from numawise.cli.views.output import Exit, note, warned
from numawise.model.errors import InputError

TASKS = {
    "Find out why a pod failed or waits": {
        "explain": "Say why a pod failed or fits nowhere, and what would help.",
        "collect": "Copy a node's topology, kubelet state and pods into one file.",
        "admit": "Predict what one kubelet does with some pods, in order.",
        "topo": "Show a machine's sockets, NUMA nodes, memory, GPUs and NICs.",
    },
    "Plan": {
        "place": "Choose a node for each unbound pod.",
        "capacity": "Count how many more replicas would be admitted.",
        "defrag": "Find the fewest moves that make room, and carry them out.",
        "can-drain": "Say whether some nodes' pods would run again elsewhere.",
        "simulate": "Compare settings and machines on the same pods.",
        "headroom": "Show or estimate what nodes can lend to batch pods.",
        "snapshot": "Save a cluster as one JSON file.",
        "report": "Draw a cluster as one HTML file.",
    },
    "Check nodes": {
        "audit": "Check that node reports are true, or that pods are local.",
        "preflight": "Check that a kubelet will start with new settings.",
    },
    "Run on a cluster": {
        "agent": "Report who holds a node's CPUs and devices, and pin if asked.",
        "scheduler": "Bind pods only where their kubelet will admit them.",
        "monitor": "Audit continuously, and export the findings to Prometheus.",
        "cri-proxy": "Pin containers without NRI, or on Windows (experimental).",
        "qrm": "Serve CPU hints and allocations to Katalyst.",
    },
    "Set up": {
        "manifests": "Print CRDs, roles, alerts and other things to apply.",
        "completion": "Print a shell's completion script.",
    },
}
"""Each command is a function or group in the module of the same name in `commands`."""
COMMANDS = {name: summary for task in TASKS.values() for name, summary in task.items()}
_COLLECT_EVERY = 200_000  # the default threshold rescans a large cluster too often


class _OnDemand(TyperGroup):
    """A group that loads commands lazily, as loading all would take a third of a short run."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # A misspelt name is compared with all that are loaded.
        for name in {cmd_name} & {*COMMANDS} or COMMANDS:
            if name not in self.commands:
                self.add_command(_load(name), name)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


def _load(command: str) -> Any:
    name = command.replace("-", "_")
    found = getattr(import_module(f"numawise.cli.commands.{name}"), name)
    parent = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        parent.add_typer(found, name=command, short_help=COMMANDS[command])
    else:
        parent.command(command, short_help=COMMANDS[command])(found)
    group: Any = typer.main.get_group(parent)
    return group.commands[command]


app = typer.Typer(
    cls=_OnDemand,
    help="Predict the kubelet's NUMA decisions, and place pods where it will admit them.",
    epilog="For a command's arguments and flags, run it with --help.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"numawise {version('numawise')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Options that come before a command."""
    warned.clear()


def main(name: str = "numawise") -> None:
    gc.set_threshold(_COLLECT_EVERY)
    atexit.register(gc.freeze)  # or Python scans and frees the whole cluster on its way out
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would only spin
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    prepare_completion()
    try:
        app(command_first(sys.argv[1:]), prog_name=name, complete_var=COMPLETE_VARIABLE)
    except InputError as error:
        note(f"error: {error}")
        sys.exit(Exit.BAD_INPUT)
    except MemoryError:
        note("error: the input is too large for the memory at hand")
        sys.exit(Exit.BAD_INPUT)


def as_plugin() -> None:
    main("kubectl numawise")


def complete_plugin() -> None:
    ask_for_completion(sys.argv[1:])
    main()
