"""The thresholds that the agent and the estimate of its offer share."""

from typing import Annotated

import typer

CpuMarginOption = Annotated[
    int,
    typer.Option(min=10, metavar="PERCENT", help="CPU that is kept on top of services' demand."),
]
MemoryReserveOption = Annotated[
    int, typer.Option(min=0, max=100, metavar="PERCENT", help="Memory that is never offered.")
]
