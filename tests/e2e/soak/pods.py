"""The pods of each pool. None names a scheduler: opting in takes those that need ours."""

from tests import dra_files
from tests.e2e.churn import mixed_pod
from tests.e2e.counting import GPU
from tests.e2e.objects import pod
from tests.e2e.soak.made_up import CLAIMS, FLEET, MOST_CPUS, POOL

REAL, SLOTS = "real", "slots"
"""The pools of real kubelets: with device plugins, and with DRA drivers."""
SERVICE, URGENT = "soak-service", "soak-urgent"
STOCK = "default-scheduler"
GPU_COUNTS = (1, 1, 1, 2, 2, 4)


def prerequisites():
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    for name, value in (SERVICE, 100), (URGENT, 1000):
        yield head | {"metadata": {"name": name}, "value": value}
    for count in set(GPU_COUNTS):
        yield dra_files.template(f"gpus-{count}", dra_files.request(count=count))


def claimed_gpus(one):
    claims = one["spec"].get("resourceClaims", [])
    return sum(int(own["resourceClaimTemplateName"].removeprefix("gpus-")) for own in claims)


def is_ours(one):
    return one["spec"]["schedulerName"] == "numawise"


def pool_of(one):
    return one["spec"].get("nodeSelector", {}).get(POOL)


def plain(rng, name, pool, cpu, **spec):
    memory = f"{cpu * rng.randrange(256, 3072)}Mi"
    return pod(name, cpu, 0, memory, schedulerName=STOCK, nodeSelector={POOL: pool}, **spec)


def unpinned(rng, name):
    one = plain(rng, name, FLEET, 1)
    asked = {"cpu": f"{rng.randrange(50, 950)}m", "memory": f"{rng.randrange(64, 1024)}Mi"}
    one["spec"]["containers"][0]["resources"] = {"requests": asked}
    return one


def too_wide(rng, name):
    """It fits some nodes by totals, and no NUMA node."""
    priority = rng.choice((None, SERVICE, URGENT))
    return plain(rng, name, FLEET, MOST_CPUS // 2 + rng.randint(1, 6), priorityClassName=priority)


def _real(rng, name):
    one = mixed_pod(rng, name, STOCK)
    one["spec"]["nodeSelector"] = {POOL: REAL}
    return one


def _fleet(rng, name):
    cpu = rng.choice((1, 2, 4, 4, 6, 7, 8, 10, 12, 14, 16, 22, 28))
    one, gpus = plain(rng, name, FLEET, cpu), rng.choice((0, 0, 0, 0, 0, 0, 1, 1, 2, 4))
    for amounts in one["spec"]["containers"][0]["resources"].values() if gpus else ():
        amounts[GPU] = str(gpus)
    return one


def _claiming(pool):
    def make(rng, name):
        count = rng.choice(GPU_COUNTS)
        one = plain(rng, name, pool, count * rng.randint(1, 3))
        # Made-up nodes serve no slots.
        annotations = {"numawise.io/gpu-slots": "false"} if pool == CLAIMS else {}
        if rng.random() < 0.2:
            annotations["numawise.io/alignment"] = "required"
        one["metadata"]["annotations"] = annotations
        return dra_files.claiming(one, f"gpus-{count}") if rng.random() < 0.85 else one

    return make


MAKERS = {REAL: _real, FLEET: _fleet, SLOTS: _claiming(SLOTS), CLAIMS: _claiming(CLAIMS)}


def lone(rng, name, pool):
    one, draw = MAKERS[pool](rng, name), rng.random()
    if draw < 0.06:
        one["spec"]["priorityClassName"] = URGENT
    elif draw < 0.09 and pool in (REAL, FLEET):  # DRA pods of a node must share a scheduler
        one["metadata"]["labels"]["numawise.io/schedule"] = "false"
    return one
