"""The one container image of the tests, made from programs on this machine."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

from oracle.sandbox import program

IMAGE = "example.com/app:1"
OCI = "application/vnd.oci.image"
IDLE = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]


def _tar(files, links=()):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(entry)
    return out.getvalue()


def _layer(programs):
    files = {}
    for name in ("busybox", *programs):
        path = program(str(name))
        files[f"bin/{Path(name).name}"] = Path(path).read_bytes()
        linked = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
        for library in map(Path, re.findall(r"(/\S+) \(0x", linked)):
            place = str(library)[1:] if library.name.startswith("ld-") else f"lib/{library.name}"
            files[place] = library.read_bytes()
    applets = subprocess.check_output([program("busybox"), "--list"], text=True).split()
    return _tar(files, [f"bin/{name}" for name in applets if f"bin/{name}" not in files])


def image_archive(programs=()):
    """An OCI archive of IMAGE: busybox, and `programs` (names or paths) with their libraries."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    layer = blob("layer.v1.tar", _layer(programs))
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Cmd": IDLE, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": [layer]}
    entry = blob("manifest.v1+json", manifest) | {
        "annotations": {"io.containerd.image.name": IMAGE}
    }
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode()
    return _tar(files)
