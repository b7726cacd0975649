"""`nvidia-smi topo -m`: where each GPU is, and the NICs beside it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from numawise.formats.machines.listings.facts import CUT_SHORT
from numawise.model.errors import InputError, located
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Machine, PciDevice

_GPU = re.compile(r"GPU[0-9]+")
_HEADING = re.compile(r"\s*(GPU[0-9]+\s.*?)CPU\s+Affinity(\s+NUMA\s+Affinity)?(\s+GPU\s+NUMA)?")
_ROW = re.compile(r"\s*GPU[0-9]+(\s+(X|SYS|SOC|NODE|PHB|PXB|PIX|NV[0-9]+)\b)+")
_NIC_NAME = re.compile(r"\s*(NIC[0-9]+):\s*(\S+)")
_SAME_NODE = ("PIX", "PXB", "PHB", "NODE")
_UNKNOWN = "N/A"


class Gpu(Struct, frozen=True):
    name: str
    cpus: IdSet
    numa: IdSet
    nics: tuple[str, ...]
    """The NICs on the GPU's NUMA node."""


class Matrix(Struct, frozen=True):
    gpus: tuple[Gpu, ...]
    nics: tuple[str, ...]
    source: str = ""


def is_heading(line: str) -> bool:
    return "Affinity" in line and bool(_HEADING.match(line))


def is_row(line: str) -> bool:
    return bool(_ROW.match(line))


def read_matrix(lines: Sequence[str]) -> Matrix:
    if not (heading := _HEADING.match(lines[0])):
        raise InputError(f"its heading, with 'CPU Affinity', is missing: {CUT_SHORT}")
    names, extras = heading[1].split(), 1 + bool(heading[2]) + bool(heading[3])
    interfaces = {found[1]: found[2] for found in map(_NIC_NAME.match, lines) if found}
    columns = [interfaces.get(name, name) for name in names]
    rows = {line.split()[0]: line for line in reversed(lines[1:]) if is_row(line)}
    gpus = []
    for name in filter(_GPU.fullmatch, names):
        with located(name):
            if name not in rows:
                raise InputError(f"its row is missing: {CUT_SHORT}")
            gpus.append(_gpu(rows[name], columns, extras))
    return Matrix(tuple(gpus), tuple(name for name in columns if not _GPU.fullmatch(name)))


def _gpu(row: str, columns: Sequence[str], extras: int) -> Gpu:
    name, *cells = row.split()
    links, affinities = cells[: len(columns)], cells[len(columns) :]
    # A cgroup that allows none of the GPU's CPUs leaves that cell empty.
    if (found := _ROW.match(row)) and re.match(r" ?\t\t", row[found.end() :]):
        affinities.insert(0, _UNKNOWN)
    if len(links) < len(columns) or (len(affinities) != extras and set(affinities) != {_UNKNOWN}):
        raise InputError(f"its row has {len(cells)} of {len(columns) + extras} cells: {CUT_SHORT}")
    cpus, numa = (
        EMPTY if text == _UNKNOWN else IdSet.parse(text) for text in (*affinities, _UNKNOWN)[:2]
    )
    near = (column for column, link in zip(columns, links, strict=True) if link in _SAME_NODE)
    return Gpu(name, cpus, numa, tuple(one for one in near if not _GPU.fullmatch(one)))


def _numa_of(gpu: Gpu, machine: Machine) -> IdSet:
    """Return the GPU's NUMA node. The kernel gives one or none, whatever range the driver shows."""
    by_cpus = machine.numa_of(gpu.cpus)
    if not gpu.numa <= machine.numa_ids:
        raise InputError(f"it is on NUMA node {gpu.numa}, but the machine has {machine.numa_ids}")
    if gpu.cpus and (not by_cpus or max(gpu.cpus) >= 2 * (max(machine.cpus) + 1)):
        raise InputError(f"it is near CPUs {gpu.cpus}, but the machine has {machine.cpus}")
    if len(gpu.numa) != 1:
        return by_cpus if len(by_cpus) == 1 else EMPTY
    if by_cpus and machine.cpus_of(gpu.numa) and not by_cpus & gpu.numa:
        raise InputError(
            f"it is on NUMA node {gpu.numa} with CPUs {gpu.cpus},"
            f" but the machine has those on node {by_cpus}"
        )
    return gpu.numa


def devices_of(matrices: Sequence[Matrix], machine: Machine) -> tuple[PciDevice, ...]:
    """Return the GPUs and NICs, with their names for addresses, as the matrix shows none."""
    for one, other in pairwise(matrices):
        if one.gpus != other.gpus:
            raise InputError(f"{one.source} and {other.source} disagree on the GPUs")
    return tuple(_devices(matrices[0], machine)) if matrices else ()


def _devices(matrix: Matrix, machine: Machine) -> Iterator[PciDevice]:
    near: dict[str, IdSet] = {}
    for gpu in matrix.gpus:
        with located(f"{matrix.source}: {gpu.name}"):
            numa = _numa_of(gpu, machine)
        near |= dict.fromkeys(gpu.nics, numa) if numa else {}
        yield PciDevice("gpu", gpu.name, numa, "NVIDIA")
    yield from (PciDevice("nic", nic, near.get(nic, EMPTY), "RDMA", (nic,)) for nic in matrix.nics)
