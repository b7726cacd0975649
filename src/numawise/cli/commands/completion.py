"""`numawise completion`: the script for a shell."""

from enum import StrEnum
from typing import Annotated

import typer

from numawise.cli.kubectl import COMPLETE_VARIABLE


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh, fish or powershell.")],
) -> None:
    """Print a shell's completion script, as in: source <(numawise completion bash)"""
    from typer._completion_shared import get_completion_script

    print(get_completion_script(prog_name="numawise", complete_var=COMPLETE_VARIABLE, shell=shell))
