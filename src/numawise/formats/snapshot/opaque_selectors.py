"""DRA objects without the attributes and selectors that could name something.

Devices on which all selectors agree get one number, and each selector becomes a test of that
number. So every selector keeps its verdict on every device, and also its failures.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject
from numawise.cluster.dra.selectors import matches
from numawise.formats.objects.dra.classes import FAILING
from numawise.model.dra import (
    PCIE_ROOT,
    STANDARD,
    Claim,
    ClaimSpec,
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    PublishedDevice,
    Slice,
    Value,
)

_SORT, _READ_SORT = "numawise.io/sort", 'device.attributes["numawise.io"].sort'
_NUMA = "numawise.io/numaNode"
_Verdicts = tuple[bool | None, ...]
"""One for each selector. None is a failure."""


def opaque(objects: Sequence[DraObject], numa: Mapping[DeviceId, int | None]) -> list[DraObject]:
    """`numa` has the NUMA nodes as they were found, since PCI addresses go too."""
    specs = {one.spec for one in objects if isinstance(one, Claim | ClaimTemplate)}
    written = {text for spec in specs for one in spec.requests for text in one.selectors}
    written |= {text for one in objects if isinstance(one, DeviceClass) for text in one.selectors}
    selectors = sorted(written)
    matched = sorted({match.attribute for spec in specs for match in spec.matches})
    names = {name: f"numawise.io/attribute{number}" for number, name in enumerate(matched, 1)} | {
        name: name for name in (PCIE_ROOT, f"{STANDARD}numaNode")
    }
    sorts: dict[_Verdicts, int] = {}
    aliases: dict[str, str] = {}

    def hidden(value: Value) -> Value:
        """Keep which values are equal, and nothing else."""
        values = value if isinstance(value, tuple) else (value,)
        found = tuple(aliases.setdefault(repr(one), f"value-{len(aliases) + 1}") for one in values)
        return found if isinstance(value, tuple) else found[0]

    def attributes(device: PublishedDevice) -> Iterator[tuple[str, Value]]:
        found = (matches((selector,), device) for selector in selectors)
        verdicts = tuple(None if isinstance(one, str) else one for one in found)
        yield _SORT, sorts.setdefault(verdicts, len(sorts))
        if (own := numa.get(device.id)) is not None:
            yield _NUMA, own
        for name, value in device.attributes:
            if name in (PCIE_ROOT, *matched):
                yield names[name], hidden(value)

    def device(one: PublishedDevice) -> PublishedDevice:
        return replace(one, attributes=tuple(attributes(one)), capacity=())

    found = [
        replace(one, devices=tuple(map(device, one.devices))) if isinstance(one, Slice) else one
        for one in objects
    ]
    tests = {text: _test([one[at] for one in sorts]) for at, text in enumerate(selectors)}

    @cache
    def spec(one: ClaimSpec) -> ClaimSpec:
        requests = (
            replace(r, selectors=tuple(tests[s] for s in r.selectors)) for r in one.requests
        )
        constraints = (replace(match, attribute=names[match.attribute]) for match in one.matches)
        return replace(one, requests=tuple(requests), matches=tuple(constraints))

    for at, one in enumerate(found):
        if isinstance(one, Claim | ClaimTemplate):
            found[at] = replace(one, spec=spec(one.spec))
        elif isinstance(one, DeviceClass):
            found[at] = replace(one, selectors=tuple(tests[text] for text in one.selectors))
    return found


def _test(verdicts: list[bool | None]) -> str:
    """Return a selector with these verdicts on sort 0, 1... The commonest needs no list."""
    sorts = defaultdict(list)
    for number, verdict in enumerate(verdicts):
        sorts[FAILING if verdict is None else str(verdict).lower()].append(number)
    *rare, usual = sorted(sorts, key=lambda result: len(sorts[result])) or ["false"]
    return "".join(f"{_READ_SORT} in {sorts[result]} ? {result} : " for result in rare) + usual
