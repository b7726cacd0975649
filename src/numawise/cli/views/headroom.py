"""One node's offer to reclaimed pods, term by term."""

from typing import Any

from numawise.cli.views.output import print_table
from numawise.model.headroom import Headroom
from numawise.model.resources import (
    NO_RESOURCES,
    RECLAIMED,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
    describe_amount,
)

Json = dict[str, Any]

_KEYS = {RECLAIMED_MILLICPU: "millicpu", RECLAIMED_MEMORY: "memory"}
_MEANINGS = {
    "capacity": "",
    "reserved": "never offered",
    "exclusive": "held by dedicated containers, however idle",
    "pools": "the CPUs of named pools",
    "system": "used outside pods (CPU: beyond the reserved)",
    "services": "used by pods that are not reclaimed",
    "waiting": "what services would add if they did not wait for a CPU",
    "margin": "room for their load to rise",
    "requests": "requested beyond that, by new, unmeasured or NUMA-bound pods",
    "rounding": "to whole cores and steps of memory",
    "settling": "spare, but not yet for long enough",
}


def pair(amounts: Resources) -> dict[str, int]:
    return {key: amounts.amount(resource) for resource, key in _KEYS.items()}


def terms_json(found: Headroom | None) -> Json:
    answer: Json = {
        "terms": {},
        "numa": {
            str(numa): {"offer": pair(offer), "terms": {}}
            for numa, offer in (found.by_numa if found else ())
        },
    }
    order = {name: place for place, name in enumerate(_MEANINGS)}
    for term in sorted(found.terms if found else (), key=lambda t: order.get(t.name, len(order))):
        for part in answer, answer["numa"][str(term.numa)]:
            amounts = part["terms"].setdefault(term.name, pair(NO_RESOURCES))
            amounts[_KEYS[term.resource]] += term.amount
    return answer


def draw_terms(answer: Json) -> None:
    parts = {"TOTAL": answer}
    if len(answer["numa"]) > 1:
        parts |= {f"NUMA {numa}": part for numa, part in answer["numa"].items()}
    for resource in RECLAIMED:
        print_table([_KEYS[resource].upper(), *parts, ""], _rows(answer, parts, resource))
        print(end="\n" * (resource != RECLAIMED[-1]))


def _rows(answer: Json, parts: dict[str, Json], resource: str) -> list[list[str]]:
    def cell(one: dict[str, int] | None) -> str:
        return describe_amount(resource, one[key] if one else 0)

    key, rows = _KEYS[resource], []
    for name, total in answer["terms"].items():
        if total[key]:
            cells = [cell(part["terms"].get(name)) for part in parts.values()]
            rows.append(
                [name if name == "capacity" else f"- {name}", *cells, _MEANINGS.get(name, "")]
            )
    short = any(
        sum(one[key] * (-1 if name == "capacity" else 1) for name, one in part["terms"].items()) > 0
        for part in answer["numa"].values()
    )
    offers = [cell(part["offer"]) for part in parts.values()]
    rows.append(["= offer", *offers, "no NUMA node goes below 0" * short])
    if answer.get("requested"):
        blanks = [""] * (len(parts) - 1)
        rows.append(
            ["requested", cell(answer["requested"]), *blanks, "by reclaimed pods on the node"]
        )
    return rows
