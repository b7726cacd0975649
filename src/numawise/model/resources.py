"""Resource names, Kubernetes quantities, and amounts by name.

Amounts are integers: millicores for CPU, and bytes or a count for everything else.
"""

import math
import re
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache

from numawise.model.errors import InputError, quoted

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
NVIDIA_GPU = "nvidia.com/gpu"
HUGEPAGES_PREFIX = "hugepages-"
RECLAIMED_GROUP = "resource.katalyst.kubewharf.io"
RECLAIMED_MILLICPU = f"{RECLAIMED_GROUP}/reclaimed_millicpu"
RECLAIMED_MEMORY = f"{RECLAIMED_GROUP}/reclaimed_memory"
RECLAIMED = (RECLAIMED_MILLICPU, RECLAIMED_MEMORY)

MAX_AMOUNT = 2**63 - 1
_MAX_EXPONENT = 30
_BINARY = {unit: 1 << 10 * n for n, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
DECIMAL_POWERS = {unit: 3 * n for n, unit in enumerate((*"num", "", *"kMGTPE"), -3)}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([+-]?[0-9]{1,9})|([KMGTPE]i|[numkMGTPE]?))"
)
_ANY_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]?))"
)


def is_hugepages(resource: str) -> bool:
    return resource.startswith(HUGEPAGES_PREFIX)


def is_memory(resource: str) -> bool:
    """Tell whether the memory manager handles the resource: ordinary memory or hugepages."""
    return resource == MEMORY or resource.startswith(HUGEPAGES_PREFIX)


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def may_be_device(resource: str) -> bool:
    return is_extended(resource) and resource not in RECLAIMED


def hugepages_name(size: int) -> str:
    return HUGEPAGES_PREFIX + format_quantity(MEMORY, size)


def page_size(hugepages: str) -> int:
    return parse_amount(MEMORY, hugepages.removeprefix(HUGEPAGES_PREFIX))


def parse_quantity(text: str) -> Fraction:
    """Return the exact value of a quantity such as `500m`, `1.5Gi` or `1e3`."""
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise InputError(f"{quoted(text)} is not a quantity such as 4, 500m, 512Mi or 2Gi")
    number, exponent, suffix = match.groups()
    value = int(number) if number.isdecimal() else Fraction(number)  # Fraction parses slowly
    if suffix in _BINARY:
        return Fraction(value * _BINARY[suffix])
    power = DECIMAL_POWERS[suffix] if exponent is None else int(exponent)
    if abs(power) > _MAX_EXPONENT:
        raise InputError(f"the exponent of {quoted(text)} is past the limit of {_MAX_EXPONENT}")
    return Fraction(value * 10 ** max(power, 0), 10 ** max(-power, 0))


def nearest_quantity(text: str) -> Fraction:
    """Parse a quantity of any length or exponent, roughly where `parse_quantity` refuses it."""
    try:
        return parse_quantity(text)
    except InputError:
        if not (match := _ANY_QUANTITY.fullmatch(text.strip())):
            raise
    number, exponent, suffix = match.groups()
    rough = float(f"{number}e{exponent or DECIMAL_POWERS.get(suffix, 0)}") * _BINARY.get(suffix, 1)
    largest = 10.0**_MAX_EXPONENT
    return Fraction(max(min(rough, largest), -largest))


@lru_cache(maxsize=8192)
def parse_amount(resource: str, text: str) -> int:
    """Parse a quantity into the resource's unit, rounded up as Kubernetes rounds it."""
    amount = _rounded(resource, text, parse_quantity(text))
    if amount > MAX_AMOUNT:
        raise InputError(f"{quoted(text)} is too large for a 64-bit amount")
    return amount


@lru_cache(maxsize=8192)
def capped_amount(resource: str, text: str) -> int:
    """Parse a pod's quantity, which the API server does not bound. Too much is MAX_AMOUNT."""
    return min(_rounded(resource, text, nearest_quantity(text)), MAX_AMOUNT)


def _rounded(resource: str, text: str, value: Fraction) -> int:
    if value < 0:
        raise InputError(f"{quoted(text)} is negative")
    return math.ceil(value * 1000 if resource == CPU else value)


def _is_bytes(resource: str) -> bool:
    return resource.endswith(MEMORY) or resource == EPHEMERAL_STORAGE or is_hugepages(resource)


def format_quantity(resource: str, amount: int) -> str:
    """Format the exact amount, as a manifest would have it."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and _is_bytes(resource):
        for unit, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


def describe_amount(resource: str, amount: int) -> str:
    """Format the amount for people: bytes are cut to two decimals of their largest unit."""
    if _is_bytes(resource):
        for unit, size in reversed(_BINARY.items()):
            if amount >= size:
                return f"{amount * 100 // size / 100:g}{unit}"
    return format_quantity(resource, amount)


def describe_bytes(amount: int) -> str:
    return describe_amount(MEMORY, amount)


class Resources(Mapping[str, int]):
    """An immutable, hashable map from resource name to amount. An explicit 0 is kept."""

    __slots__ = ("_amounts", "_hash")

    def __init__(self, amounts: Mapping[str, int] | Iterable[tuple[str, int]] = ()) -> None:
        self._amounts = dict(amounts)
        self._hash: int | None = None

    @classmethod
    def parse(cls, quantities: Mapping[str, str]) -> "Resources":
        amounts = {}
        for resource, text in quantities.items():
            try:
                amounts[resource] = parse_amount(resource, text)
            except InputError as error:
                raise InputError(f"{resource}: {error}") from None
        return cls(amounts)

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> "Resources":
        amounts: dict[str, int] = {}
        for part in parts:
            for name, amount in part._amounts.items():
                amounts[name] = amounts.get(name, 0) + amount
        return cls(amounts)

    def amount(self, resource: str) -> int:
        return self._amounts.get(resource, 0)

    def at_least(self, other: "Resources") -> "Resources":
        larger = {name: max(amount, self.amount(name)) for name, amount in other.items()}
        return Resources(self._amounts | larger)

    def beyond(self, size: "Resources", used: "Resources") -> list[tuple[str, int, int]]:
        """List each amount that is more than `size` has left after `used`, with what is left."""
        sizes, uses = size._amounts, used._amounts
        return [
            (name, need, max(free, 0))
            for name, need in self._amounts.items()
            if need > (free := sizes.get(name, 0) - uses.get(name, 0)) and need
        ]

    def items(self) -> ItemsView[str, int]:
        return self._amounts.items()

    def __add__(self, other: "Resources") -> "Resources":
        total = self._amounts.copy()
        for name, amount in other._amounts.items():
            total[name] = total.get(name, 0) + amount
        return Resources(total)

    def __sub__(self, other: "Resources") -> "Resources":
        """Subtract, dropping each resource that runs out."""
        left = ((name, amount - other.amount(name)) for name, amount in self.items())
        return Resources((name, amount) for name, amount in left if amount > 0)

    def __or__(self, other: Mapping[str, int]) -> "Resources":
        return Resources({**self._amounts, **other})

    def __getitem__(self, resource: str) -> int:
        return self._amounts[resource]

    def __contains__(self, resource: object) -> bool:
        return resource in self._amounts

    def __iter__(self) -> Iterator[str]:
        return iter(self._amounts)

    def __len__(self) -> int:
        return len(self._amounts)

    def __eq__(self, other: object) -> bool:
        return self._amounts == (other._amounts if isinstance(other, Resources) else other)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self._amounts.items()))
        return self._hash

    def __repr__(self) -> str:
        return f"Resources({self._amounts!r})"


NO_RESOURCES = Resources()
