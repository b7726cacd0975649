"""The options of the commands that look for faults."""

from typing import Annotated

import typer

from numawise.model.finding import Severity

FailOnOption = Annotated[
    Severity, typer.Option(help="Exit with 1 if a finding is at least this severe.")
]
SilenceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--silence",
        metavar="RULE[@NODE]",
        help="Leave out a rule, or `all`; NODE may have wildcards. May be repeated.",
    ),
]
PoolLabelOption = Annotated[
    list[str] | None,
    typer.Option(
        "--pool-label",
        metavar="KEY",
        help="The label that names a node's pool. [default: the well-known ones]",
    ),
]
_DAY = 86_400


def seconds(value: float) -> float:
    if not 0 <= value <= _DAY:
        raise typer.BadParameter(f"{value:g} is not from 0 to {_DAY} seconds")
    return value
