"""Prints results. Data goes to stdout and all else to stderr, with control characters escaped."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Annotated

import msgspec
import typer

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

warned: list[str] = []
"""The warnings that this run has printed, for its JSON."""


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    BAD_INPUT = 2


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


OutputOption = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text))


def show(output: Format, data: object, draw: Callable[[], None]) -> None:
    """Print `data` as JSON or YAML, or call `draw` for the table."""
    if output is Format.TABLE:
        draw()
    elif output is Format.JSON:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(data)) + b"\n")
    else:
        sys.stdout.buffer.write(msgspec.yaml.encode(data))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print columns as kubectl does. In a terminal the last one wraps within its column."""
    import shutil
    import textwrap

    cells = [[printable(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(len(row[i]) for row in cells) + 2 for i in range(len(headers) - 1)]
    indent = sum(widths)
    room = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    for *head, last in cells:
        lines = textwrap.wrap(last, room, break_on_hyphens=False) if room >= 20 else [last]
        start = "".join(cell.ljust(width) for cell, width in zip(head, widths, strict=True))
        print((start + f"\n{' ' * indent}".join(lines)).rstrip())


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    """Print each distinct warning once."""
    for warning in dict.fromkeys(warnings):
        note(f"warning: {warning}")
        warned.append(warning)


def note_approximate(what: str, causes: Iterable[str]) -> None:
    """Say how many of `what` are approximate, and why. An exact one has the cause ""."""
    if given := list(filter(None, causes)):
        note(f"Approximate {what}: {len(given):,} ({'; '.join(sorted(set(given)))}).")
