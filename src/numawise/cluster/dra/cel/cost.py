"""The most that each function can take and return. One that is not listed is not evaluated."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest

from numawise.cluster.dra.cel.functions import OVERLOADS, SelectorError

Size = tuple[int, ...]
"""The most items at each level of a value. The last level is the bytes of a string."""
SCALAR: Size = (1,)
MAX_STEPS = 100_000
"""The most that one evaluation may take. A step is about 0.1 µs."""
CALLBACK = 20
"""The steps of a call from the library to Python."""
TOO_COSTLY = "it may take too long to evaluate"

KUBERNETES = frozenset(signature.split()[0].lstrip(".") for signature in OVERLOADS)
OPTIONALS = frozenset(("optional.of", "optional.none", "or", "orValue", "value", "hasValue"))
_NO_LARGER = OPTIONALS | {"lowerAscii", "upperAscii", "trim", "substring", "charAt", "_?_:_", "dyn"}
_SEARCHES = frozenset(("contains", "indexOf", "lastIndexOf", "replace", "split"))
_SCALARS = frozenset(
    ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_&&_", "_||_", "!_", "@not_strictly_false")
) | {"-_", "_-_", "_*_", "_/_", "_%_", "@in", "size", "startsWith", "endsWith", "matches"}
_REPEAT = re.compile(r"(\[[^][{]*\]|.)\{([0-9]{1,4})(?:,([0-9]{0,4}))?\}", re.DOTALL)


def widest(*sizes: Size) -> Size:
    return tuple(map(max, zip_longest(SCALAR, *sizes, fillvalue=1)))


def item_of(size: Size) -> Size:
    return size[1:] or SCALAR


def steps_over(size: Size) -> int:
    """Return the steps that it takes to copy or compare a value."""
    if len(size) > 6:  # the type checker's time can double with each level
        raise SelectorError(TOO_COSTLY)
    return math.prod(size[:-1]) * (1 + size[-1] // 16)


def of_call(function: str, sizes: Sequence[Size]) -> tuple[Size, int]:
    """Return the size of the result, and the steps. A method's receiver comes first."""
    first, second, third = [*sizes, SCALAR, SCALAR, SCALAR][:3]
    size, steps = SCALAR, sum(map(steps_over, sizes))
    if function in KUBERNETES:
        size = (max(first[0], 64),)
        steps = 10 * CALLBACK + 20 * steps + max(first[0], second[0]) ** 2 // 64
    elif function in ("int", "string"):
        size, steps = (max(first[0], 20),), steps + 2 * CALLBACK
    elif function in _NO_LARGER:
        size = widest(*sizes)
    elif function == "_+_":
        size = first[0] + second[0], *widest(first, second)[1:]
    elif function == "join":
        size = (first[0] * (item_of(first)[0] + second[0]),)
    elif function in _SEARCHES:
        steps += first[0] * steps_over(second)
        grown = {
            "replace": (first[0] + (first[0] + 1) * third[0],),
            "split": (first[0] + 1, *first),
        }
        size = grown.get(function, SCALAR)
    elif function not in _SCALARS:
        raise SelectorError(f"numawise does not evaluate {function}()")
    return size, steps + steps_over(size)


def of_pattern(pattern: str | None, subject: Size) -> int:
    """Return the steps to compile and run a regular expression, which each evaluation does."""
    if pattern is None:
        raise SelectorError("numawise evaluates matches() only with a literal pattern")
    if not pattern.isascii() or re.search(r"\\[pPCQ]|\\x\{", pattern):
        raise SelectorError(r"numawise evaluates matches() only with ASCII, and no \p, \C or \Q")
    length = len(pattern)
    for atom, least, most in _REPEAT.findall(pattern):
        times = max(int(least), int(most or 0), 1)
        # A group is no longer than all of the pattern, and a set no longer than its text.
        atom_length = len(pattern) if atom == "]" else max(len(atom), 8)
        length = min(length * times if atom == ")" else length + atom_length * times, MAX_STEPS)
    return 100 + length * (10 + subject[0] // 4)
