"""What `admit --os windows` adds: each container's processor groups and masks."""

from numawise.admission.kubelet.windows import group_masks
from numawise.model.idset import IdSet


def affinity_json(cpus: IdSet) -> list[dict[str, object]] | None:
    return [{"group": group, "mask": hex(mask)} for group, mask in group_masks(cpus)] or None


def affinity_text(cpus: IdSet) -> str:
    return " ".join(f"{group}:{mask:#x}" for group, mask in group_masks(cpus)) or "unset"
