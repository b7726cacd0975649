"""A copy of a kubelet's files, as a tree or side by side, in a folder or an archive."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from numawise.formats.files.copies import extracted, open_archive
from numawise.formats.files.documents import read_documents
from numawise.formats.files.filetree import FolderTree
from numawise.formats.files.text import (
    MAX_NODE_FILE_BYTES,
    Source,
    decode_text,
    is_folder,
    read_bytes,
)
from numawise.formats.files.wire import Wire, check_spelling, convert, keys_of
from numawise.formats.kubelet.checkpoints import (
    CHECKPOINT_FILES,
    DEVICE_FILE,
    parse_checkpoints,
    salvage_checkpoints,
)
from numawise.formats.kubelet.folders import (
    USUAL_DEVICE_FILE,
    VERSION_FILE,
    kubelet_dir,
    running_dir,
)
from numawise.formats.kubelet.podresources import (
    AllocatableReply,
    ListReply,
    Reply,
    captured_reply,
    listed_pods,
    offer_of,
)
from numawise.formats.objects.items import Item, read_objects
from numawise.formats.objects.nodes import decode_node
from numawise.formats.objects.pods import decode_pod
from numawise.model.cluster import Node
from numawise.model.errors import InputError, located
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, KubeletState

_Finder = Callable[..., Source | None]
"""A function that returns the first of some named files that the copy has."""
DRA_OBJECTS_FILE, RULES_FILE = "dra.json", "rules.json"
VERSION = 1
"""That of the file which `collect` writes."""


class _Version(Wire):
    version: int


def read_kubelet_state(source: str, *, salvage: bool = False) -> KubeletState:
    """Read the copy. With `salvage`, a damaged or missing checkpoint is not an error."""
    try:
        find, names = _in_copy(source)
        paths = {name: find(name, Path(name).name) for name in CHECKPOINT_FILES}
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    _check_version(find(VERSION_FILE))
    files = {name: read_bytes(path, MAX_NODE_FILE_BYTES) for name, path in paths.items() if path}
    if not files and not salvage:
        raise InputError(f"{source}: it has none of {', '.join(CHECKPOINT_FILES)}")
    with located(source):
        checkpoints, damage = (
            salvage_checkpoints(files) if salvage else (parse_checkpoints(files), ())
        )
    node = _node(find("node.json", "node.yaml"))
    offer = _reply(find, "podresources-allocatable", AllocatableReply)
    listed = _reply(find, "podresources-list", ListReply)
    config_file, pod_files = find("configz.json", "config.yaml"), _pod_files(find, names)
    return KubeletState(
        checkpoints,
        os.fspath(config_file) if config_file else None,
        node,
        _pods(pod_files, node, checkpoints) if pod_files else None,
        offer_of(offer) if offer else None,
        listed_pods(listed) if listed else None,
        damage,
    )


def archived_objects(source: str) -> Iterator[Item]:
    """Yield the Node, the Pods and the objects that they refer to in a copy."""
    find, names = _in_copy(source)
    others = find("node.json", "node.yaml"), find(DRA_OBJECTS_FILE), find(RULES_FILE)
    return read_objects(filter(None, (*others, *_pod_files(find, names))))


def more_pod_files(names: Iterable[str]) -> list[str]:
    """Return the files that continue pods.json, as an archive's members must be small."""
    return sorted(
        (n for n in names if re.fullmatch(r"pods-[0-9]+\.json", n)), key=lambda n: (len(n), n)
    )


def _pod_files(find: _Finder, names: list[str]) -> list[Source]:
    return list(filter(None, (find("pods.json", "pods.yaml"), *map(find, more_pod_files(names)))))


def _in_copy(source: str) -> tuple[_Finder, list[str]]:
    return _in_folder(source) if is_folder(source) else _in_archive(source)


def _in_folder(source: str) -> tuple[_Finder, list[str]]:
    top = Path(source)
    folder = _find(top, kubelet_dir(FolderTree(top))) or top

    def find(*names: str) -> Path | None:
        return (_usual_device_file(folder) if DEVICE_FILE in names else None) or _find(
            folder, *names
        )

    return find, FolderTree(folder).names("")


def _in_archive(source: str) -> tuple[_Finder, list[str]]:
    if not source or (tree := open_archive(source)) is None:
        raise InputError(
            f"{source}: not a folder or a tar archive; `numawise collect NODE` makes one"
        )
    folder = kubelet_dir(tree) if tree.names(kubelet_dir(tree)) else ""

    def find(*names: str) -> Source | None:
        paths = [USUAL_DEVICE_FILE] * (DEVICE_FILE in names) + [f"{folder}/{n}" for n in names]
        return next(filter(None, (extracted(source, tree, path) for path in paths)), None)

    return find, tree.names(folder)


def _check_version(path: Source | None) -> None:
    if path:
        document = _only_document(path)
        with located(os.fspath(path)):
            if (version := convert(document, _Version).version) > VERSION:
                raise InputError(f"version {version} needs a newer numawise")


def _find(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _usual_device_file(folder: Path) -> Path | None:
    """Find the device checkpoint of the node that has `folder` as its kubelet's --root-dir."""
    if _find(folder, Path(DEVICE_FILE).name):  # the files are side by side
        return None
    roots = list(folder.resolve().parents)
    live = roots and running_dir(FolderTree(roots[-1]))
    if not (live and (roots[-1] / live).resolve() == folder.resolve()):
        roots = roots[:-1]  # a copy has nothing to do with this machine's kubelet
    return next(filter(None, (_find(root, USUAL_DEVICE_FILE) for root in roots)), None)


def _only_document(path: Source) -> Mapping[str, Any]:
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path}: expected one object")
    return documents[0]


def _node(path: Source | None) -> Node | None:
    if path is None:
        return None
    document = _only_document(path)
    with located(str(path)):
        return decode_node(Item("Node", document))


def _reply(find: _Finder, stem: str, reply: type[Reply]) -> Reply | None:
    if path := find(f"{stem}.json"):
        document = _only_document(path)
        with located(str(path)):
            check_spelling(document, keys_of(reply))
            return convert(document, reply)
    if path := find(f"{stem}.base64"):
        data = read_bytes(path, MAX_NODE_FILE_BYTES)
        with located(str(path)):
            return captured_reply(decode_text(data), reply)
    return None


def _pods(paths: list[Source], node: Node | None, checkpoints: Checkpoints) -> dict[str, Pod]:
    """Return this node's pods by kubelet UID, from a list that may cover the whole cluster."""
    pods = {}
    for item in read_objects(paths):
        if item.kind in ("", "Pod"):
            with item.located():
                found = decode_pod(item)
                if not found.pod.uid:
                    raise InputError("metadata.uid is missing, and the checkpoints go by it")
                pods[found.kubelet_uid] = found.pod
    recorded = [pods[held.key] for held in checkpoints.pods if held.key in pods]
    nodes = {node.name} if node else {pod.node_name for pod in recorded or pods.values()} - {""}
    if len(nodes) > 1:
        raise InputError(f"{paths[0]}: it has pods of {len(nodes)} nodes; add this one's node.json")
    return {uid: pod for uid, pod in pods.items() if pod.node_name in nodes}
