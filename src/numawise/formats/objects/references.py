"""The other kinds of object that a pod's rules refer to."""

from collections.abc import Iterator

from numawise.formats.files.wire import Wire
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import NAMESPACES, VOLUME_CLAIMS, VOLUMES, Kind
from numawise.formats.objects.pod_constraints import WireAffinity, WireSelector
from numawise.formats.objects.pod_wire import WireVolume
from numawise.model.errors import InputError


class _Spec(Wire):
    affinity: WireAffinity | None = None
    volumes: list[WireVolume] | None = None


class _Pod(Wire):
    spec: _Spec


def kinds_referred_to(pod: Item) -> Iterator[Kind]:
    """Yield them without the cost of decoding the rest of the Pod."""
    try:
        spec = pod.read(_Pod).spec
    except InputError:
        return  # whoever decodes the pod says why
    if any(one.is_claim for one in spec.volumes or ()):
        yield from (VOLUME_CLAIMS, VOLUMES)
    if affinity := spec.affinity:
        for rules in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
            if any(
                t.namespace_selector not in (None, WireSelector()) for t in rules.required or ()
            ):
                yield NAMESPACES
