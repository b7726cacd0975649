"""`numawise defrag`: what should move?"""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
)
from numawise.cli.options.pod_argument import POD_HELP, load_with_pods
from numawise.cli.views.caveats import warn_unevaluated
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    show,
    warn,
    warned,
)
from numawise.cli.views.progress import progress
from numawise.model.errors import InputError
from numawise.model.plan import LONGEST_SECONDS

if TYPE_CHECKING:
    from numawise.cluster.view import NodeView
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod
    from numawise.planning.subject import Subject

DEFAULT_BUDGET = 500_000
_STEP_SECONDS, _EXPIRY_SECONDS = 300, 30


def defrag(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POD] [CLUSTER]...",
            help=f"POD: {POD_HELP} Leave it out with --free-numa."
            " With no CLUSTER files, the live cluster is read.",
            show_default=False,
        ),
    ] = None,
    free_numa: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Free N more whole NUMA nodes, in place of POD."),
    ] = None,
    max_priority: Annotated[
        int | None, typer.Option(metavar="N", help="Move no pod of a higher priority than this.")
    ] = None,
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help="Also move the pods of this kind of owner. May be repeated."
        ),
    ] = None,
    move_unevaluated: Annotated[
        bool,
        typer.Option(
            "--move-unevaluated",
            help="Also move pods with rules that cannot be checked, such as an unknown volume.",
        ),
    ] = False,
    budget: Annotated[
        int, typer.Option(metavar="STEPS", min=1, help="How long to search.")
    ] = DEFAULT_BUDGET,
    apply: Annotated[
        bool, typer.Option("--apply", help="Carry the plan out, with numawise's scheduler.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="With --apply, do not ask first.")
    ] = False,
    timeout: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=1,
            max=86_400,
            help=f"With --apply, how long a step may take. [default: {_STEP_SECONDS}]",
        ),
    ] = None,
    expiry: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=2,
            max=LONGEST_SECONDS,
            help="With --apply, how long the room is kept if this command is killed or cut off."
            f" [default: {_EXPIRY_SECONDS}]",
        ),
    ] = None,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Find the fewest moves that let a waiting pod in, or that free whole NUMA nodes.

    For a workload the plan is for all its waiting pods, and for a gang its minimum.
    Changes nothing without --apply. Exits with 1 if no plan is found, or it is not carried out.
    """
    from numawise.cli.views.defrag import draw_plan, moves_json, pods_json, step_json, verdict_on
    from numawise.cli.views.kubectl_steps import commands_for, draw_commands
    from numawise.cluster.gangs import cluster_gangs
    from numawise.cluster.view import node_views
    from numawise.formats.objects.prediction import SCHEDULER_NAME
    from numawise.model.cluster import DisruptionBudget
    from numawise.planning.apply.by_hand import by_hand
    from numawise.planning.apply.checks import with_gangs_whole
    from numawise.planning.budgets import budget_warnings
    from numawise.planning.defrag.moves import effects
    from numawise.planning.defrag.outlook import taken_first, waiting_would_do
    from numawise.planning.defrag.rules import HIGHEST_USER_PRIORITY, Rules
    from numawise.planning.defrag.search import Answer, free_zones, let_in
    from numawise.planning.defrag.steps import moved
    from numawise.planning.holds import hold_on

    source = ClusterSource(arguments, kubeconfig, context, agent_namespace)
    if apply:
        _check_applying(arguments if free_numa else (arguments or [])[1:], yes)
    elif yes or timeout or expiry:
        raise InputError("--yes, --timeout and --expiry go with --apply")
    cluster, subject = _load(source, free_numa, namespace)
    pod, pods = (subject.pod, subject.pods) if subject else (None, ())
    limits = [n for n in (max_priority, *(one.priority for one in pods)) if n is not None]
    highest = min(limits, default=HIGHEST_USER_PRIORITY)
    own_gangs = subject.gangs if subject else ()
    if apply:
        _check_existing(pods, cluster)

    def rules_in(cluster: "Cluster") -> Rules:
        budgets, gangs = cluster.all(DisruptionBudget), cluster_gangs(cluster).values()
        return Rules(budgets, highest, controller or (), unevaluated=move_unevaluated, gangs=gangs)

    warn(budget_warnings(cluster.all(DisruptionBudget)))
    with progress("Searching for moves"):
        rules, views = rules_in(cluster), node_views(cluster)
        if subject and subject.fault:
            answer = Answer(None, True, None)
        elif subject:
            answer = let_in(views, pods, subject.needed, rules, budget)
        else:
            answer = free_zones(views, free_numa or 1, rules, budget)
    if not (subject and subject.fault) and (answer.steps is None or moved(answer.steps)):
        warn(waiting_would_do(views, subject, free_numa or 1))
    in_order = with_gangs_whole(views, answer.steps, own_gangs) if answer.steps else None
    plan = in_order or answer.steps or ()
    warn(taken_first(views, plan, cluster.pods))
    steps, whole = effects(views, plan)
    manual = by_hand(views, plan, cluster.pods, own_gangs, SCHEDULER_NAME)
    named = (("--kubeconfig", kubeconfig), ("--context", context))
    commands = commands_for(manual, [f"{flag}={value}" for flag, value in named if value])
    bindings = [one.step for one in steps if not one.step.evicts]
    warn_unevaluated({one.key: one for one in (*pods, *(s.pod for s in bindings))}.values())
    holds = {hold.message: one for one in reversed(pods) if (hold := hold_on(one))}
    warn(f"{one.full_name} waits in any case, as {why}" for why, one in holds.items())
    unknown = _unknown(views, pods)
    fixed = Counter(filter(None, (rules.why_fixed(p) for view in views for p in view.pods)))
    data: dict[str, object] = {
        "pod": pod and {"name": pod.name, "namespace": pod.namespace},
        "pods": subject and pods_json(subject, answer),
        "fault": (subject and subject.fault) or None,
        "found": answer.steps is not None,
        "proven": answer.proven,
        "leastMoves": answer.least,
        "withinReach": answer.within_reach or None,
        "budget": {"limit": budget, "spent": answer.spent},
        "approximate": any(one.approximation for one in steps),
        "moves": moves_json(steps),
        "steps": list(map(step_json, steps)),
        "byHand": {"commands": commands, "caveats": manual.caveats},
        "applied": None,
        "freed": [{"node": name, "numa": str(zones)} for name, zones in whole.items()],
        "fixed": dict(fixed.most_common()),
        "unknownNodes": len(unknown),
        "warnings": warned,
    }
    verdict = verdict_on(answer, subject, free_numa or 1, budget, len(unknown), len(views))
    draw = partial(draw_plan, verdict, steps, whole, fixed, unknown)
    draw_by_hand = partial(draw_commands, manual, commands)

    def draw_both() -> None:
        draw()
        draw_by_hand()

    if answer.steps is None or not apply:
        show(output, data, draw_both)
        raise typer.Exit(Exit.REFUSED if answer.steps is None else Exit.OK)
    from numawise.cli.apply.request import Request, carry_out
    from numawise.cli.views.applied import Result, draw_outcome, outcome_json

    with redirect_stdout(sys.stdout if output is Format.TABLE else sys.stderr):
        draw()
    plan = plan if any(step.evicts for step in plan) else ()
    limits = [timeout or _STEP_SECONDS, expiry or _EXPIRY_SECONDS]
    request = Request(source, plan, rules_in, whole if free_numa else {}, *limits)
    outcome = carry_out(request, has_gangs_whole=in_order is not None, confirmed=yes)
    data["applied"] = outcome_json(outcome, plan)
    show(output, data, partial(draw_outcome, outcome, plan, draw_by_hand))
    raise typer.Exit(Exit.OK if outcome.result is Result.DONE else Exit.REFUSED)


def _check_applying(files: list[str] | None, yes: bool) -> None:
    if files:
        raise InputError("--apply works only on the live cluster: give no CLUSTER files")
    if not (yes or (sys.stdin and sys.stdin.isatty())):
        raise InputError("--apply asks before it evicts, and there is no terminal: give --yes")


def _check_existing(pods: Sequence["Pod"], cluster: "Cluster") -> None:
    uids = {pod.uid for pod in cluster.pods}
    if absent := next((pod for pod in pods if pod.uid not in uids), None):
        raise InputError(
            f"--apply keeps room only for pods that wait in the cluster, unlike {absent.full_name}:"
            " create the pod or its workload, and give its name"
        )


def _load(
    source: ClusterSource, free_numa: int | None, namespace: str | None
) -> tuple["Cluster", "Subject | None"]:
    from numawise.cluster.dra.lookups import with_bound_needs

    if free_numa and namespace:
        raise InputError("--namespace goes with a POD, not with --free-numa")
    if free_numa:
        return with_bound_needs(source.load(source.objects("MOVING"))), None
    if not source.files:
        raise InputError("name the waiting POD, or give --free-numa N")
    name, *files = source.files
    cluster, subject = load_with_pods(name, replace(source, files=files), namespace, moving=True)
    nodes = {pod.full_name: pod.node_name for pod in cluster.pods if not pod.finished}
    if bound := next((pod for pod in subject.pods if nodes.get(pod.full_name)), None):
        advice = "; for the pods that wait, give its workload as KIND/NAME" * (
            len(subject.pods) > 1
        )
        where = nodes[bound.full_name]
        raise InputError(f"{bound.full_name} is not waiting: it is bound to {where}{advice}")
    return cluster, subject


def _unknown(views: Sequence["NodeView"], pods: Sequence["Pod"]) -> list["NodeView"]:
    """Return the unknown nodes that could change the plan."""
    from numawise.placement.constraints import unmet_constraint

    kinds = {pod.likeness for pod in pods}
    return [
        view
        for view in views
        if view.unknown
        if not pods
        or any(
            view.pinnable(shape).needs_alignment and not unmet_constraint(view.node, constraints)
            for shape, constraints in kinds
        )
    ]
