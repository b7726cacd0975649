"""A parser for the output of `numactl --hardware`."""

import re
from collections.abc import Sequence

from numawise.formats.machines.hardware import parse_count
from numawise.formats.machines.listings.facts import CUT_SHORT, Facts
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet

_HEADING = re.compile(r"\s*available:\s+[0-9]+\s+nodes?\s+\(([0-9,-]*)\)")
_CPUS = re.compile(r"^[ \t]*node\s+([0-9]{1,9})\s+cpus:([0-9\s]*)$", re.MULTILINE)
_SIZE = re.compile(r"^[ \t]*node\s+([0-9]{1,9})\s+size:\s+([0-9]{1,12})\s+MB", re.MULTILINE)
_DISTANCES = re.compile(r"^[ \t]*([0-9]{1,9}):([0-9\s]*)$", re.MULTILINE)
_LOCAL_DISTANCE = 10


def is_heading(line: str) -> bool:
    return bool(_HEADING.match(line))


def is_row(line: str) -> bool:
    return bool(_CPUS.match(line))


def read_numactl(lines: Sequence[str]) -> Facts:
    text = "\n".join(filter(str.strip, lines))
    if not (heading := _HEADING.match(text)):
        raise InputError(f"its first line, 'available: N nodes', is missing: {CUT_SHORT}")
    ids = IdSet.parse(heading[1])
    nodes = {int(node): IdSet.of(_numbers(node, cpus)) for node, cpus in _CPUS.findall(text)}
    sizes = {int(node): int(size) << 20 for node, size in _SIZE.findall(text)}
    for name, found in (("cpus", nodes), ("size", sizes)):
        if missing := ids - IdSet.of(found):
            raise InputError(f"it has no line 'node {min(missing)} {name}': {CUT_SHORT}")
        if stray := IdSet.of(found) - ids:
            raise InputError(f"node {stray} is not among the available nodes, {ids}")
    return Facts(
        cpus=IdSet.union(nodes.values()),
        numa={node: cpus for node, cpus in nodes.items() if cpus},
        numa_ids=ids,
        numa_memory=sizes,
        distances=_distances(text, ids) if "distances:" in text else None,
    )


def _numbers(node: str, text: str) -> tuple[int, ...]:
    with located(f"node {node}"):
        return tuple(map(parse_count, text.split()))


def _distances(text: str, ids: IdSet) -> dict[int, tuple[int, ...]]:
    rows = {int(node): _numbers(node, row) for node, row in _DISTANCES.findall(text)}
    for node in ids:
        if len(row := rows.get(node, ())) != len(ids) or min(row) < _LOCAL_DISTANCE:
            raise InputError(f"the distances of node {node} are incomplete: {CUT_SHORT}")
    return rows
