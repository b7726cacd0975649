"""The options that say how nodes are scored."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated

import typer

from numawise.cli.views.output import warn
from numawise.model.errors import InputError, located, quoted
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    RECLAIMED,
    RECLAIMED_GROUP,
    Resources,
    is_extended,
    is_hugepages,
)
from numawise.placement.index.strategy import DEFAULT_SHAPE, RatioShape, Scoring, Strategy

StrategyOption = Annotated[
    Strategy, typer.Option(help="How to choose among nodes that align a pod equally well.")
]
WeightsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--weights",
        "--weight",
        metavar="NAME=N,...",
        help="From 1 to 100, as in cpu=3,memory=1. Those two also weigh their reclaimed kinds.",
        show_default=False,
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="USED:SCORE,...",
        help="For ratio: percent used, and its score from 0 to 10. By default 0:0,100:10.",
        show_default=False,
    ),
]

_MAX_WEIGHT = 100
_ALIASES = {name.rpartition("/")[2]: name for name in RECLAIMED} | {"mem": MEMORY}
_BRACKETED_POINT = re.compile(r"[(\[]\s*([^\s,()\[\]]+)\s*,\s*([^\s,()\[\]]+)\s*[)\]]")


def scoring_of(strategy: Strategy, weights: list[str] | None, shape: list[str] | None) -> Scoring:
    """The limits are kube-scheduler's."""
    with located("--weights"):
        named = _weights(",".join(weights)) if weights else {}
    with located("--shape"):
        points = _shape(",".join(shape)) if shape else DEFAULT_SHAPE
    if shape and strategy is not Strategy.RATIO:
        warn([f"--shape is for --strategy ratio, and has no effect on {strategy}"])
    return Scoring(strategy, Resources(named), points)


def _weights(text: str) -> dict[str, int]:
    weights: dict[str, int] = {}
    for given, number in _pairs(text, "NAME=WEIGHT, as in cpu=3,memory=1"):
        name = _resource(given)
        if name in weights:
            raise InputError(f"{given} is given twice")
        weights[name] = _whole(number, f"the weight of {given}", _MAX_WEIGHT, least=1) or 1
        if not int(number):
            warn([f"--weights: the 0 of {given} counts as 1, as it does in kube-scheduler"])
    return weights


def _resource(given: str) -> str:
    plain = given.lower().removeprefix("resource.").removeprefix("katalyst.kubewharf.io/")
    plain = _ALIASES.get(plain.replace("-", "_"), plain)
    if plain in (CPU, MEMORY, EPHEMERAL_STORAGE, *RECLAIMED):
        return plain
    if is_hugepages(given) or (is_extended(given) and not given.startswith(RECLAIMED_GROUP)):
        return given
    raise InputError(
        f"{quoted(given)} is not cpu, memory, reclaimed_millicpu, reclaimed_memory"
        " or another resource's full name, such as nvidia.com/gpu"
    )


def _shape(text: str) -> RatioShape:
    pairs = _pairs(_BRACKETED_POINT.sub(r"\1:\2 ", text), "USED:SCORE, as in 0:0,100:10")
    points = tuple(
        (_whole(used.removesuffix("%"), "a percentage used", 100), _whole(score, "a score", 10))
        for used, score in pairs
    )
    for (earlier, _), (later, _) in pairwise(points):
        if later <= earlier:
            raise InputError(f"the percentages used must rise, but {later} follows {earlier}")
    return points


def _pairs(text: str, form: str) -> Iterator[tuple[str, str]]:
    """Set apart by commas, semicolons or spaces, and joined by `=` or `:`. JSON passes too."""
    tight = re.sub(r" ?[=:] ?", "=", " ".join(re.sub(r"""["'{}\[\]]""", " ", text).split()))
    for item in re.findall(r"[^,; ]+", tight) or [""]:
        left, _, right = item.partition("=")
        if not left or not right:
            raise InputError(f"{quoted(item)} is not {form}")
        yield left, right


def _whole(text: str, what: str, most: int, least: int = 0) -> int:
    """0 always passes."""
    if not re.fullmatch(r"\+?[0-9]{1,9}", text) or int(text) > most:
        raise InputError(f"{what} is a whole number from {least} to {most}, not {quoted(text)}")
    return int(text)
