"""`numawise collect`: copy a node's topology and kubelet state into one file."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from numawise.cli.options.cluster import ClusterSource, ContextOption, KubeconfigOption
from numawise.cli.options.destination import check_destination, write_whole
from numawise.cli.views.output import Exit, Format, note, printable, say, show, warn
from numawise.model.errors import InputError, counted, located

if TYPE_CHECKING:
    from numawise.kube.node_copy import NodeCopy
    from numawise.model.pod import Pod

IMAGE = "curlimages/curl:8.16.0"
_FAILURES_SHOWN = 3
Json = dict[str, Any]


def collect(
    node: Annotated[
        str | None,
        typer.Argument(metavar="[NODE]", help="The Node's name. [default: this machine]"),
    ] = None,
    save: Annotated[
        str | None,
        typer.Option(
            "--save",
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write. [default: NODE.tar.gz]",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Create the pod without asking.")
    ] = False,
    print_manifest: Annotated[
        bool, typer.Option("--print-manifest", "--dry-run", help="Print the pod, and do nothing.")
    ] = False,
    from_log: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Make the file from the log of such a pod, if you ran it yourself."
        ),
    ] = None,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="The pod's image, with sh, tar and curl.")
    ] = IMAGE,
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="The pod's namespace, which must allow host paths.",
        ),
    ] = "kube-system",
    kubelet_dir: Annotated[
        str, typer.Option(metavar="DIR", help="The kubelet's --root-dir, if it is not the usual.")
    ] = "",
    host_root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read the node's files there, with no pod.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="How long to wait for the pod.")
    ] = 120,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Copy a node's topology, kubelet state, settings and pods into one file, without credentials.

    For another machine, this asks, and then runs a read-only pod there for a few seconds.
    """
    import asyncio
    import socket

    from numawise.formats.files.text import decode_text, read_bytes
    from numawise.formats.host.collected import collected_file
    from numawise.host.copy_node import copy_node, script
    from numawise.kube.collector import collector_pod, copy_in
    from numawise.kube.node_copy import NodeCopy

    own = socket.gethostname().lower()
    name, root = node or own, host_root or (Path("/") if node in (None, own) else None)
    pod = collector_pod(
        name, namespace, image, kubelet_dir or "/var/lib/kubelet", script(), timeout
    )
    if print_manifest:
        show(Format.YAML, pod, lambda: None)
        note(f"Give its log to: numawise collect {shlex.quote(name)} --from-log FILE")
        return
    file = save or f"{Path(name).name}.tar.gz"
    check_destination(file, [from_log] if from_log else None)
    found, complaints = NodeCopy(), list[str]()
    if from_log:
        log = read_bytes(from_log)
        with located(from_log):
            found.files, complaints = copy_in(decode_text(log))
    elif root:
        found.files, complaints = copy_node(root, kubelet_dir)
    warn(complaints)
    asyncio.run(_from_cluster(found, name, None if found.files else pod, yes, kubeconfig, context))
    if found.settings is None and root and not from_log:
        found.settings = _own_settings(root)
    with located(name):
        write_whole(
            file,
            collected_file(
                found.files, found.node, found.pods, found.settings, found.dra, found.referred
            ),
        )
    _summarise(file, name)


async def _from_cluster(
    found: "NodeCopy",
    name: str,
    pod: Json | None,
    yes: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Run the pod, if there is one, and add what the API server has. Only the pod needs that."""
    from numawise.kube.client import connect
    from numawise.kube.collector import copy_in, run_collector
    from numawise.kube.node_copy import add_objects, read_node

    try:
        async with connect(kubeconfig, context) as api:
            found.node = await read_node(api, name)
            if pod:
                _confirm(pod, found.node, api.server, yes)
                found.files, complaints = copy_in(await run_collector(api, pod, note))
                warn(complaints)
            await add_objects(api, name, found, warn)
    except InputError as error:
        if not found.files:
            raise
        warn([f"the file lacks what the API server knows of the node: {error}"])


def _confirm(pod: Json, node: Json, server: str, yes: bool) -> None:
    spec = pod["spec"]
    if node["metadata"].get("labels", {}).get("kubernetes.io/os", "linux") != "linux":
        raise InputError(
            f"{spec['nodeName']} does not run Linux: run `numawise topo -o json` there"
        )
    paths = [one["hostPath"]["path"] for one in spec["volumes"] if "hostPath" in one]
    for line in (
        f"This creates one pod on {spec['nodeName']}, in {pod['metadata']['namespace']}"
        f" at {server}, and deletes it when it has ended.",
        f"It runs {spec['containers'][0]['image']} as root on the host's network, with no"
        " capabilities and no token, and mounts read-only:",
        *(f"  {path}" for path in paths),
    ):
        note(line)
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(
            "there is no terminal to ask on: give --yes, or --print-manifest to see it"
        )
    if not typer.confirm("Create it?", err=True):
        note("Nothing was created.")
        raise typer.Exit(Exit.REFUSED)


def _own_settings(root: Path) -> Json | None:
    from numawise.formats.kubelet.config import read_settings
    from numawise.host.copy_node import kubelet_settings

    try:
        return read_settings(sources).values if (sources := kubelet_settings(root)) else None
    except InputError as error:
        warn([f"cannot read the running kubelet's settings: {error}"])
        return None


def _summarise(file: str, name: str) -> None:
    """Read the file back, so that what it lacks is said now."""
    from numawise.formats.kubelet.state import read_kubelet_state
    from numawise.formats.machines.machine import read_machine

    if not Path(file).is_file():  # a pipe
        return
    machine, saved = read_machine(file), read_kubelet_state(file, salvage=True)
    lacks = {
        "the kubelet's checkpoints: give --kubelet-dir, as root": not saved.checkpoints.cpu_policy,
        "the kubelet's settings: give --kubelet-config beside it": not saved.config_file,
        "podresources, which needs curl: give --devices beside it, if any": not saved.offer,
    }
    warn(f"the file lacks {what}" for what, lacking in lacks.items() if lacking)
    pods = list((saved.pods or {}).values())
    parts = [f"{len(machine.cpus)} CPUs on NUMA {machine.numa_ids}"]
    parts += [counted(len(saved.offer.devices), "device")] if saved.offer else []
    parts += [counted(len(pods), "pod")] * (saved.pods is not None)
    say(f"Saved {name} as {file}: {', '.join(parts)}.")
    newest = sorted((pod for pod in pods if pod.was_refused), key=lambda pod: pod.created)
    if newest and saved.config_file:
        _diagnose(file, list({pod.shape: pod for pod in newest}.values())[-_FAILURES_SHOWN:])
    else:
        say(f"To try a pod on it: numawise admit --state {shlex.quote(file)} POD.yaml")


def _diagnose(file: str, failed: list["Pod"]) -> None:
    from numawise.cli.views.failure import draw_failure
    from numawise.cli.views.remedies import draw_remedies
    from numawise.planning.explain import explain

    cluster = ClusterSource([file]).load()
    for pod in failed:
        answer = explain(cluster, pod)
        assert answer.failure
        print()
        draw_failure(answer.failure)
        if answer.fits:
            print("\nCreated again now, it would be admitted there.")
        draw_remedies(answer.remedies)
        command = shlex.join(["numawise", "explain", pod.full_name, "--machine", file])
        print("", printable(f"To see where else it fits: {command}"), sep="\n")
