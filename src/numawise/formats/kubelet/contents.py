"""What a file of kubelet settings holds: configurations, commands and distributions' parts."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.documents import documents_of, parse_documents
from numawise.formats.files.kubectl_text import refuse_kubectl_text
from numawise.formats.files.paste import Output, outputs_of
from numawise.formats.kubelet.command import command_text, is_document, starts_kubelet
from numawise.formats.kubelet.distributions.find import is_multipart, layers_of, user_data_layers
from numawise.formats.kubelet.distributions.layers import (
    ASK_THE_KUBELET,
    MAX_LAYERS,
    Layer,
    check_count,
    of_one_node,
)
from numawise.formats.kubelet.distributions.scripts import is_script, script_layers
from numawise.formats.kubelet.flags import SETTING
from numawise.model.errors import InputError, located, quoted

KIND = "KubeletConfiguration"
CONFIGZ_KEY = "kubeletconfig"
_LOOKS_LIKE_SETTINGS = re.compile(
    rf'{KIND}|"{CONFIGZ_KEY}"|Manager[PS]|[rR]eserved|maxPods|kubelet(-arg\+?|Config)?:|/machine/'
    r"|kind: *(KubeletConfig|PerformanceProfile|NodeConfig|ClusterConfig|EC2NodeClass)"
)
_BOTTLEROCKET = re.compile(r"^\[settings\.kubernetes", re.MULTILINE)
_ONLY_LOOKS = re.compile(r"\b(cat|grep|pgrep|ps|journalctl) ")
_AKS_KEYS = {"cpuCfsQuota", "cpuCfsQuotaPeriod", "imageGcHighThreshold", "podMaxPids"}


class Contents(Struct):
    configurations: list[object] = []
    commands: list[str] = []
    layers: list[Layer] = []
    skipped: list[str] = []
    """For each thing that names a setting and is not read, what it is and which setting."""
    has_script: bool = False


def contents_of(text: str) -> Contents:
    """Find at most one configuration in each pasted output, and all else that sets something."""
    outputs, found = outputs_of(text), Contents()
    for output in outputs:
        _add_output(found, output, is_alone=len(outputs) == 1)
    check_count(found.layers)
    found.layers = of_one_node(found.layers)
    if not (found.configurations or found.commands or found.layers or found.has_script):
        refuse_kubectl_text(text, ASK_THE_KUBELET)
        cause = (
            f"cannot read {found.skipped[0]}" if found.skipped else f"expected one {KIND}, found 0"
        )
        raise InputError(f"{cause}: {ASK_THE_KUBELET}")
    return found


def _add_output(found: Contents, output: Output, *, is_alone: bool) -> None:
    if is_script(output.command) and not _ONLY_LOOKS.search(output.command):
        found.has_script = True
        _add_layers(found, script_layers(output.command), f"line {output.line}")
        _note_skipped(found, f"the text from line {output.line}", output.text)
        return
    if not command_text(Output("", command=output.command)):
        _note_skipped(found, f"the command in line {output.line}", output.command)
    text = output.text
    if is_multipart(text):
        _add_layers(found, user_data_layers(text), f"line {output.line}")
    elif _BOTTLEROCKET.search(text):
        found.skipped.append("Bottlerocket's settings")
    elif not is_document(text) and is_script(text) and not starts_kubelet(text):
        found.has_script = True
        _add_layers(found, script_layers(text), f"line {output.line}")
    elif command := command_text(output):
        found.commands.append(command)
    elif is_alone or _LOOKS_LIKE_SETTINGS.search(text):
        refuse_kubectl_text(text, ASK_THE_KUBELET)
        _add_documents(found, documents_of(output), is_alone=is_alone)
    else:
        _note_skipped(found, f"the text from line {output.line}", text)


def _add_layers(found: Contents, layers: list[Layer], place: str) -> None:
    """Keep the node groups of different documents apart, even if they have one name."""
    taken = {one.group for one in found.layers} - {""}
    found.layers += (
        replace(one, group=f"{one.group} ({place})") if one.group in taken else one
        for one in layers[: MAX_LAYERS + 1 - len(found.layers)]
    )


def _note_skipped(found: Contents, what: str, text: str) -> None:
    if setting := SETTING.search(text):
        found.skipped.append(f"{what}, which sets {setting[1]}")


def _note_misplaced(found: Contents, document: object, layers: list[Layer]) -> None:
    """Note a setting that a distribution's file names where that distribution does not read it."""
    taken = _plain(repr([(one.values, one.arguments, one.drops, one.notes) for one in layers]))
    for name in dict.fromkeys(SETTING.findall(repr(document))):
        if _plain(name) not in taken:
            found.skipped.append(f"{name}, as no kubelet gets it from there; is it mis-indented?")


def _plain(text: str) -> str:
    return re.sub("[-_]", "", text).lower()


def _add_documents(found: Contents, documents: list[Any], *, is_alone: bool) -> None:
    """Find the KubeletConfiguration among documents, in a List, or in kubeadm's ConfigMap."""
    own: list[object] = []
    others: list[Any] = []
    for number, item in enumerate(_items(documents), 1):
        if _is_configuration(item):
            own.append(item)
        elif (layers := layers_of(item)) is not None:
            _add_layers(found, layers, f"document {number}")
            check_count(found.layers)
            _note_misplaced(found, item, layers)
        else:
            others.append(item)
    if len(own) > 1:
        raise InputError(f"expected one {KIND}, found {len(own)}")
    bare = [one for one in others if _is_bare(one)]
    if not own and len(bare) == 1 and (not found.layers or SETTING.search(repr(bare[0]))):
        own = bare
    elif not own and is_alone and others == documents[:1] == documents and _is_plain(others):
        own = others  # the check of a configuration says what is wrong with it
    found.configurations += own
    for other in others:
        kind = other.get("kind") if isinstance(other, dict) else None
        what = f"the kind {quoted(kind)}" if kind else "a file of this form"
        _note_skipped(found, what, "" if own and other is own[0] else repr(other))


def _is_plain(documents: list[Any]) -> bool:
    return bool(documents) and not SETTING.search(repr(documents))


def _is_bare(document: object) -> bool:
    """Tell whether it may be settings without a kind, and not a file with settings deeper in."""
    if not isinstance(document, dict) or "kind" in document or _AKS_KEYS & document.keys():
        return False
    return not SETTING.search(repr(list(document.values())))


def _items(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else None
        for item in items if isinstance(items, list) else [document]:
            yield from _unwrapped(item)


def _unwrapped(document: object) -> list[object]:
    data = document.get("data") if isinstance(document, dict) else None
    inner: list[object] = []
    if isinstance(document, dict) and document.get("kind") == "ConfigMap":
        for key, text in data.items() if isinstance(data, dict) else ():
            if isinstance(text, str) and re.search("KubeletConfig|PerformanceProfile", text):
                with located(f"ConfigMap: data: {quoted(key)}"):
                    inner += parse_documents(text)
    return inner or [document]


def _is_configuration(document: object) -> bool:
    return isinstance(document, dict) and (document.get("kind") == KIND or CONFIGZ_KEY in document)
