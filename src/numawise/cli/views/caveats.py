"""Warnings about what an answer leaves out, each given once for all its pods or nodes."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from numawise.cli.views.output import warn, warned
from numawise.model.errors import first_few

if TYPE_CHECKING:
    from numawise.cluster.view import NodeView
    from numawise.model.pod import Pod


def warn_unevaluated(pods: Iterable["Pod"], *, claims: bool = True) -> None:
    """Warn once for each kind of constraint that only kube-scheduler evaluates, or network.

    A command that says itself what it does with DRA claims passes `claims=False`.
    """
    from numawise.cluster.dra.needs import UNRESOLVED
    from numawise.formats.objects.dra.gaps import NO_SLICES

    is_told = not claims or any(text.startswith(NO_SLICES) for text in warned)
    names: dict[str, list[str]] = {}
    for pod in pods:
        for constraint in pod.constraints.unevaluated:
            # Where claims were looked up, the pod's verdict says why one is left open.
            if constraint == UNRESOLVED and (is_told or pod.constraints.claims):
                continue
            names.setdefault(f"{constraint} is not evaluated", []).append(pod.full_name)
        for text in pod_caveats(pod):
            names.setdefault(text, []).append(pod.full_name)
    _warn_once_each(names, "pod")


def pod_caveats(pod: "Pod") -> list[str]:
    """Return what an answer about this pod leaves out, besides its `unevaluated`."""
    from numawise.admission.warnings import uncounted_networks
    from numawise.cluster.peers import peer_caveats
    from numawise.cluster.volumes import volume_caveats

    return list(filter(None, (uncounted_networks(pod), *peer_caveats(pod), *volume_caveats(pod))))


def warn_about_nodes(views: Iterable["NodeView"]) -> None:
    """Warn once for each kubelet bug, pitfall or assumption on these nodes."""
    from numawise.admission.warnings import setup_warnings

    texts_of = cache(setup_warnings)
    names: dict[str, list[str]] = {}
    for view in views:
        for text in texts_of(view.state.setup) if view.states else ():
            names.setdefault(text, []).append(view.node.name)
        for text in (*(f"assumed: {one}" for one in view.assumed), *view.doubts):
            names.setdefault(text, []).append(view.node.name)
    _warn_once_each(names, "node")


def _warn_once_each(names: dict[str, list[str]], kind: str) -> None:
    warn(f"{text} ({kind} {first_few(own, 1)})" for text, own in names.items())
