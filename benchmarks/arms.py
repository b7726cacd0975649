"""What the benchmarks on a real API server share: the trace's fleet, and the two schedulers."""

import json
from itertools import cycle, islice
from random import Random

from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.kube.scheduler_config import scheduler_config
from oracle.sandbox import program
from tests.paths import OUTSIDE_DATA


def require_outside_data(parser):
    if not all((OUTSIDE_DATA / name).is_dir() for name in ("traces", "crds")):
        parser.error(f"no traces and crds in {OUTSIDE_DATA}: see docs/internals/testing.md")


def add_sample_option(parser):
    parser.add_argument(
        "--sample",
        type=int,
        default=0,
        metavar="PERCENT",
        help="percentageOfNodesToScore beside the extender; the stock arm keeps its default",
    )


def install_node_resource_topology(cluster):
    (crd,) = (OUTSIDE_DATA / "crds").glob("*noderesourcetopolog*")
    cluster.apply(crd.read_text())


def first(count, items):
    return list(islice(cycle(items), count))


def some_machines(count, machines):
    """A fair sample, which each larger count adds to."""
    return first(count, Random(1).sample(machines, len(machines)))


def for_our_scheduler(pod):
    pod["spec"]["schedulerName"] = SCHEDULER_NAME
    return pod


def start_kube_scheduler(services, extender, sample):
    """Without an extender it has its defaults, but for the rate limit of our configuration."""
    if extender:
        more = f"percentageOfNodesToScore: {sample}\n" if sample else ""
        return services.kube_scheduler(extender, more=more)
    kubeconfig = services.cluster.kubeconfig_for("numawise-kube-scheduler")
    ours = scheduler_config("", str(kubeconfig), {})
    config = {key: ours[key] for key in ("apiVersion", "kind", "clientConnection")}
    config |= {"leaderElection": {"leaderElect": False}}
    config |= {"profiles": [{"schedulerName": SCHEDULER_NAME}]}
    path = services.folder / "stock.json"
    path.write_text(json.dumps(config))
    return services.run("stock", [program("kube-scheduler"), f"--config={path}", "--secure-port=0"])


def verdict(met, target):
    return f"(target {target}: {'met' if met else 'MISS'})"
