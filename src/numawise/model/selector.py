"""Label selectors."""

from collections.abc import Iterable, Mapping

from msgspec import Struct


class Requirement(Struct, frozen=True):
    """One expression of a selector. `operator` is In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


class SelectorTerm(Struct, frozen=True):
    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()


def labels_match(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(_holds(requirement, labels) for requirement in requirements)


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(requirement.key), requirement.operator
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        (bound,) = map(int, requirement.values)
        number = int(value or "")
    except ValueError:
        return False
    return number > bound if operator == "Gt" else number < bound
