"""Whether a device matches CEL selectors."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

from numawise.model.dra import PublishedDevice


def matches(selectors: tuple[str, ...], device: PublishedDevice) -> bool | str:
    """Return whether all match, or else why one cannot be evaluated."""
    attributes: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for name, value in device.attributes:
        domain, _, short = name.partition("/")
        attributes[domain][short] = value if isinstance(value, int | str) else None
    data = {"device": {"driver": device.id.driver, "attributes": dict(attributes)}}
    for selector in selectors:
        try:
            found = _compiled(selector).eval(data=data).value()
        except RuntimeError as error:
            return str(error)
        if found is not True:
            return False if found is False else str(found)
    return True


@lru_cache(maxsize=1024)
def _compiled(selector: str) -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]

    return cel.NewEnv(variables={"device": cel.Type.DYN}).compile(selector)
