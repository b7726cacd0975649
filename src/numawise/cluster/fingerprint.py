"""The digest by which a NodeResourceTopology says which pods it reflects."""

from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest

from numawise.model.pod import Pod

_FORMAT = "pfp0v001"


def pods_fingerprint(pods: Iterable[Pod]) -> str:
    """Return a digest of the pods' namespaces and names, whatever their order."""
    hashes = sorted(
        xxh64_intdigest(pod.name.encode(), seed=xxh64_intdigest(pod.namespace.encode()))
        for pod in pods
    )
    return _FORMAT + xxh64_hexdigest(b"".join(one.to_bytes(8, "little") for one in hashes))
