"""The one exception for input that cannot be used, and the wording that messages share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file, the field and the cause, as far as they are known."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a file, object or field name in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def counted(number: int, noun: str) -> str:
    """Count for a message, as in `1 pod` and `2,000 pods`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_few(names: Sequence[str], shown: int = 3) -> str:
    """List names for a message, as in `a, b, c and 4 more`."""
    rest = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {rest:,} more" if rest > 0 else "")


def quoted(text: object, limit: int = 60) -> str:
    """Return a user's value, escaped and shortened so that it is safe inside a message."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."
