"""Prints remedies, each with the text to paste."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numawise.cli.views.output import printable, say

if TYPE_CHECKING:
    from numawise.planning.remedies.remedy import Remedy


def draw_remedies(remedies: Sequence["Remedy"], pod: str = "") -> None:
    """Print the remedies after a blank line, or nothing if there are none."""
    if remedies:
        each = f"For {pod}, each" if pod else "Each"
        print("", printable(f"{each} of these was checked, and is enough by itself:"), sep="\n")
    for remedy in remedies:
        say(f"- {remedy.message}")
        for line in remedy.change.split("\n") if remedy.change else ():
            say(f"    {line}".rstrip())
