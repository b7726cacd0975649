"""The `numawise` command. Command modules import what is heavy inside their functions."""

import io
import sys
from typing import Annotated

import typer

from numawise.cli.admit import admit
from numawise.cli.agent import agent
from numawise.cli.audit import audit
from numawise.cli.capacity import capacity
from numawise.cli.cri_proxy import cri_proxy
from numawise.cli.defrag import defrag
from numawise.cli.explain import explain
from numawise.cli.headroom import headroom
from numawise.cli.kubectl import (
    COMPLETE_VARIABLE,
    ask_for_completion,
    command_first,
    completion,
    prepare_completion,
)
from numawise.cli.manifests import manifests
from numawise.cli.monitor import monitor
from numawise.cli.output import Exit, note
from numawise.cli.place import place
from numawise.cli.preflight import preflight
from numawise.cli.qrm import qrm
from numawise.cli.report import report
from numawise.cli.scheduler import scheduler
from numawise.cli.simulate import simulate
from numawise.cli.snapshot import snapshot
from numawise.cli.topo import topo
from numawise.model.errors import InputError

app = typer.Typer(
    help="Predict the kubelet's NUMA decisions, and place pods where it will admit them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(topo)
app.command()(admit)
app.command()(place)
app.command()(explain)
app.command()(capacity)
app.command()(simulate)
app.command()(defrag)
app.command()(snapshot)
app.command()(report)
app.command()(audit)
app.command()(preflight)
app.command()(headroom)
app.command()(scheduler)
app.command()(monitor)
app.add_typer(manifests, name="manifests")
app.command()(agent)
app.command()(cri_proxy)
app.command()(qrm)
app.command()(completion)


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


def main(name: str = "numawise") -> None:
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
