"""The weights and the shape of a scoring strategy, as people type them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from numawise.model.errors import InputError, quoted
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    RECLAIMED,
    RECLAIMED_GROUP,
    is_extended,
    is_hugepages,
)
from numawise.placement.index.strategy import RatioShape

_MAX_WEIGHT = 100
_ALIASES = {name.rpartition("/")[2]: name for name in RECLAIMED} | {"mem": MEMORY}
_BRACKETED_POINT = re.compile(r"[(\[]\s*([^\s,()\[\]]+)\s*,\s*([^\s,()\[\]]+)\s*[)\]]")


def parse_weights(text: str) -> dict[str, int]:
    weights: dict[str, int] = {}
    for given, number in _pairs(text, "NAME=WEIGHT, as in cpu=3,memory=1"):
        name = _resource(given)
        if name in weights:
            raise InputError(f"{given} is given twice")
        weights[name] = _whole(number, f"the weight of {given}", _MAX_WEIGHT, least=1)
    return weights


def _resource(given: str) -> str:
    plain = given.lower().removeprefix("resource.").removeprefix("katalyst.kubewharf.io/")
    plain = _ALIASES.get(plain.replace("-", "_"), plain)
    if plain in (CPU, MEMORY, EPHEMERAL_STORAGE, *RECLAIMED):
        return plain
    if is_hugepages(given) or (is_extended(given) and not given.startswith(RECLAIMED_GROUP)):
        return given
    raise InputError(
        f"{quoted(given)} is not cpu, memory, reclaimed_millicpu, reclaimed_memory"
        " or another resource's full name, such as nvidia.com/gpu"
    )


def parse_shape(text: str) -> RatioShape:
    pairs = _pairs(_BRACKETED_POINT.sub(r"\1:\2 ", text), "USED:SCORE, as in 0:0,100:10")
    points = tuple(
        (_whole(used.removesuffix("%"), "a percentage used", 100), _whole(score, "a score", 10))
        for used, score in pairs
    )
    for (earlier, _), (later, _) in pairwise(points):
        if later <= earlier:
            raise InputError(f"the percentages used must rise, but {later} follows {earlier}")
    return points


def _pairs(text: str, form: str) -> Iterator[tuple[str, str]]:
    """Yield pairs joined by `=` or `:`, between commas, semicolons or spaces. JSON works too."""
    tight = re.sub(r" ?[=:] ?", "=", " ".join(re.sub(r"""["'{}\[\]]""", " ", text).split()))
    for item in re.findall(r"[^,; ]+", tight) or [""]:
        left, _, right = item.partition("=")
        if not left or not right:
            raise InputError(f"{quoted(item)} is not {form}")
        yield left, right


def _whole(text: str, what: str, most: int, least: int = 0) -> int:
    """Parse a whole number up to `most`. `least` is only for the message, so 0 always passes."""
    if not re.fullmatch(r"\+?[0-9]{1,9}", text) or int(text) > most:
        raise InputError(f"{what} is a whole number from {least} to {most}, not {quoted(text)}")
    return int(text)
