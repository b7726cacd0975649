"""Arguments that name a pod or a workload in the cluster."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.output import note, warn
from numawise.cluster.gangs import Gang, Key, gang_key, groups_by_key
from numawise.formats.files.text import is_folder
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import KINDS, UNREAD_KINDS
from numawise.formats.objects.names import Finder, Found, Name
from numawise.formats.objects.notes import UnreadKind
from numawise.formats.objects.workloads import WORKLOAD_KINDS, template_of
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError, quoted
from numawise.model.pod import Pod
from numawise.planning.ranking import waiting
from numawise.planning.subject import Subject, one_more, subject_of, troubled, typical


def load_named(
    name: str,
    namespace: str | None,
    source: ClusterSource,
    stored: Iterator[Item],
    classes: list[Item],
) -> tuple[Cluster, Subject]:
    """`classes` has the cluster's PriorityClasses once `stored` has been read."""
    finder = Finder(Name.parse(name, namespace))
    cluster = source.load(finder.watching(stored))
    found = _find(finder, cluster, source)
    first, groups = _standing_for(found, name, classes), groups_by_key(cluster.others)
    return cluster, subject_of(first, found.pods, cluster.pods, groups)


def _find(finder: Finder, cluster: Cluster, source: ClusterSource) -> Found:
    """Return what the name stands for. A live workload is fetched only if it has no pods."""
    name = finder.name
    if (found := finder.found(cluster)) is None and not source.files and name.name:
        from numawise.kube.live import named_objects

        kinds = [KINDS[kind] for kind in sorted(WORKLOAD_KINDS) if name.kind in ("", kind)]
        for item in named_objects(
            source.kubeconfig, source.context, kinds, name.namespace, name.name
        ):
            if item.kind == UNREAD_KINDS.kind:
                warn([item.read(UnreadKind).warning])
            else:
                finder.note(item)
        found = finder.found(cluster)
    if found is None:
        what = f"a {name.kind}" if name.kind else "a pod or workload"
        where = f"the namespace {name.namespace}" if name.namespace else "the cluster"
        raise InputError(f"{quoted(name.text)} is neither a file nor {what} in {where}")
    return found


def _standing_for(found: Found, name: str, classes: list[Item]) -> Pod:
    """A workload stands for its pod that is in trouble, or else for a new one."""
    if not found.is_workload:
        return found.pods[0]
    if pod := troubled(found.pods):
        return pod
    note(f"None of the pods of {name} waits or was refused, so this is for one more.")
    if found.workload:
        like = parse_cluster([*classes, template_of(found.workload)]).pods[0]
    else:
        like = typical(found.pods)
    return one_more(like, name.rpartition("/")[2])


def split_names(
    arguments: list[str] | None, namespace: str | None
) -> tuple[list[Finder], list[str] | None]:
    """Take what is no file but reads as KIND/NAME out of a command's CLUSTER arguments."""
    names = [one for one in arguments or () if not _is_path(one) and Name.parse(one, None).kind]
    files = [one for one in arguments or () if one not in names]
    return [Finder(Name.parse(name, namespace)) for name in names], files or None


def watching(finders: list[Finder], items: Iterator[Item]) -> Iterator[Item]:
    for finder in finders:
        items = finder.watching(items)
    return items


def named_pods(
    finders: list[Finder],
    cluster: Cluster,
    source: ClusterSource,
    gangs: Mapping[Key, Gang],
) -> list[Pod]:
    """Return the pods that the names stand for and their gangs, in the cluster's order."""
    names = set()
    for finder in finders:
        if not (pods := waiting(_find(finder, cluster, source).pods)):
            warn([f"no pod of {finder.name.text} waits for a node"])
        own = (gangs[key] for key in set(map(gang_key, pods)) if key and key in gangs)
        pods += [pod for gang in own if not gang.is_open for pod in gang.waiting]
        names |= {pod.full_name for pod in pods}
    return [pod for pod in cluster.pods if pod.full_name in names]


def _is_path(argument: str) -> bool:
    return is_file(argument) or is_folder(argument)


def is_file(pod: str) -> bool:
    try:
        return pod == "-" or (Path(pod).exists() and not Path(pod).is_dir())
    except OSError:
        return False
