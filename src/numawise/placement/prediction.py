"""The NUMA nodes that a binding records, and whether the node's report confirms them."""

from numawise.admission.uncertain.verdict import landing
from numawise.model.decision import Admitted
from numawise.model.fit import Fit
from numawise.model.prediction import Prediction
from numawise.model.state import NodeSetup, PodAllocation


def predict(found: Fit, report_version: str = "") -> Prediction | None:
    """Return the NUMA nodes to record on the binding, or None if none can be named."""
    if not found.outcomes or not isinstance(decision := found.outcomes[0], Admitted):
        return None
    setup, first, numa = decision.state.setup, decision.placement, found.landings
    each = [(c.name, nodes) for c in first.containers if (nodes := landing(setup, (c,)))]
    differ = len({nodes for _, nodes in each}) > 1
    return Prediction(numa, tuple(each) if differ else (), report_version) if any(numa) else None


def came_true(prediction: Prediction, setup: NodeSetup, held: PodAllocation) -> bool:
    return landing(setup, held.parts) in prediction.numa
