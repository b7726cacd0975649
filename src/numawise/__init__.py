"""NUMA- and QoS-aware resource management for Kubernetes.

The names in `__all__` are the library's public API; every module below is internal.
They load on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numawise.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        api = import_module("numawise.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'numawise' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return list(import_module("numawise.api").__all__)
