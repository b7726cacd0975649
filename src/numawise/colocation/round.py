"""One round of colocation: from measured usage to the offer, the lent cores and evictions."""

import math
from collections.abc import Mapping

from msgspec import Struct

from numawise.colocation.cores import Allowance, Loan, is_batch, lend, shared_cpus
from numawise.colocation.eviction import Trigger, active_since, triggers
from numawise.colocation.headroom import Slot, headroom, spare, sums
from numawise.colocation.smoothing import Level
from numawise.colocation.thresholds import Thresholds
from numawise.model.headroom import Headroom
from numawise.model.idset import EMPTY
from numawise.model.resources import RECLAIMED_MILLICPU
from numawise.model.state import NodeState
from numawise.model.usage import Usage

TERMS_SECONDS = 300.0
"""How old the report's terms may get while the offer is unchanged."""


class Round(Struct, frozen=True, kw_only=True):
    headroom: Headroom
    """The previous round's object, unless the report must be written again."""
    allowance: Allowance
    loan: Loan
    due: tuple[Trigger, ...]
    """The triggers that have lasted long enough."""
    levels: Mapping[Slot, Level]
    arrived: Mapping[str, float]
    active_since: Mapping[tuple[str, str], float]
    reported_at: float


def next_round(
    last: Round | None, state: NodeState, usage: Usage | None, now: float, thresholds: Thresholds
) -> Round:
    """Run a round. `usage` is None if it is stale, and `now` is in monotonic seconds."""
    arrived = {p.key: last.arrived.get(p.key, now) if last else -math.inf for p in state.pods}
    new = {key for key, at in arrived.items() if now - at < thresholds.rise_seconds}
    measured = (
        sums(state, usage, thresholds, last.loan.cpus if last else EMPTY, new) if usage else None
    )
    before = last.levels if last else {}
    levels = {
        slot: (before.get(slot) or _first_level(state, terms)).after(
            spare(terms), now, thresholds.rise_seconds
        )
        for slot, terms in (measured or {}).items()
    }
    offer = headroom(state, measured, {slot: level.value for slot, level in levels.items()})
    millicpu = {node: one.amount(RECLAIMED_MILLICPU) for node, one in offer.by_numa}
    allowance = Allowance(shared_cpus(state), millicpu)
    loan = lend(state, allowance)
    active = list(triggers(state, usage, offer, loan, thresholds))
    since = active_since(last.active_since if last else {}, active, now)
    reported_at = now
    if last and now - last.reported_at < TERMS_SECONDS and _same_offer(last.headroom, offer):
        offer, reported_at = last.headroom, last.reported_at
    return Round(
        headroom=offer,
        allowance=allowance,
        loan=loan,
        due=tuple(one for one in active if now - since[one.reason, one.subject] >= one.wait),
        levels=levels,
        arrived=arrived,
        active_since=since,
        reported_at=reported_at,
    )


def _first_level(state: NodeState, terms: Mapping[str, int]) -> Level:
    """Skip the slow rise if batch work already runs, as after a restart or a gap in the data."""
    return Level(spare(terms) if any(map(is_batch, state.pods)) else 0)


def _same_offer(one: Headroom, other: Headroom) -> bool:
    return (one.by_numa, one.stale) == (other.by_numa, other.stale)
