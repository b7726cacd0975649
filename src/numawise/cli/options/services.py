"""The options that the agent, the CRI proxy and the monitor share."""

from pathlib import Path
from typing import Annotated

import typer

NodeNameOption = Annotated[
    str, typer.Option(envvar="NODE_NAME", metavar="NAME", help="This node's name.")
]
SettingsFileOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        readable=False,
        help="Read the kubelet's settings here, which misses its flags and drop-ins."
        " [default: its /configz, through the API server]",
    ),
]
ListenOption = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="For /healthz, /readyz and /metrics.")
]
LeaseNamespaceOption = Annotated[str, typer.Option(metavar="NAME", help="Where the Lease is kept.")]
LeaseSecondsOption = Annotated[
    int,
    typer.Option(min=1, metavar="N", help="The node is unknown this long after a renewal."),
]
