"""The DRA devices that a pod would get, as the commands print them."""

from collections.abc import Iterable

from numawise.cli.views.output import note
from numawise.model.dra import Claimed
from numawise.model.fit import Fit


def known(claims: Iterable[Claimed]) -> list[Claimed]:
    """Leave out the claims whose devices kube-scheduler will pick."""
    return [claim for claim in claims if not claim.is_guess]


def claims_json(claims: Iterable[Claimed]) -> list[dict[str, object]]:
    return [
        {
            "name": claim.name,
            "devices": [
                {"driver": d.id.driver, "pool": d.id.pool, "device": d.id.name, "numa": d.numa}
                for _, d in claim.devices
            ],
        }
        for claim in known(claims)
    ]


def with_devices(message: str, found: Fit | None) -> str:
    """Add each claim's devices, where they are known."""
    if not (found and found.claims):
        return message
    names = ((one, ", ".join(d.id.name for _, d in one.devices)) for one in known(found.claims))
    each = (f"claim {c.name} {'gets' if c.is_new else 'has'} {own}" for c, own in names if own)
    return "; ".join((message, *each))


def note_chosen(claims: Iterable[Claimed]) -> None:
    if any(claim.is_new for claim in known(claims)):
        note(
            "The devices are those that numawise would choose. Without the chart value"
            " dra.chooseDevices, kube-scheduler picks them, and ignores NUMA nodes."
        )
