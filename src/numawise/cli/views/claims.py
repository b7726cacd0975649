"""The DRA devices that a pod would get, as the commands print them."""

from collections.abc import Iterable, Sequence

from numawise.cli.views.output import note
from numawise.model.dra import Claimed


def claims_json(claims: Iterable[Claimed]) -> list[dict[str, object]]:
    return [
        {
            "name": claim.name,
            "devices": [
                {"driver": d.id.driver, "pool": d.id.pool, "device": d.id.name, "numa": d.numa}
                for _, d in claim.devices
            ],
        }
        for claim in claims
    ]


def with_devices(message: str, claims: Sequence[Claimed]) -> str:
    """Add each claim's devices to a verdict."""
    each = (
        f"{claim.name} gets {', '.join(device.id.name for _, device in claim.devices)}"
        for claim in claims
        if claim.devices
    )
    return "; ".join((message, *each))


def note_chosen(claims: Iterable[Claimed]) -> None:
    if any(claim.is_new for claim in claims):
        note(
            "The devices are those that numawise would choose. Without the chart value"
            " dra.chooseDevices, kube-scheduler picks them, and ignores NUMA nodes."
        )
