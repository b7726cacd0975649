"""A copy of a kubelet's files: a /var/lib/kubelet tree, or the same files side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, field

from numawise.formats.files.documents import read_documents, read_objects
from numawise.formats.files.text import MAX_NODE_FILE_BYTES, read_bytes
from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Wire,
    check_spelling,
    convert,
    keys_of,
    parse_resources,
    text_of,
)
from numawise.formats.kubelet.checkpoints import (
    CHECKPOINT_FILES,
    parse_checkpoints,
    salvage_checkpoints,
)
from numawise.formats.kubelet.podresources import AllocatableReply, ListReply, listed_pods, offer_of
from numawise.formats.objects.nodes import parse_node
from numawise.formats.objects.pods import parse_pod
from numawise.model.cluster import Node
from numawise.model.errors import InputError, located
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, Damage, ListedPod, Offer
from numawise.model.resources import CPU, MEMORY

T = TypeVar("T", bound=Struct)


class _Annotations(Wire):
    static_uid: Scalar = field(default=None, name="kubernetes.io/config.mirror")


class _Metadata(Wire):
    uid: Scalar = None
    resource_version: Scalar = None
    annotations: _Annotations | None = None


class _ContainerStatus(Wire):
    name: str = ""
    allocated_resources: Scalars = None


class _Status(Wire):
    start_time: Scalar = None
    init_container_statuses: list[_ContainerStatus] | None = None
    container_statuses: list[_ContainerStatus] | None = None


class KubeletPod(Wire):
    """What ties a Pod object to the kubelet's records."""

    metadata: _Metadata
    status: _Status | None = None

    @property
    def static_uid(self) -> str:
        """For a mirror pod, the UID of the static pod that it stands for."""
        return text_of(self.metadata.annotations.static_uid) if self.metadata.annotations else ""

    @property
    def decided(self) -> bool:
        """The kubelet first writes a pod's status once it has admitted or refused it."""
        return bool(self.status and self.status.start_time)

    def bind_order(self, pod: Pod) -> tuple[bool, str, int]:
        """A sort key, as of when the pod is first seen. Until it is decided, its last write was
        its binding."""
        version = text_of(self.metadata.resource_version)
        written = int(version) if version.isdecimal() else 0
        return not self.decided, pod.created if self.decided else "", written

    def awaits_resize(self, pod: Pod) -> bool:
        """Whether its spec asks for CPU or memory that the kubelet has not granted."""
        status = self.status or _Status()
        granted = {
            one.name: parse_resources("allocatedResources", one.allocated_resources)
            for one in (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
            if one.allocated_resources
        }
        return any(
            granted.get(one.name, one.requests).amount(name) != one.requests.amount(name)
            for one in pod.shape.containers
            for name in (CPU, MEMORY)
        )


class KubeletState(Struct, frozen=True):
    """None stands for a file that is not there."""

    checkpoints: Checkpoints
    config_file: Path | None
    node: Node | None
    pods: dict[str, Pod] | None
    """By the kubelet's UID for them."""
    offer: Offer | None
    listed: tuple[ListedPod, ...] | None
    damage: tuple[Damage, ...] = ()


def read_kubelet_state(source: str, *, salvage: bool = False) -> KubeletState:
    """With `salvage`, checkpoints that are damaged or absent are no error."""
    folder = Path(source)
    try:
        if not source or not folder.is_dir():
            raise InputError(f"{source}: not a folder")
        folder = _find(folder, "var/lib/kubelet") or folder
        paths = {name: _find(folder, name, Path(name).name) for name in CHECKPOINT_FILES}
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    files = {name: read_bytes(path, MAX_NODE_FILE_BYTES) for name, path in paths.items() if path}
    if not files and not salvage:
        raise InputError(f"{source}: it has none of {', '.join(CHECKPOINT_FILES)}")
    with located(str(folder)):
        checkpoints, damage = (
            salvage_checkpoints(files) if salvage else (parse_checkpoints(files), ())
        )
    node = _node(_find(folder, "node.json", "node.yaml"))
    offer = _reply(_find(folder, "podresources-allocatable.json"), AllocatableReply)
    listed = _reply(_find(folder, "podresources-list.json"), ListReply)
    pods_file = _find(folder, "pods.json", "pods.yaml")
    return KubeletState(
        checkpoints,
        _find(folder, "configz.json", "config.yaml"),
        node,
        _pods(pods_file, node, checkpoints) if pods_file else None,
        offer_of(offer) if offer else None,
        listed_pods(listed) if listed else None,
        damage,
    )


def _find(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _only_document(path: Path) -> Mapping[str, Any]:
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path}: expected one object")
    return documents[0]


def _node(path: Path | None) -> Node | None:
    if path is None:
        return None
    document = _only_document(path)
    with located(str(path)):
        return parse_node(document)


def _reply(path: Path | None, reply: type[T]) -> T | None:
    if path is None:
        return None
    document = _only_document(path)
    with located(str(path)):
        check_spelling(document, keys_of(reply))
        return convert(document, reply)


def _pods(path: Path, node: Node | None, checkpoints: Checkpoints) -> dict[str, Pod]:
    """Those of this node, from a list that may cover the cluster."""
    pods = {}
    for place, document in read_objects([path]):
        if document.get("kind", "Pod") == "Pod":
            with located(place):
                pod = parse_pod(document)
                if not pod.uid:
                    raise InputError("metadata.uid is missing, and the checkpoints go by it")
                pods[convert(document, KubeletPod).static_uid or pod.uid] = pod
    recorded = [pods[held.key] for held in checkpoints.pods if held.key in pods]
    nodes = {node.name} if node else {pod.node_name for pod in recorded or pods.values()} - {""}
    if len(nodes) > 1:
        raise InputError(f"{path}: it has pods of {len(nodes)} nodes; add this one's node.json")
    return {uid: pod for uid, pod in pods.items() if pod.node_name in nodes}
