"""The `numawise` command. For `--help`, command modules import what is heavy only as they run."""

import gc
import io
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

COMMANDS = (
    *("topo", "admit", "place", "explain", "collect", "capacity", "simulate", "defrag", "snapshot"),
    *("can-drain", "report", "audit", "preflight", "headroom", "scheduler", "monitor", "agent"),
    *("cri-proxy", "qrm", "manifests", "completion"),
)
"""Each command is a function or group in the module of the same name in `commands`."""
_COLLECT_EVERY = 20_000  # the default threshold rescans a large cluster too often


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


def _load(command: str) -> Any:
    name = command.replace("-", "_")
    found = getattr(import_module(f"numawise.cli.commands.{name}"), name)
    parent = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        parent.add_typer(found, name=command)
    else:
        parent.command(command)(found)
    group: Any = typer.main.get_group(parent)
    return group.commands[command]


app = typer.Typer(
    cls=_OnDemand,
    help="Predict the kubelet's NUMA decisions, and place pods where it will admit them.",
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
