"""Decodes stored Pods from a JSON array straight into their fields, with no documents between.

A document is needed only to look for misspelt keys. These types take no key but Kubernetes' own, so
a pod that fits them has none. Any other pod is read as a document, which only takes longer.
"""

from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Literal, TypedDict, get_args, get_origin

import msgspec
from msgspec import Struct

from numawise.formats.files.wire import Scalar
from numawise.formats.objects.items import Uid
from numawise.formats.objects.pod_constraints import (
    WireAffinity,
    WirePodAffinity,
    WirePodTerm,
    WireSelector,
)
from numawise.formats.objects.pod_peers import WireSpread
from numawise.formats.objects.pod_shapes import WireContainer, WirePort
from numawise.formats.objects.pod_wire import WireMetadata, WirePod, WireSpec

UNREAD_KEYS: dict[type[Struct], str] = {
    WireSpec: """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy
        enableServiceLinks ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname
        hostnameOverride imagePullSecrets os readinessGates restartPolicy securityContext
        serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    WireContainer: """args command env envFrom image imagePullPolicy lifecycle livenessProbe
        readinessProbe resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""",
    WirePort: "name",
    **dict.fromkeys((WireAffinity, WirePodAffinity, WirePodTerm, WireSelector, WireSpread), ""),
}
"""The parts of a spec whose spelling is checked, with the keys of theirs that we do not read."""


class _AnyObject(TypedDict):
    pass


class _AnyArray(Struct, array_like=True, gc=False):
    pass


def _closed(hint: Any) -> Any:
    """Return this type, with each of those parts refusing unknown keys."""
    if get_origin(hint) is UnionType:
        return reduce(or_, map(_closed, get_args(hint)))
    if get_origin(hint) is list:
        return list[_closed(*get_args(hint))]  # type: ignore[misc]
    if hint not in UNREAD_KEYS:
        return hint
    read = [
        (one.name, _closed(one.type), msgspec.field(default=one.default, name=one.encode_name))
        for one in msgspec.structs.fields(hint)
    ]
    unread = [(key, _AnyObject | _AnyArray | Scalar, None) for key in UNREAD_KEYS[hint].split()]
    return msgspec.defstruct(
        hint.__name__, [*read, *unread], bases=(hint,), forbid_unknown_fields=True
    )


class _StoredMetadata(WireMetadata, kw_only=True):
    uid: Uid = msgspec.field()


class ClosedPod(WirePod, kw_only=True, forbid_unknown_fields=True):
    metadata: _StoredMetadata
    spec: _closed(WireSpec)  # type: ignore[valid-type]
    kind: Literal["Pod"]
    api_version: Any = None
    live: Any = None


decode_pods = msgspec.json.Decoder(list[ClosedPod], strict=False).decode
