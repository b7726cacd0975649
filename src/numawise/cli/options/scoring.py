"""The options that say how nodes are scored."""

from typing import Annotated

import typer

from numawise.cli.views.output import warn
from numawise.formats.scoring import parse_shape, parse_weights
from numawise.model.errors import located
from numawise.model.resources import Resources
from numawise.placement.index.strategy import DEFAULT_SHAPE, Scoring, Strategy

StrategyOption = Annotated[
    Strategy, typer.Option(help="How to choose among nodes that align a pod equally well.")
]
WeightsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--weights",
        "--weight",
        metavar="NAME=N,...",
        help="Each resource's weight in the strategy, from 1 to 100, as in cpu=3,memory=1."
        " [default: 1 each]",
        show_default=False,
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="USED:SCORE,...",
        help="With --strategy ratio: percentages requested, each with its score from 0 to 10."
        " [default: 0:0,100:10]",
        show_default=False,
    ),
]


def scoring_of(strategy: Strategy, weights: list[str] | None, shape: list[str] | None) -> Scoring:
    """Parse the scoring options, with the same limits as kube-scheduler."""
    with located("--weights"):
        named = parse_weights(",".join(weights)) if weights else {}
    with located("--shape"):
        points = parse_shape(",".join(shape)) if shape else DEFAULT_SHAPE
    if shape and strategy is not Strategy.RATIO:
        warn([f"--shape is for --strategy ratio, and has no effect on {strategy}"])
    zeros = (name for name, weight in named.items() if not weight)
    warn(f"--weights: the 0 of {name} counts as 1, as it does in kube-scheduler" for name in zeros)
    return Scoring(strategy, Resources({name: n or 1 for name, n in named.items()}), points)
