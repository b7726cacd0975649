"""The options that the agent, the CRI proxy and the monitor share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from numawise.model.errors import InputError, quoted


def checked_namespace(option: typer.CallbackParam, name: str | None) -> str | None:
    """An option with no default takes an empty name as none."""
    if (name or option.default) and not re.fullmatch(
        r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name or ""
    ):
        raise InputError(
            f"{option.opts[0]}: {quoted(name)} is not up to 63 lower-case letters, digits"
            " and inner hyphens"
        )
    return name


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
LeaseNamespaceOption = Annotated[
    str, typer.Option(metavar="NAME", callback=checked_namespace, help="Where the Lease is kept.")
]
LeaseSecondsOption = Annotated[
    int,
    typer.Option(min=1, metavar="N", help="The node is unknown this long after a renewal."),
]
