"""Frames and columns of plain text, each exactly as wide as asked."""

import re
from collections.abc import Iterable

FRAME = 4
"""The columns that a frame takes from its content."""
TO_ASCII = str.maketrans("┌┐└┘─│", "++++-|")
_BOTTOM_TO_SIDES = str.maketrans("└┘─", "││ ")


def wrap(text: str, width: int) -> list[str]:
    """Break after spaces and commas, so that a CPU list never splits inside a number."""
    lines = [""]
    for word in re.findall(r"[^ ,]*[ ,]*", text):
        if lines[-1] and len(lines[-1]) + len(word.rstrip()) > width:
            lines.append("")
        while len(word.rstrip()) > width:
            lines[-1:], word = [word[:width], ""], word[width:]
        lines[-1] += word
    return [line.rstrip() for line in lines]


def labelled(rows: Iterable[tuple[str, str]], indent: int, width: int) -> list[str]:
    return [
        (label if number == 0 else "").ljust(indent) + line
        for label, text in rows
        for number, line in enumerate(wrap(text, width - indent))
    ]


def frame(title: str, lines: list[str], width: int) -> list[str]:
    first, *rest = wrap(title, width - FRAME - 1)
    return [
        f"┌─ {first} ".ljust(width - 1, "─") + "┐",
        *(f"│ {line.ljust(width - FRAME)} │" for line in rest + lines),
        "└" + "─" * (width - 2) + "┘",
    ]


def _stretched(box: list[str], height: int) -> list[str]:
    """Pad a box to `height` above its bottom borders, of which nested frames have several."""
    end = len(box)
    while box[end - 1].lstrip("│ ").startswith("└"):
        end -= 1
    return box[:end] + [box[end].translate(_BOTTOM_TO_SIDES)] * (height - len(box)) + box[end:]


def side_by_side(boxes: list[list[str]], columns: int, gap: str = " ") -> list[str]:
    lines: list[str] = []
    for start in range(0, len(boxes), columns):
        row = boxes[start : start + columns]
        height = max(map(len, row))
        lines += map(gap.join, zip(*(_stretched(box, height) for box in row), strict=True))
    return lines
