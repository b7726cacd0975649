"""The plans of `defrag`, as JSON and as text."""

import sys
from collections import Counter

from numawise.cli.views.claims import with_devices
from numawise.cli.views.decisions import caveats_json
from numawise.cli.views.output import note_approximate, print_table, say
from numawise.cli.views.unknown import draw_unknown
from numawise.cluster.view import NodeView
from numawise.model.errors import counted
from numawise.model.idset import IdSet
from numawise.model.resources import describe_amount, format_quantity
from numawise.planning.defrag.moves import Effect
from numawise.planning.defrag.search import Answer
from numawise.planning.subject import Subject


def pods_json(subject: Subject, answer: Answer) -> dict[str, int | None]:
    return {
        "waiting": len(subject.pods),
        "needed": subject.needed.count,
        "fitNow": None if subject.fault else answer.fit_now,
    }


def moves_json(steps: list[Effect]) -> list[dict[str, object]]:
    bound = {one.step.pod.key: one for one in steps if one.fit}
    return [
        {
            "name": one.step.pod.name,
            "namespace": one.step.pod.namespace,
            "from": _place(one),
            "to": _place(bound[one.step.pod.key]),
            "frees": {name: format_quantity(name, n) for name, n in one.frees.items()},
        }
        for one in steps
        if one.step.evicts
    ]


def step_json(one: Effect) -> dict[str, object]:
    return {
        "action": one.step.action,
        "name": one.step.pod.name,
        "namespace": one.step.pod.namespace,
        **_place(one),
        "aligned": one.fit.aligned if one.fit else None,
        "message": _result(one),
        **caveats_json(one.fit),
    }


def _place(one: Effect) -> dict[str, object]:
    return {"node": one.step.node, "numa": str(one.numa) or None}


def _result(one: Effect) -> str:
    if one.fit:
        return with_devices(one.fit.message, one.fit)
    amounts = ", ".join(f"{describe_amount(name, n)} {name}" for name, n in one.frees.items())
    return f"frees {amounts or 'room for a pod'}" + (f" (NUMA {one.numa})" if one.numa else "")


def verdict_on(
    answer: Answer, subject: Subject | None, zones: int, budget: int, unknown: int, nodes: int
) -> str:
    """Without a `subject`, the aim is to free `zones` NUMA nodes. `unknown` counts nodes."""
    if subject and subject.fault:
        return f"No moves can let {subject.pod.full_name} in, as {subject.fault}."
    aim = _aim(subject) if subject else f"free {counted(zones, 'more NUMA node')}"
    if answer.steps is None and unknown == nodes:
        text = f"It is unknown what would {aim}, as every node is unknown."
    else:
        left_out = f" That leaves out {counted(unknown, 'unknown node')}." * bool(unknown)
        text = _finding(answer, aim, budget) + left_out
    return text + (_without_moves(subject, answer) if subject else "")


def _aim(subject: Subject) -> str:
    name, waiting, needed = subject.pod.full_name, len(subject.pods), subject.needed.count
    if waiting == 1:
        return f"let {name} in"
    if needed == waiting:
        return f"let {waiting:,} pods in ({name} and {waiting - 1:,} more)"
    return f"let in the {counted(needed, 'pod')} that gang {subject.gangs[0].name} needs"


def _finding(answer: Answer, aim: str, budget: int) -> str:
    caveat = (
        f"The budget of {counted(budget, 'step')} ran out, and any plan needs at least"
        f" {counted(answer.least or 0, 'move')}. A larger --budget searches on."
    )
    if answer.steps is None:
        text = f"No moves can {aim}." if answer.proven else f"No plan found to {aim}. {caveat}"
        if short := "; ".join(map(str, answer.short)):
            text += f" The cluster has too little left in total ({short})."
        elif answer.obstacle:
            text += f" As things are, the nearest miss is {answer.obstacle}."
        return text + f" There is a plan for {answer.within_reach:,}." * bool(answer.within_reach)
    if not (moves := sum(step.evicts for step in answer.steps)):
        return f"No move is needed to {aim}."
    proof = "That is proven minimal." if answer.proven else f"That is not proven minimal. {caveat}"
    return f"{counted(moves, 'move')} would {aim}. {proof}"


def _without_moves(subject: Subject, answer: Answer) -> str:
    if (needed := subject.needed.count) == 1 or answer.fit_now == needed:
        return ""
    return f" Without moves, {answer.fit_now:,} of {needed:,} fit{'s' * (answer.fit_now == 1)}."


def draw_plan(
    verdict: str,
    steps: list[Effect],
    whole: dict[str, IdSet],
    fixed: Counter[str],
    unknown: list[NodeView],
) -> None:
    say(verdict)
    rows = [
        [str(n), step.action, step.pod.full_name, step.node, _result(one)]
        for n, one in enumerate(steps, 1)
        for step in [one.step]
    ]
    if rows:
        print()
        print_table(["STEP", "DO", "POD", "NODE", "RESULT"], rows)
    if whole:
        print()
        print_table(["NODE", "NUMA NODES FREED"], ([n, str(zones)] for n, zones in whole.items()))
    if fixed:
        print()
        print_table(["MAY NOT MOVE", "PODS"], ([why, f"{n:,}"] for why, n in fixed.most_common()))
    draw_unknown(unknown, "`numawise explain POD --machine FILE`")
    sys.stdout.flush()
    note_approximate("steps", (one.approximation for one in steps))
