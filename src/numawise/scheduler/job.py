"""Work that can be paused."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Job = Generator[None, None, T]
"""A generator that yields wherever it may be paused. The ledger can change during a pause."""
