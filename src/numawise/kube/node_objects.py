"""One node's Pods and reports, read once from the API server. Nothing is written."""

from typing import Any

from numawise.formats.files.wire import decode_json
from numawise.kube.client import ApiError, connect
from numawise.kube.kinds import NODES, PODS, REPORT_KINDS
from numawise.kube.lists import ABSENT, FORBIDDEN, pages
from numawise.model.errors import InputError, quoted


async def read_node_objects(
    name: str, kubeconfig: str | None, context: str | None
) -> tuple[list[tuple[str, dict[str, Any]]], list[str]]:
    """Each object after its place in messages, and warnings."""
    objects, warnings = [], []
    async with connect(kubeconfig, context) as api:
        for kind in (NODES, *REPORT_KINDS, PODS):
            selector = f"{'spec.nodeName' if kind is PODS else 'metadata.name'}={name}"
            try:
                async for page in pages(api, kind, field_selector=selector):
                    found = (decode_json(raw, dict[str, Any]) for raw in page.items or ())
                    objects += [(f"a {kind.kind}", one | {"kind": kind.kind}) for one in found]
            except ApiError as error:
                if kind not in REPORT_KINDS or error.status not in (ABSENT, FORBIDDEN):
                    message = f"cannot list {kind.plural} at {api.server}: {error}"
                    raise InputError(message) from None
                if error.status == FORBIDDEN:
                    warnings.append(f"{kind.kind} reports are not read: {error}")
            if not objects:
                raise InputError(f"{api.server} has no Node {quoted(name)}: give --node-name")
    return objects, warnings
