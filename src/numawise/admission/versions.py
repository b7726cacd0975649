"""How kubelet versions differ in admission. No other module looks at a version."""

import re

from numawise.model.state import NodeSetup

OLDEST, NEWEST = (1, 30), (1, 34)
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(\.[0-9]+)?([-+][0-9A-Za-z.+_~-]*)?")


def parse_version(text: str) -> tuple[int, int] | None:
    """Major and minor of `1.31` or `v1.31.4-eks-abc`; None if it is no version."""
    match = _VERSION.fullmatch(text)
    return (int(match[1]), int(match[2])) if match else None


def is_approximate(setup: NodeSetup) -> bool:
    """Whether its kubelet's version is not modelled, and is answered as the nearest that is."""
    if not setup.config.version:
        return False
    version = parse_version(setup.config.version)
    return version is None or not OLDEST <= version <= NEWEST
