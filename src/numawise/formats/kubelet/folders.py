"""Where on a node the kubelet keeps its files. Paths are relative to the node's root."""

import re
from contextlib import suppress
from pathlib import Path

from numawise.formats.files.copies import is_archive, open_archive
from numawise.formats.files.filetree import FileTree, FolderTree
from numawise.formats.files.text import Source, is_folder
from numawise.formats.kubelet.checkpoints import CPU_FILE, DEVICE_FILE
from numawise.model.errors import InputError

USUAL_DIR = "var/lib/kubelet"
USUAL_DEVICE_FILE = f"{USUAL_DIR}/{DEVICE_FILE}"
"""The kubelet's --root-dir does not move this checkpoint."""
VERSION_FILE = "numawise-collect.json"
"""`collect` adds this to its copy of the kubelet's folder."""
SOCKET = "pod-resources/kubelet.sock"
_KNOWN_DIRS = USUAL_DIR, "var/lib/k0s/kubelet"
# The kubelet binds the socket under a number and then renames it.
_BOUND = re.compile(r" /((?:[\w-][\w.-]*/)+)pod-resources/(?:\d+|kubelet\.sock)$", re.M | re.A)


def is_copy(source: Source) -> bool:
    """Tell whether this is an archive, or an unpacked file from `collect`. A node's root is not."""
    if is_folder(source):
        return VERSION_FILE in FolderTree(Path(source)).names(USUAL_DIR)
    return is_archive(source)


def has_kubelet_state(source: Source) -> bool:
    """Tell whether this is a copy of a machine that has the kubelet's folder too."""
    if is_folder(source):
        return is_copy(source) and Path(source, "sys").is_dir()
    tree = open_archive(source) if is_archive(source) else None
    return bool(tree and tree.names(USUAL_DIR))


def running_dir(node: FileTree) -> str | None:
    """Return the --root-dir of the running kubelet, if the node's open sockets show just one."""
    with suppress(InputError):
        if len(found := set(_BOUND.findall(node.read("proc/net/unix") or ""))) == 1:
            return str(found.pop()).rstrip("/")
    return None


def kubelet_dir(node: FileTree) -> str:
    """Return the folder that has the kubelet's checkpoints, or else the usual one."""
    folders = filter(None, (running_dir(node), *_KNOWN_DIRS))
    return next((one for one in folders if CPU_FILE in node.names(one)), USUAL_DIR)
