"""The one exception for input that cannot be used."""

from collections.abc import Iterator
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


def quoted(text: object, limit: int = 60) -> str:
    """A user's value, escaped and shortened so that it is safe inside a message."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."
