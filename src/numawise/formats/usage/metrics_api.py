"""PodMetrics and NodeMetrics objects, and the moments that their lists stand for."""

import math
import re
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache, lru_cache
from statistics import median_low

from numawise.formats.files.wire import Scalar, Scalars, Wire, check_kind, check_spelling, text_of
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import Kind
from numawise.formats.objects.pods import in_utc
from numawise.model.errors import InputError, located, quoted
from numawise.model.resources import CPU, MAX_AMOUNT, MEMORY, parse_quantity
from numawise.model.usage import MAX_MOMENTS, Moment, Reading, Sample

POD_METRICS = Kind("metrics.k8s.io", "v1beta1", "pods", "PodMetrics")
NODE_METRICS = Kind("metrics.k8s.io", "v1beta1", "nodes", "NodeMetrics")
SAME_MOMENT_SECONDS = 120
"""Lists of different objects that are this close in time make one moment."""
_KINDS = POD_METRICS.kind, NODE_METRICS.kind
_USUAL = re.compile("([0-9]{1,20})(n|u|m|Ki|Mi|)")  # these are read without slow fractions


class _Name(Wire):
    name: str
    namespace: str | None = None


class _Container(Wire):
    name: str = ""
    usage: Scalars = None


class _PodMetrics(Wire):
    metadata: _Name
    containers: list[_Container] | None
    timestamp: str | None = None


class _NodeMetrics(Wire):
    metadata: _Name
    usage: Scalars
    timestamp: str | None = None


class _List:
    def __init__(self, file: str) -> None:
        self.file = file
        self.pods: dict[str, Sample] = {}
        self.nodes: dict[str, Reading] = {}
        self.times: list[str] = []

    def moment(self) -> Moment:
        known = list(filter(None, self.times))
        return Moment(median_low(known) if known else "", self.pods, self.nodes)


class MetricsReader:
    """Collects metrics objects. A list ends with its file, or where an object comes again."""

    def __init__(self) -> None:
        self._lists: dict[str, list[_List]] = {kind: [] for kind in _KINDS}

    def taking(self, items: Iterable[Item]) -> Iterator[Item]:
        """Keep the metrics, and yield all other objects."""
        for item in items:
            if item.kind in _KINDS:
                self.add(item)
            else:
                if "etric" in item.kind:
                    with item.located():
                        check_kind(item.kind, _KINDS)
                yield item

    def add(self, item: Item) -> None:
        with item.located():
            if item.kind == POD_METRICS.kind:
                pod = item.read(_PodMetrics)
                name = f"{pod.metadata.namespace or 'default'}/{pod.metadata.name}"
                readings = tuple(map(_container, pod.containers or ()))
                at = _time(pod.timestamp)
                self._list_for(item, name, at).pods[name] = Sample(at, readings)
            else:
                node = item.read(_NodeMetrics)
                name, at = node.metadata.name, _time(node.timestamp)
                self._list_for(item, name, at).nodes[name] = _reading(name, node.usage)

    def _list_for(self, item: Item, name: str, at: str) -> _List:
        lists = self._lists[item.kind]
        last = lists[-1] if lists else None
        if not last or last.file != item.file or name in last.pods or name in last.nodes:
            if len(lists) == MAX_MOMENTS:
                raise InputError(f"past the limit of {MAX_MOMENTS:,} lists of {item.kind}")
            lists.append(last := _List(item.file))
        last.times.append(at)
        return last

    def moments(self) -> tuple[list[Moment], list[str]]:
        """Return the moments in order of time, and warnings about lists that are not used."""
        found: list[Moment] = []
        given: defaultdict[str, list[Moment]] = defaultdict(list)
        times, warnings = _Times(), []
        for one in (one for kind in _KINDS for one in self._lists[kind]):
            new, where = one.moment(), one.file or "the metrics API"
            near = (
                at
                for at in times.near(new.at)
                if found[at].pods.keys().isdisjoint(new.pods)
                and found[at].nodes.keys().isdisjoint(new.nodes)
            )
            if new in given[new.at]:
                warnings.append(f"{where}: it repeats samples that were given, and counts once")
                continue
            if (at := next(near, None)) is not None:
                old = found[at]
                found[at] = Moment(old.at, {**old.pods, **new.pods}, {**old.nodes, **new.nodes})
            elif new.nodes and self._lists[POD_METRICS.kind]:
                warnings.append(
                    f"{where}: its NodeMetrics are not used, as they have no PodMetrics of their"
                    f" own within {SAME_MOMENT_SECONDS} s"
                )
            else:
                times.add(new.at, len(found))
                found.append(new)
            given[new.at].append(new)
        return sorted(found, key=lambda moment: moment.at), warnings


class _Times:
    """The places of moments by their time, as a week of samples has thousands."""

    def __init__(self) -> None:
        self._timed: list[tuple[float, int]] = []
        self._untimed: list[int] = []

    def add(self, at: str, place: int) -> None:
        if at:
            insort(self._timed, (datetime.fromisoformat(at).timestamp(), place))
        else:
            self._untimed.append(place)

    def near(self, at: str) -> list[int]:
        """Return the places within reach, the nearest first. No time is near to any."""
        if not at:
            return list(range(len(self._timed) + len(self._untimed)))
        now = datetime.fromisoformat(at).timestamp()
        first = bisect(self._timed, (now - SAME_MOMENT_SECONDS, -1))
        last = bisect(self._timed, (now + SAME_MOMENT_SECONDS, math.inf))
        gaps = [(abs(then - now), place) for then, place in self._timed[first:last]]
        return [place for _, place in sorted(gaps + [(0, place) for place in self._untimed])]


@lru_cache(maxsize=4096)
def _time(timestamp: str | None) -> str:
    return in_utc(timestamp, "timestamp") if timestamp else ""


def _container(container: _Container) -> Reading:
    try:
        return _reading(container.name, container.usage)
    except InputError as error:
        raise InputError(f"container {container.name[:253]}: {error}") from None


def _reading(name: str, usage: Scalars) -> Reading:
    usage = usage or {}
    check_spelling(usage, (CPU, MEMORY), "usage")
    return Reading(name, _amount(CPU, usage.get(CPU), 10**9), _amount(MEMORY, usage.get(MEMORY), 1))


@cache
def _unit(suffix: str) -> tuple[int, int]:
    return parse_quantity(f"1{suffix}").as_integer_ratio()


def _amount(resource: str, value: Scalar, scale: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, str) and (match := _USUAL.fullmatch(value)):
        numerator, denominator = _unit(match[2])
        if (amount := -(-int(match[1]) * numerator * scale // denominator)) <= MAX_AMOUNT:
            return amount
    with located(f"usage: {resource}"):
        exact = parse_quantity(text_of(value)) * scale
        if not 0 <= exact <= MAX_AMOUNT:
            raise InputError(f"{quoted(value)} is {'negative' if exact < 0 else 'too large'}")
    return math.ceil(exact)
