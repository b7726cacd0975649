"""What `collect` takes from the API server: a Node, its pods and what they refer to."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from numawise.formats.files.wire import decode_json
from numawise.formats.host.collected import dra_of_node, referred_of_node
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import NODES, PODS, Purpose
from numawise.formats.objects.references import kinds_referred_to
from numawise.kube.client import Api, ApiError
from numawise.kube.collector import LABELS, Json
from numawise.kube.configz import proxied_configz
from numawise.kube.lists import pages
from numawise.kube.live import dra_batches, rule_batches
from numawise.model.errors import InputError, quoted


class NodeCopy(Struct):
    """It is filled in step by step, so that an error loses only what comes after it."""

    files: bytes = b""
    node: Json | None = None
    pods: list[Json] | None = None
    settings: Json | None = None
    dra: Sequence[Json] = ()
    referred: Sequence[Json] = ()


async def read_node(api: Api, name: str) -> Json:
    try:
        return decode_json(await api.request("GET", NODES.path(name=name)), Json)
    except ApiError as error:
        raise InputError(f"cannot read the Node {quoted(name)} at {api.server}: {error}") from None


async def add_objects(
    api: Api, name: str, found: NodeCopy, warn: Callable[[Iterable[str]], None]
) -> None:
    """Add the node's pods, its kubelet's settings, and the objects that the pods refer to."""
    try:
        listed = [page async for page in pages(api, PODS, "", f"spec.nodeName={name}")]
        every = (decode_json(bytes(raw), Json) for page in listed for raw in page.items or ())
        found.pods = [one for one in every if one["metadata"].get("labels") != LABELS]
    except ApiError as error:
        warn([f"cannot list the node's pods: {error}"])
    try:
        found.settings = await proxied_configz(api, name)
    except ApiError as error:
        warn([f"cannot read the kubelet's /configz: {error}"])
    pods = found.pods or []
    items = [one async for batch in dra_batches(api, Purpose.PLACING, name) for one in batch]
    found.dra = dra_of_node(items, pods)
    kinds = {kind for pod in pods for kind in kinds_referred_to(Item(PODS.kind, pod))}
    items = [one async for batch in rule_batches(api, kinds) for one in batch]
    found.referred = referred_of_node(items, pods)
