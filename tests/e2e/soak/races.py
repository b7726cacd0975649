"""Which race of docs/internals/scheduler.md, if any, explains a failed admission."""

from tests.e2e.scheduling import node_of
from tests.e2e.slots import slots_of
from tests.e2e.soak.pods import is_ours

SAME_MOMENT = 2  # seconds
RESTART = "a restarted kubelet failed a running pod"


def cause_of(denial, history, outages):
    one, bound_at = history.last[denial.pod], history.bound_at[denial.pod]

    def meanwhile(name, kinds):
        return any(
            (name, True) == (outage.name, outage.kind in kinds)
            and outage.start < denial.seen_at
            and bound_at < outage.end + SAME_MOMENT
            for outage in outages
        )

    if denial.is_kubelets_own:
        return RESTART
    if not is_ours(one):
        return "the default scheduler bound it"
    if denial.ran_before:
        return None
    if any(_could_displace(other, denial) for other in _rivals(denial, history)):
        return "the default scheduler bound a pod there at the same moment"
    if meanwhile(denial.node, ("kill", "restart")):
        return "it was in a restarted kubelet's first list"
    if slots_of(one) and meanwhile(f"agent-{denial.node}", ("kill", "pause")):
        return "it has slots, and the agent had crashed"
    return None


def _rivals(denial, history):
    since = history.bound_at[denial.pod] - SAME_MOMENT
    for name, bound_at in history.bound_at.copy().items():
        other = history.last[name]
        if since < bound_at < denial.seen_at and node_of(other) == denial.node:
            yield from [] if is_ours(other) else [other]


def _could_displace(other, denial):
    """A pod that pins nothing takes only from the node's totals."""
    return denial.reason.startswith("OutOf") or other["status"]["qosClass"] == "Guaranteed"
