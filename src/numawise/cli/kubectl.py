"""Support for running as a kubectl plugin: global flags in any place, and completion."""

import os
import shlex
from collections.abc import Sequence

COMPLETE_VARIABLE = "_NUMAWISE_COMPLETE"
_GLOBAL_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n")


def prepare_completion() -> None:
    """Enable completion without Typer's own options, which would edit the shell profile."""
    if os.environ.get(COMPLETE_VARIABLE):
        from typer._completion_classes import completion_init

        completion_init()


def ask_for_completion(words: Sequence[str]) -> None:
    """Request bash completion for kubectl's words, since both read one completion a line."""
    words = command_first(words or [""])
    os.environ[COMPLETE_VARIABLE] = "complete_bash"
    os.environ["COMP_WORDS"] = shlex.join(["numawise", *words])
    os.environ["COMP_CWORD"] = str(len(words))


def command_first(arguments: Sequence[str]) -> list[str]:
    """Move --context and the like after the command, since kubectl accepts them before it."""
    end = 0
    while end < len(arguments) and arguments[end].partition("=")[0] in _GLOBAL_FLAGS:
        end += 1 if "=" in arguments[end] else 2
    flags, rest = arguments[:end], arguments[end:]
    return [rest[0], *flags, *rest[1:]] if len(rest) > 1 or any(rest) else list(arguments)
