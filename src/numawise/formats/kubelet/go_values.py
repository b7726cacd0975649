"""Values as the kubelet's Go code reads them, which is stricter than numawise otherwise is."""

import re
from fractions import Fraction

from numawise.model.errors import InputError, quoted
from numawise.model.resources import DECIMAL_POWERS

_ON = ("1", "t", "T", "TRUE", "true", "True")
_OFF = ("0", "f", "F", "FALSE", "false", "False")
_NANOSECONDS = {"ns": 1, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 1000)
_SPAN = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[-+]?(0|(?:{_SPAN.pattern})+)")
_PERCENTAGE = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)%")
_QUANTITY = re.compile(r"\+?0*([0-9]*)(?:\.([0-9]*))?(?:[eE]([-+]?[0-9]+)|(.*))")


def parse_bool(text: str) -> bool:
    """Parse as Go's ParseBool does, which refuses `yes`."""
    if text not in _ON + _OFF:
        raise InputError(f"{quoted(text)} is not true or false")
    return text in _ON


def parse_duration(text: str) -> int:
    """Return the nanoseconds of a duration such as `1m30s`."""
    if len(text) <= 100 and _DURATION.fullmatch(text):
        total = sum(int(Fraction(n) * _NANOSECONDS[unit]) for n, unit in _SPAN.findall(text))
        if total < 2**63:
            return -total if text[0] == "-" else total
    raise InputError(f"{quoted(text)} is not a duration such as 100ms, 30s or 1m30s")


def percentage_of(text: str) -> float | None:
    return float(match[1]) if (match := _PERCENTAGE.fullmatch(text)) else None


def is_held_as_integer(quantity: str) -> bool:
    """Tell whether Kubernetes keeps a valid quantity as an integer. That goes by its spelling."""
    match = _QUANTITY.fullmatch(quantity.strip())
    assert match
    whole, fraction, exponent, unit = (part or "" for part in match.groups())
    if unit.endswith("i"):  # it allows itself 14 digits, and counts 3 for each step of the unit
        return not fraction and len(whole) + 3 * (" KMGTPE".index(unit[0])) <= 14
    return (int(exponent) if exponent else DECIMAL_POWERS[unit]) >= len(fraction)
