"""`numawise simulate`: what if the settings, the machines or the scheduler were different?"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.views.caveats import warn_unevaluated
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    note,
    print_table,
    printable,
    show,
    warn,
    warned,
)
from numawise.cli.views.progress import progress

if TYPE_CHECKING:
    from numawise.simulation.results import Simulation

_IDLE_SHARE = 0.1
_CAUSES_SHOWN = 5


def simulate(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Files and folders: a cluster or snapshot, watch events, or CSV lists of machines"
            " and pods; - is standard input. With none, the live cluster is read.",
            show_default=False,
        ),
    ] = None,
    variants: Annotated[
        list[str] | None,
        typer.Option(
            "--variant",
            "-v",
            metavar="SETTINGS",
            help="One more column, such as restricted,pod,nps=2. May be repeated.",
        ),
    ] = None,
    common: Annotated[
        str | None,
        typer.Option("--all", metavar="SETTINGS", help="Settings for every column."),
    ] = None,
    baselines: Annotated[
        bool, typer.Option(help="Start with the columns blind and current.")
    ] = True,
    exits: Annotated[bool, typer.Option(help="Let pods leave when the input says.")] = True,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Replay pods' arrivals and exits on empty nodes, under variants side by side.

    Changes nothing. Exits with 1 if a variant cannot run.

    \b
    Settings of a variant, with commas between them:
      none, best-effort, restricted, single-numa-node    topology policy
      container, pod                                     topology scope
      static, cpu-policy=none                            CPU policy
      full-pcpus-only, full-pcpus-only=false, ...        CPU options
      reserved=4, reserved=0-1,32-33                     reserved CPUs
      nps=2, max-numa-nodes=16                           NUMA nodes per socket
      nodes=200, nodes=+10, nodes=-25%                   machines
      least-allocated, most-allocated, ...               strategy
      blind                                              schedule by totals alone
    """
    from numawise.formats.simulation.scenario import read_scenario, scenario_of
    from numawise.formats.simulation.variants import parse_variants
    from numawise.simulation import simulate as simulating

    columns = parse_variants(variants or [], common, baselines=baselines)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace)
    if sources and not source.names_a_cluster:
        scenario, warnings = read_scenario(sources, source.with_progress)
        warn(warnings)
    else:
        scenario = scenario_of(source.load())
    if not exits:
        scenario = scenario.without_exits()
    warn_unevaluated((step.pod for step in scenario.steps if not step.leaves), claims=False)
    assumed = [f"Every variant has {common}, unless it says otherwise."] if common else []
    with progress("Simulating", len(scenario.steps) * len(columns)) as advance:
        answer = simulating.simulate(scenario, columns, advance, assumed)
    show(output, replace(answer, warnings=tuple(warned)), lambda: _draw(answer))
    if any(result.error for result in answer.variants):
        raise typer.Exit(Exit.REFUSED)


def _draw_list(title: str, texts: Sequence[str]) -> None:
    import shutil
    import textwrap

    print(title)
    width = min(shutil.get_terminal_size().columns, 100)
    for line in (printable(f"- {text}") for text in texts):
        print(textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False))


def _draw(answer: "Simulation") -> None:
    from numawise.cli.views.simulation_rows import simulation_rows

    ran = [result for result in answer.variants if not result.error]
    print(f"Arrivals: {answer.arrivals:,}. Exits: {answer.exits:,}.\n")
    if ran:
        print_table(["VARIANT", *(result.name for result in ran)], simulation_rows(ran))
        print()
    for result in answer.variants:
        if result.error:
            print(printable(f"{result.name} cannot run: {result.error}"), end="\n\n")
    if causes := list(dict.fromkeys(cause for result in ran for cause in result.unpinned)):
        rest = len(causes[_CAUSES_SHOWN:])
        _draw_list(
            "Not pinned:", causes[:_CAUSES_SHOWN] + [f"{rest:,} more: see -o json"] * bool(rest)
        )
        print()
    _draw_list("Assumed:", answer.assumptions)
    sys.stdout.flush()
    cpus = [result.resources["cpu"] for result in ran]
    if answer.exits and cpus and all(u.requested < _IDLE_SHARE * u.allocatable for u in cpus):
        note("The cluster never gets a tenth full. For pressure, try --no-exits or --all nodes=1%.")
