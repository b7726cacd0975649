"""Plans gangs on the machines of Alibaba's trace. Exits with 1 if one of 512 pods takes 1 s."""

import sys
import time

from msgspec.structs import replace

from benchmarks.alibaba import cluster_objects, pod_object, read_trace
from numawise.cluster.view import node_views
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import parse_pod
from numawise.model.gang import Affiliation, Marker
from numawise.planning.place import place
from tests.e2e.counting import Size
from tests.paths import OUTSIDE_DATA

SIZE, TARGET_SECONDS = 512, 1.0
GIB = 1024


def members(sizes, *, gang):
    own = Affiliation(Marker.OURS, "train", len(sizes)) if gang else None
    pods = (parse_pod(pod_object(f"train-{n}", size)) for n, size in enumerate(sizes))
    return [replace(pod, gang=own) for pod in pods]


def timed(views, pods):
    started = time.process_time()
    plan = place(views, pods)
    return time.process_time() - started, len(plan.order)


def main() -> int:
    machines, trace = read_trace(OUTSIDE_DATA / "traces")
    objects = cluster_objects(machines, trace[: len(trace) // 2]).values()
    cluster = parse_cluster(Item(one["kind"], one) for items in objects for one in items)
    empty = node_views(cluster)
    half_full = place(empty, cluster.pods).views
    worker, large, leader = Size(8, 32 * GIB, 1), Size(32, 128 * GIB, 4), Size(4, 8 * GIB, 0)
    slowest = 0.0
    print(f"{'GANG':<34}{'PLACED':>7}{'SECONDS':>9}{'AS LONE PODS':>14}")
    for name, views, sizes in (
        ("1 GPU each, empty", empty, [worker] * SIZE),
        ("4 GPUs each, empty", empty, [large] * SIZE),
        ("1 GPU each and a leader, half full", half_full, [leader, *[worker] * (SIZE - 1)]),
        ("4 GPUs each, half full", half_full, [large] * SIZE),
        ("The same with a leader", half_full, [leader, *[large] * (SIZE - 1)]),
    ):
        seconds, placed = timed(views, members(sizes, gang=True))
        alone, _ = timed(views, members(sizes, gang=False))
        print(f"{name:<34}{placed:>7}{seconds:>9.2f}{alone:>14.2f}", flush=True)
        slowest = max(slowest, seconds)
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
