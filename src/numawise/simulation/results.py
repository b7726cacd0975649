"""What a simulation answers. These are also its JSON, which `report` reads back."""

from typing import Literal

from msgspec import Struct


class Sample(Struct, frozen=True, rename="camel"):
    step: int
    """Arrivals and exits so far."""
    running: int
    waiting: int
    refused: int
    requested: dict[str, int]


class Usage(Struct, frozen=True):
    """At the peak, in millicores or devices."""

    allocatable: int
    requested: int
    stranded: int


class Result(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    error: str | None = None
    """Why it could not run. It then has no figures."""
    nodes: int | None = None
    pods: int | None = None
    placed: int | None = None
    delayed: int | None = None
    """Of those placed, the ones that had to wait."""
    refused: int | None = None
    waiting: int | None = None
    aligned: int | None = None
    unaligned: int | None = None
    alignment_unknown: int | None = None
    aligned_share: float | None = None
    reasons: dict[str, int] = {}
    """For the refusals."""
    resources: dict[str, Usage] = {}
    timeline: tuple[Sample, ...] = ()


class Simulation(Struct, frozen=True, kw_only=True, rename="camel"):
    version: Literal[1]
    arrivals: int
    exits: int
    peak_step: int
    variants: tuple[Result, ...]
    assumptions: tuple[str, ...]
