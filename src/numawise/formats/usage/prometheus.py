"""The queries for cAdvisor's series, and the moments that Prometheus' answers stand for."""

import math
import re
from collections import defaultdict
from datetime import UTC, datetime

from msgspec import Struct

from numawise.formats.files.wire import decode_json
from numawise.formats.objects.pods import in_utc
from numawise.model.errors import InputError, quoted
from numawise.model.resources import CPU, MAX_AMOUNT, MEMORY
from numawise.model.usage import MAX_MOMENTS, Moment, Reading, Sample

RATE_SECONDS = 300
"""CPU use is the mean over this long, which holds two scrapes at any usual interval."""
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile("".join(f"(?:([0-9]{{1,9}}){unit})?" for unit in _UNITS))


class Query(Struct, frozen=True):
    resource: str
    of_nodes: bool
    text: str


class _Series(Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _Data(Struct):
    result: list[_Series] | None = None


class _Answer(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


def parse_duration(text: str) -> int:
    match = _DURATION.fullmatch(text.strip())
    counts = match.groups("0") if match else ()
    if not (
        seconds := sum(int(n) * unit for n, unit in zip(counts, _UNITS.values(), strict=False))
    ):
        raise InputError(f"{quoted(text)} is not a duration such as 30m, 12h or 7d")
    return seconds


def queries(matchers: str = "") -> list[Query]:
    """Return the queries. `matchers` narrows them to one cluster, as in `cluster="a"`."""
    more = f",{matchers}" if matchers else ""
    # A pod's own cgroup has no container name, and its pause container has none or POD.
    containers = f'{{container!="",container!="POD",pod!=""{more}}}'
    found: list[Query] = []
    for of_nodes, series, by in (
        (False, containers, "namespace,pod,container"),
        (True, f'{{id="/"{more}}}', "node,instance"),
    ):
        # One scrape's series add up: a restart begins a new one. Other scrapes only repeat them.
        rate = f"rate(container_cpu_usage_seconds_total{series}[{RATE_SECONDS}s])"
        cpu = f"max by ({by}) (sum without (id,name,image,cpu) ({rate}))"
        # The series of a container that has exited lingers, so memory is not added up.
        memory = f"max by ({by}) (container_memory_working_set_bytes{series})"
        found += Query(CPU, of_nodes, cpu), Query(MEMORY, of_nodes, memory)
    return found


def error_in(body: bytes) -> str:
    """Return the cause that a failed request's body gives."""
    try:
        return decode_json(body, _Answer).error[:300]
    except InputError:
        return " ".join(body[:200].decode(errors="replace").split())


class RangeReader:
    """Collects the answers to `queries`."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._amounts: dict[tuple[str, str], dict[str, dict[int, int]]] = {}
        """By pod and container, or by "" and node; then by resource and time."""

    def add(self, query: Query, body: bytes) -> None:
        try:
            answer = decode_json(body, _Answer)
        except InputError as error:
            raise InputError(f"the answer is not Prometheus': {error}") from None
        if answer.status != "success" or answer.data is None:
            raise InputError(answer.error[:300] or "the answer has no data")
        self.warnings += (f"Prometheus says: {one[:300]}" for one in answer.warnings)
        scale = 10**9 if query.resource == CPU else 1
        for series in answer.data.result or ():
            label = series.metric.get
            if query.of_nodes:
                key = "", label("node") or re.sub(r":[0-9]+$", "", label("instance", ""))
            else:
                key = f"{label('namespace', '')}/{label('pod', '')}", label("container", "")
            amounts = self._amounts.setdefault(key, {CPU: {}, MEMORY: {}})[query.resource]
            try:
                for at, text in series.values:
                    if 0 <= (amount := float(text) * scale) <= MAX_AMOUNT:  # NaN is no reading
                        amounts[int(at)] = max(round(amount), amounts.get(int(at), 0))
            except (ValueError, OverflowError):
                raise InputError(f"{quoted(series.metric)} has a value that is no number") from None

    def moments(self) -> list[Moment]:
        """Return a moment for each step at which some pod has a reading."""
        pods: defaultdict[int, dict[str, tuple[Reading, ...]]] = defaultdict(dict)
        nodes: defaultdict[int, dict[str, Reading]] = defaultdict(dict)
        for (pod, name), amounts in self._amounts.items():
            cpu, memory = amounts[CPU], amounts[MEMORY]
            for at in cpu.keys() | memory.keys():
                reading = Reading(name, cpu.get(at), memory.get(at))
                if pod:
                    pods[at][pod] = *pods[at].get(pod, ()), reading
                else:
                    nodes[at][name] = reading
        found = []
        for at in sorted(pods):
            # A rate that began before its pod did is too low, or partly another pod's.
            since = _written(at - RATE_SECONDS)
            samples = {pod: Sample(since, readings) for pod, readings in pods.pop(at).items()}
            found.append(Moment(_written(at), samples, nodes[at]))
        return found


def _written(seconds: int) -> str:
    try:
        return in_utc(datetime.fromtimestamp(seconds, UTC).isoformat())
    except (ValueError, OverflowError, OSError):
        raise InputError(f"{quoted(seconds)} is not a time") from None


def steps_of(window: int, step: int) -> int:
    """Return how many steps the window has, or raise InputError if they are too many."""
    if (count := window // step + 1) > MAX_MOMENTS:
        raise InputError(
            f"--window and --step make {count:,} moments, past the limit of {MAX_MOMENTS:,}:"
            f" give --step {math.ceil(window / (MAX_MOMENTS - 1))}s or more"
        )
    return count
