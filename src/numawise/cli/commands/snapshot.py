"""`numawise snapshot`: a cluster in one file, without what decisions do not need."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.views.output import note
from numawise.model.errors import InputError


def snapshot(
    sources: ClusterArgument = None,
    save: Annotated[
        str | None,
        typer.Option("--save", "--output", "-o", metavar="FILE", help="Instead of stdout."),
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", "--anonymize", help="Replace names, UIDs and labels.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Save a cluster as one JSON file that every command accepts.

    It has no environment values, arguments, images or secrets.
    """
    from numawise.formats.snapshot.anonymous import anonymised
    from numawise.formats.snapshot.contents import take_snapshot
    from numawise.formats.snapshot.envelope import encode_snapshot

    if save in ("-", "json"):  # other commands take -o json
        save = None
    elif save in ("yaml", "table"):
        raise InputError(f"a snapshot is always JSON; for a file named {save}, give ./{save}")
    if save is not None:
        check_destination(save, sources)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace)
    taken = take_snapshot(source.objects("MOVING"), keep_bad_reports=True)
    cluster = source.checked(taken.cluster)
    data = encode_snapshot(anonymised(taken) if anonymise else taken.objects, anonymised=anonymise)
    if save is None:
        sys.stdout.buffer.write(data)
    else:
        write_whole(save, data)
        note(f"Saved to {save}. Nodes: {len(cluster.nodes):,}. Pods: {len(cluster.pods):,}.")


def check_destination(file: str, sources: list[str] | None) -> None:
    """Refuse a file that is read as input, or would be the next time."""
    if not file or file == "-":
        raise InputError("--save needs the name of a file")
    target = Path(os.path.realpath(file))
    if os.path.isdir(target) or not os.path.isdir(target.parent):  # noqa: PTH112, never raises
        raise InputError(f"{file}: expected a file in a folder that exists")
    for source in sources or ():
        with suppress(OSError):  # one that is missing is no danger
            read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
            if stat.S_ISDIR(read.st_mode) and _is_read_from(Path(source), target):
                raise InputError(f"{file} is in the input folder {source}: save it elsewhere")
            if os.path.samestat(read, target.stat()):
                raise InputError(f"{file} is also an input, and would be lost: name another file")


def _is_read_from(folder: Path, target: Path) -> bool:
    from numawise.formats.files.documents import SUFFIXES, files_of

    inside = target.is_relative_to(folder.resolve()) and target.name.lower().endswith(SUFFIXES)
    return inside or any(Path(file).resolve() == target for file in files_of(folder))


def write_whole(file: str, data: bytes) -> None:
    """After a failure the file is as it was."""
    target = Path(os.path.realpath(file))
    draft = target.with_name(f".numawise-{os.getpid()}.new")
    try:
        if Path(file).exists() and not Path(file).is_file():  # a pipe or a device
            Path(file).write_bytes(data)
            return
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
