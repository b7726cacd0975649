"""Lists of machines and of pods in CSV, such as those of Alibaba's GPU trace."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct

from numawise.formats.files.kubectl_text import refuse_kubectl_text
from numawise.formats.files.tables import Table, parse_table
from numawise.formats.files.text import OR_CP1252, decode_text
from numawise.model.cluster import HOSTNAME, Node
from numawise.model.errors import InputError, quoted
from numawise.model.event import PodDeleted, PodEvent, PodSeen
from numawise.model.kubelet import KubeletConfig
from numawise.model.machine import MAX_CPUS
from numawise.model.pod import Constraints, Pod
from numawise.model.resources import (
    CPU,
    MAX_AMOUNT,
    MEMORY,
    NVIDIA_GPU,
    PODS,
    Resources,
    parse_amount,
)
from numawise.model.selector import Requirement, SelectorTerm
from numawise.model.shape import Container, PodShape
from numawise.simulation.layout import MAX_DEVICES, assumed_setup
from numawise.simulation.scenario import Host

T = TypeVar("T")

RESERVED_CPUS = 2
_MODEL_LABEL = "nvidia.com/gpu.product"
_MIB = 1 << 20
_CPU_UNITS = {"cpu_milli": 1, "cpu": 1000, "cpus": 1000}
_MEMORY_UNITS = {"memory_mib": _MIB, "memory_gib": 1 << 30, "memory": 1}
_GPUS = ("num_gpu", "gpu", "gpus")
_STARTS = ("creation_time", "start")
_ENDS = ("deletion_time", "end")
_POD_NAMES = ("pod", "name")
_NODE_NAMES = ("sn", "node", "name")
_READ = (*_CPU_UNITS, *_MEMORY_UNITS, *_GPUS, *_STARTS, *_ENDS)
_LOOKALIKES = (
    (_GPUS, "gpu", "no row has a GPU; a count of them is called gpu"),
    (_STARTS, "start|submi|arriv|creat(ed|ion)", "all pods arrive at once; give the time as start"),
    (_ENDS, "end(ed)?(_|$)|finish|delet|duration", "no pod leaves; give the time as end"),
    ((), "(replicas|count|quantity)$", "each row counts once; repeat the rows instead"),
)
"""Optional columns, how a word of one that may stand for them begins, and what is then lost."""


class Row(Struct, frozen=True):
    """A machine or a pod."""

    name: str
    millicores: int
    memory: int
    gpus: int
    model: str = ""
    """A machine's GPU model, or the models that a pod accepts, separated by `|`."""
    shares_gpu: bool = False
    start: float = 0
    end: float | None = None

    @property
    def cpus(self) -> int:
        return max(-(-self.millicores // 1000), 1)


class Trace(Struct, frozen=True):
    machines: tuple[Row, ...] = ()
    pods: tuple[Row, ...] = ()
    warnings: tuple[str, ...] = ()


def parse_trace(data: bytes) -> Trace:
    """Parse one CSV file, which lists either machines or pods."""
    table = parse_table(data, lambda columns: sum(name in _READ for name in columns) > 1)
    if table is None:
        refuse_kubectl_text(decode_text(data, OR_CP1252))
        raise InputError(
            "no header row found: expected columns such as node,cpu,memory,gpu"
            " or pod,cpu,memory,gpu,start,end"
        )
    columns = set(table.columns)
    _check_spelling(columns)
    of_pods = bool(columns & {"pod", "num_gpu", *_STARTS, *_ENDS}) and "sn" not in columns
    if not of_pods and not columns & {"sn", "node"}:
        raise InputError("it may list pods or machines: call the column of names pod or node")
    rows = tuple(_Rows(table, of_pods=of_pods))
    if not rows:
        raise InputError("it has a header but no rows")
    warnings = tuple(_ignored(table.columns, of_pods=of_pods))
    return Trace(pods=rows, warnings=warnings) if of_pods else Trace(rows, warnings=warnings)


def _ignored(columns: tuple[str, ...], *, of_pods: bool) -> Iterator[str]:
    """Warn of columns that are not read, and that seem to say what no other one does."""
    unread = [column for column in columns if column not in _READ]
    for group, words, loss in _LOOKALIKES:
        if set(columns).isdisjoint(group) and (of_pods or group not in (_STARTS, _ENDS)):
            # A `gpu_count` counts no rows.
            like = re.compile(f"(^|_)({words})" if group else f"^{words}")
            for column in list(filter(like.search, unread))[:1]:
                yield f"the column {quoted(column)} is ignored, so {loss}"


def _check_spelling(columns: set[str]) -> None:
    """Refuse a misspelt column, which would count as absent and so mean 0 or never."""
    for group in (_GPUS, _STARTS, _ENDS):
        for column in () if columns.intersection(group) else sorted(columns.difference(_READ)):
            if near := get_close_matches(column, group, 1, 0.8):
                raise InputError(f"unknown column {quoted(column)}: did you mean {near[0]}?")


class _Rows:
    def __init__(self, table: Table, *, of_pods: bool) -> None:
        self._table, self._of_pods = table, of_pods
        self._name = next(
            (c for c in (_POD_NAMES if of_pods else _NODE_NAMES) if c in table.columns), ""
        )
        self._cpu = self._column(*_CPU_UNITS, required=True)
        self._memory = self._column(*_MEMORY_UNITS, required=True)
        self._gpus = self._column(*_GPUS)
        self._start, self._end = self._column(*_STARTS), self._column(*_ENDS)

    def _column(self, *names: str, required: bool = False) -> str:
        found = [name for name in names if name in self._table.columns]
        if len(found) > 1:
            raise InputError(f"the columns {' and '.join(found)} say the same: keep one")
        if required and not found:
            raise InputError(f"it needs one of the columns {', '.join(names)}")
        return found[0] if found else ""

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._table.rows:
            try:
                yield self._row(line, cells)
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None

    def _row(self, line: int, cells: dict[str, str]) -> Row:
        def read(column: str, parse: Callable[[str], T]) -> T:
            if column not in cells:
                raise InputError(f"{column} has no value")
            try:
                return parse(cells[column])
            except InputError as error:
                raise InputError(f"{column}: {error}") from None

        number = self._table.number
        gpus = read(self._gpus, number) if self._gpus in cells and self._gpus else Fraction(0)
        part = read("gpu_milli", number) if "gpu_milli" in cells else 1000
        memory = read(self._memory, lambda t: self._amount(MEMORY, t, _MEMORY_UNITS[self._memory]))
        row = Row(
            cells.get(self._name or "name", f"line-{line}"),
            read(self._cpu, lambda text: self._amount(CPU, text, _CPU_UNITS[self._cpu])),
            memory or _MIB,  # a pod without memory would not be Guaranteed
            math.ceil(gpus),
            cells.get("gpu_spec" if self._of_pods else "model", ""),
            gpus > 0 and (part < 1000 or gpus.denominator > 1),
            read(self._start, self._time) if self._start else 0,
            read(self._end, self._time) if self._end and self._end in cells else None,
        )
        if row.end is not None and row.end < row.start:
            raise InputError(f"{self._end} is before {self._start}")
        if not self._of_pods and (row.cpus > MAX_CPUS or row.gpus > MAX_DEVICES):
            raise InputError(f"past the limit of {MAX_CPUS:,} CPUs or {MAX_DEVICES} GPUs")
        return row

    def _amount(self, resource: str, text: str, unit: int) -> int:
        if text[-1].isalpha():
            return parse_amount(resource, text.replace(" ", "").removesuffix("B"))
        amount = math.ceil(self._table.number(text) * unit)
        if resource == MEMORY and unit == 1 and 0 < amount < _MIB:
            raise InputError(f"{quoted(text)} would be bytes: add a unit, as in {text}Gi")
        if amount > MAX_AMOUNT:
            raise InputError(f"{quoted(text)} is too large for a 64-bit amount")
        return amount

    def _time(self, text: str) -> float:
        if "-" not in text[1:] and ":" not in text and "/" not in text:
            return float(self._table.number(text))
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            form = "seconds, or a time such as 2024-01-31T09:30:00Z"
            raise InputError(f"{quoted(text)} is not {form}") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def host_of(row: Row) -> Host:
    reserved = RESERVED_CPUS if row.cpus > RESERVED_CPUS else 1
    allocatable = _amounts(row.cpus - reserved, row.memory, row.gpus)
    setup = assumed_setup(row.cpus, reserved, allocatable | {PODS: KubeletConfig().max_pods})
    labels = (HOSTNAME, row.name), *[(_MODEL_LABEL, row.model)] * bool(row.model)
    return Host(Node(name=row.name, allocatable=setup.allocatable, labels=labels), setup)


def events_of(rows: list[Row]) -> list[PodEvent]:
    """Return events by time. On a tie deletions go first, except of pods created just then."""
    timed: list[tuple[float, int, PodEvent]] = []
    for number, row in enumerate(rows):
        shape = _shape(row.cpus, row.memory, row.gpus)
        pod = Pod(name=row.name, uid=f"row-{number}", shape=shape, constraints=_on(row.model))
        timed.append((row.start, 1, PodSeen(pod)))
        if row.end is not None:
            timed.append((row.end, int(row.end == row.start), PodDeleted(pod.full_name, pod.uid)))
    return [event for *_, event in sorted(timed, key=lambda entry: entry[:2])]


def _amounts(cpus: int, memory: int, gpus: int) -> Resources:
    return Resources({CPU: cpus * 1000, MEMORY: memory} | ({NVIDIA_GPU: gpus} if gpus else {}))


@lru_cache(maxsize=8192)
def _shape(cpus: int, memory: int, gpus: int) -> PodShape:
    amounts = _amounts(cpus, memory, gpus)
    return PodShape((Container("main", amounts, amounts),))


@lru_cache(maxsize=1024)
def _on(models: str) -> Constraints:
    if not models:
        return Constraints()
    wanted = Requirement(_MODEL_LABEL, "In", tuple(sorted(set(models.split("|")))))
    return Constraints(node_affinity=(SelectorTerm((wanted,)),))
