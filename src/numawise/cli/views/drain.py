"""The answers of `can-drain`, as JSON and as text."""

import shlex
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from numawise.cli.views.output import note, note_approximate, print_table, printable, say
from numawise.cli.views.unknown import draw_unknown
from numawise.cluster.view import NodeView
from numawise.model.errors import counted, first_few
from numawise.model.pod import Pod
from numawise.placement.gang import Seat
from numawise.planning.defrag.steps import Step, moved
from numawise.planning.drain.answer import Drain
from numawise.planning.drain.caveats import Caveat
from numawise.planning.drain.orders import Orders
from numawise.planning.drain.stranded import NAMED_CLAIM, Stranded

_ROWS = 10
_ORDERS = {
    Orders.EVERY: "in every order of arrival",
    Orders.TRIED: "in each order of arrival that was tried, though there are more",
    Orders.SOME: "only in some orders of arrival",
    Orders.STEERED: "only if their nodes are chosen by hand",
    Orders.NONE_TRIED: "in no order of arrival that was tried",
    Orders.NONE: "in no order of arrival",
}
_OUTCOMES = {"yes": "would strand no pod", "no": "would strand pods", "unknown": "may strand pods"}
Json = dict[str, object]


def node_entries(drain: Drain) -> list[Json]:
    """Give each of the nodes that go together an entry, with its own pods."""
    return [_entry(name, drain, [name]) for name in drain.nodes]


def set_entries(drains: Mapping[str, Drain]) -> list[Json]:
    return [_entry(name, drain, drain.nodes) for name, drain in drains.items()]


def _entry(name: str, drain: Drain, nodes: Sequence[str]) -> Json:
    own = set(nodes)
    stranded = [one for one in drain.stranded if drain.homes[one.pod.key] in own]
    seats = [seat for seat in drain.seats if drain.homes[seat.pod.key] in own]
    steps = drain.plan.steps if drain.plan else None
    return {
        "name": name,
        "fits": not stranded,
        "stranded": [
            _named(one.pod) | {"reason": _reason(one), "cause": one.cause, "unknown": one.unknown}
            for one in stranded
        ],
        "answer": _answer(stranded),
        "nodes": nodes,
        "orders": drain.orders,
        "placed": list(map(_seat, seats)),
        "workingOrder": list(map(_seat, drain.working)) or None,
        "moves": None if steps is None else _moves(steps),
        "steps": None if steps is None else list(map(_step, steps)),
        "proven": drain.plan and drain.plan.search.proven,
        "ordersAfterMoves": drain.plan and drain.plan.then,
        "approximate": any(seat.fit.approximate for seat in seats),
        "caveats": list(map(str, drain.caveats)),
    }


def _named(pod: Pod) -> Json:
    return {"name": pod.name, "namespace": pod.namespace}


def _seat(seat: Seat) -> Json:
    where = {"node": seat.node, "numa": str(seat.fit.numa) or None, "aligned": seat.fit.aligned}
    return _named(seat.pod) | where


def _step(step: Step) -> Json:
    return {"action": step.action, **_named(step.pod), "node": step.node}


def _moves(steps: Sequence[Step]) -> list[Json]:
    return [_named(pod) | {"from": old, "to": new} for pod, old, new in _routes(steps)]


def _routes(steps: Sequence[Step]) -> list[tuple[Pod, str, str]]:
    targets = {step.pod.key: step.node for step in steps if not step.evicts}
    return [(step.pod, step.node, targets[step.pod.key]) for step in steps if step.evicts]


def _reason(one: Stranded) -> str:
    return f"{one.cause}: {one.message}"


def _answer(stranded: Collection[Stranded]) -> str:
    if not stranded:
        return "yes"
    return "unknown" if all(one.unknown for one in stranded) else "no"


def _table(headers: list[str], rows: Iterable[list[str]], most: int = _ROWS) -> None:
    if rows := list(rows):
        print()
        print_table(headers, rows[:most])
        if rows[most:]:
            print(f"... and {len(rows) - most:,} more, which -o json lists.")


def draw_one(drain: Drain, views: Sequence[NodeView], *, lost: bool) -> None:
    say(_verdict(drain, f"{'losing' if lost else 'draining'} {first_few(drain.nodes)}"))
    _table(["STRANDED", "WHY"], _stranded_rows(drain.stranded), 5 * _ROWS)
    if not drain.stranded:
        rows = ([seat.pod.full_name, seat.node, seat.fit.message] for seat in drain.seats)
        _table(["POD", "NEW NODE", "RESULT"], rows, 2 * _ROWS)
    if drain.working:
        print("\nAll have room if they are bound like this:")
        rows = ([str(n), s.pod.full_name, s.node] for n, s in enumerate(drain.working, 1))
        _table(["TURN", "POD", "NODE"], rows, 5 * _ROWS)
    if drain.plan:
        print("", printable(_plan(drain)), sep="\n")
        _table(["STEP", "DO", "POD", "NODE"], _step_rows(drain), 5 * _ROWS)
    _mind(list(map(str, drain.caveats)))
    _footnotes([drain], views)


def _verdict(drain: Drain, doing: str) -> str:
    pods, answer = counted(len(drain.homes), "pod"), _answer(drain.stranded)
    if not drain.homes:
        return f"Yes: {doing} moves no pod."
    orders = _ORDERS[drain.orders]
    if answer == "yes":
        ending = f", {orders}." if len(drain.homes) > 1 else "."
        return f"Yes: after {doing}, {pods} would run again elsewhere{ending}"
    verb = "would" if answer == "no" and drain.orders is not Orders.SOME else "may"
    text = f"{answer.title()}: {doing} {verb} strand {len(drain.stranded):,} of {pods}."
    if len(drain.homes) == 1 or drain.orders in (Orders.EVERY, Orders.TRIED):
        return text
    return f"{text} The replacements have {'known ' * (answer == 'unknown')}room together {orders}."


def _stranded_rows(stranded: Iterable[Stranded]) -> Iterator[list[str]]:
    above = None
    for one in stranded:
        yield [one.pod.full_name, "as above" if one.message == above else _reason(one)]
        above = one.message


def _step_rows(drain: Drain) -> Iterator[list[str]]:
    steps = (drain.plan and drain.plan.steps) or ()
    for number, step in enumerate(steps, 1):
        is_own = step.pod.key in drain.homes
        yield [str(number), "replace" if is_own else step.action, step.pod.full_name, step.node]


def _plan(drain: Drain) -> str:
    plan = drain.plan
    assert plan is not None
    if plan.steps is not None:
        count = counted(len(moved(plan.steps)), "move")
        text = (
            f"{count} would make room, which is {'not ' * (not plan.search.proven)}proven minimal."
        )
        if plan.then is None:
            return f"{text} The steps must be taken in this order, during the drain."
        return f"{text} If that is done first, all fit {_ORDERS[plan.then]}."
    if short := "; ".join(map(str, plan.search.short)):
        return f"No moves can make room. The other nodes have too little left in total ({short})."
    if plan.search.proven:
        if any(one.cause == NAMED_CLAIM for one in drain.stranded):
            return "No moves can make room while the named claim is allocated."
        known = " on the known nodes" * any(one.unknown for one in drain.stranded)
        return f"No moves can make room{known}."
    return "No moves were found that make room. A larger --budget searches on."


def draw_each(
    drains: Mapping[str, Drain], views: Sequence[NodeView], label: str | None, cluster: str
) -> None:
    """`cluster` is the arguments that read the cluster."""
    counts = Counter(_answer(one.stranded) for one in drains.values())
    what = f"{counted(len(drains), 'value')} of {label}" if label else counted(len(drains), "node")
    parts = (f"{counts[answer]:,} {words}" for answer, words in _OUTCOMES.items() if counts[answer])
    say(f"Of {what}, each lost by itself, {', '.join(parts)}.")
    orders = Counter(one.orders for one in drains.values())
    if tried := sum(one.orders is Orders.TRIED and not one.stranded for one in drains.values()):
        print(f"For {tried:,} of those that strand none, not every order of arrival was tried.")
    if some := orders[Orders.SOME]:
        print(f"For {some:,} of those that strand some, that depends on the order of arrival.")
    failing = {name: one for name, one in drains.items() if one.stranded}
    rows = (
        [name, f"{len(one.stranded):,} of {len(one.homes):,}", first.pod.full_name, _reason(first)]
        for name, one in failing.items()
        for first in one.stranded[:1]
    )
    _table(["LOST", "STRANDED", "SUCH AS", "WHY"], rows)
    if len(failing) > _ROWS:
        causes = Counter(one.cause for drain in failing.values() for one in drain.stranded)
        _table(["CAUSE", "PODS"], ([cause, f"{n:,}"] for cause, n in causes.most_common()))
    helps = ([name, _help(one)] for name, one in failing.items() if one.plan)
    _table(["LOST", "WHAT WOULD HELP FIRST"], helps)
    noted: dict[str, dict[str, list[Caveat]]] = {}
    for name, drain in drains.items():
        for caveat in drain.caveats:
            noted.setdefault(caveat.text, {}).setdefault(name, []).append(caveat)
    _mind(list(map(_shared_caveat, noted.values())))
    _footnotes(drains.values(), views)
    if failing:
        name = next((name for name, one in failing.items() if not one.plan), next(iter(failing)))
        flags = ["--by", f"{label}={name}"] if label else ["--lost", "--node", name]
        command = f"numawise can-drain {shlex.join(flags)} {cluster}"
        note(f"For all the stranded pods and the moves of one, run: {command.rstrip()}")


def _shared_caveat(by_name: Mapping[str, Sequence[Caveat]]) -> str:
    """Word one kind of caveat for all that have it. Its details may differ between them."""
    first, *rest = (one for own in by_name.values() for one in own)
    about = "such as " * any(one != first for one in rest) + first.about
    return f"for {first_few([*by_name], 1)}, {first.text} ({about})"


def _help(drain: Drain) -> str:
    if not (drain.plan and drain.plan.steps):
        return _plan(drain)
    return "Move " + first_few([f"{p.full_name} to {n}" for p, _, n in _routes(drain.plan.steps)])


def _mind(caveats: list[str]) -> None:
    if caveats:
        print("\nMind that:", *(printable(f"- {text}") for text in caveats), sep="\n")


def _footnotes(drains: Collection[Drain], views: Sequence[NodeView]) -> None:
    if any(one.unknown for drain in drains for one in drain.stranded):
        draw_unknown(views, "add `--machine FILE`")
    sys.stdout.flush()
    causes = {view.node.name: view.approximation for view in views}
    seats = (seat for drain in drains for seat in drain.seats if seat.fit.approximate)
    note_approximate("placements", (causes[seat.node] for seat in seats))
