"""Whether a device matches CEL selectors."""

from collections.abc import Callable
from functools import lru_cache

from numawise.model.dra import PublishedDevice

MAX_CLASSES = 256
"""The most DeviceClasses in files. Each is evaluated on every node, so all must stay compiled."""


def matches(selectors: tuple[str, ...], device: PublishedDevice) -> bool | str:
    """Return whether all match, or else why one cannot be evaluated as Kubernetes would."""
    return _judge(selectors)(device) if selectors else True


@lru_cache(maxsize=2 * MAX_CLASSES)
def _judge(selectors: tuple[str, ...]) -> Callable[[PublishedDevice], bool | str]:
    try:
        from numawise.cluster.dra.cel.judge import Judge
    except ImportError:  # it has no build for some platforms
        return lambda _: "cel-expr-python, which evaluates selectors, is not installed"
    return Judge(selectors).verdict
