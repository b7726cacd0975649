"""Amounts of reclaimed resources that Kubernetes may accept, but nobody can have meant."""

from collections.abc import Iterable, Mapping
from typing import Any

from numawise.formats.files.wire import part_of, text_of
from numawise.model.resources import RECLAIMED, RECLAIMED_MEMORY, nearest_quantity

_MISNAMED = {name.removeprefix("resource."): name for name in RECLAIMED}
_COUNTS = "the resource counts millicores"


def wrong_units(containers: Iterable[tuple[str, Mapping[str, Any] | None]]) -> str:
    """Describe the first wrong unit in these containers' `resources`, or return ""."""
    for container, resources in containers:
        for field in ("requests", "limits"):
            for name, value in part_of(resources or {}, field, {}).items():
                if mistake := wrong_unit(name, text_of(value).strip()):
                    return f"container {container}: resources: {field}: {name}: {mistake}"
    return ""


def wrong_unit(name: str, text: str) -> str:
    """Describe a wrong unit or resource name, or return "". `text` must be a valid quantity."""
    if name in _MISNAMED:
        return f"no node offers that name: write {_MISNAMED[name]}"
    if name not in RECLAIMED or not (value := nearest_quantity(text)):
        return ""
    if name == RECLAIMED_MEMORY:
        if text.endswith("m"):
            return f"{text} is {float(value):g} bytes, as m means thousandths: write {text[:-1]}Mi"
    elif text.endswith("m") or value.denominator != 1:
        return (
            f"{_COUNTS}, so {text} is {float(value):g} of them:"
            f" write {round(value * 1000)} for {_cpus(float(value))}"
        )
    elif text.endswith(("i", "M", "G", "T")) or value >= 1 << 30:
        return (
            f"{text} is an amount of memory, which belongs under {RECLAIMED_MEMORY};"
            f" {_COUNTS}: write 4000 for 4 CPUs"
        )
    return ""


def _cpus(count: float) -> str:
    return f"{count:g} CPU{'s' * (count != 1)}"
