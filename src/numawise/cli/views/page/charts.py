"""The geometry of a simulation's charts."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from msgspec import Struct

from numawise.cli.views.simulation_rows import resource_label, whole_units
from numawise.simulation.results import Result, Sample, Simulation

WIDTH, HEIGHT = 440, 160


class Part(Struct, frozen=True):
    start: float
    width: float
    """`start` and `width` are in percent."""
    amount: int


class Bars(Struct, frozen=True):
    title: str
    labels: tuple[str, ...]
    rows: list[tuple[str, list[Part]]]


class Lines(Struct, frozen=True):
    title: str
    top: int
    steps: int
    points: list[str]


def bar_charts(results: Sequence[Result]) -> Iterator[Bars]:
    pods = [(r.name, (r.placed or 0, r.refused or 0, r.waiting or 0)) for r in results]
    yield _bars("Pods", ("placed", "refused", "left waiting"), pods)
    for name in dict.fromkeys(name for result in results for name in result.resources):
        rows = []
        for result in results:
            if usage := result.resources.get(name):
                usable = usage.allocatable - usage.requested - usage.stranded
                amounts = usage.requested, usage.stranded, usable
                rows.append((result.name, tuple(whole_units(name, amount) for amount in amounts)))
        yield _bars(f"{resource_label(name)} at the peak", ("in use", "stranded", "usable"), rows)


def _bars(title: str, labels: tuple[str, ...], rows: Sequence[tuple[str, Sequence[int]]]) -> Bars:
    scale = 100 / max(1, *(sum(amounts) for _, amounts in rows))

    def parts(amounts: Sequence[int]) -> list[Part]:
        starts = zip(accumulate(amounts, initial=0), amounts, strict=False)
        return [Part(round(at * scale, 2), round(max(n, 0) * scale, 2), n) for at, n in starts]

    return Bars(title, labels, [(name, parts(amounts)) for name, amounts in rows])


def line_charts(simulation: Simulation, results: Sequence[Result]) -> Iterator[Lines]:
    steps = max(simulation.arrivals + simulation.exits, 1)

    def lines(title: str, value: Callable[[Sample], int]) -> Lines:
        top = _round_up(max((value(s) for r in results for s in r.timeline), default=0))
        points = [
            " ".join(
                f"{s.step / steps * WIDTH:.1f},{HEIGHT - value(s) / top * HEIGHT:.1f}"
                for s in result.timeline
            )
            for result in results
        ]
        return Lines(title, top, steps, points)

    def in_use(name: str) -> Lines:
        return lines(
            f"{resource_label(name)} in use", lambda s: whole_units(name, s.requested.get(name, 0))
        )

    yield lines("Pods waiting, or refused so far", lambda s: s.waiting + s.refused)
    yield from map(in_use, dict.fromkeys(name for r in results for name in r.resources))


def _round_up(most: int) -> int:
    """Round up to an even leading digit, so that half of the result is round too."""
    step: int = 2 * 10 ** (len(str(max(most, 1))) - 1)
    return max(-(-most // step), 1) * step
