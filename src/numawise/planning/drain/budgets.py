"""What disruption budgets do to the evictions of a drain."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from numawise.model.cluster import DisruptionBudget
from numawise.model.errors import first_few
from numawise.model.pod import Pod
from numawise.planning.budgets import BudgetIndex
from numawise.planning.drain.caveats import Caveat
from numawise.planning.drain.stranded import Stranded

DISRUPTION_BUDGET = "DisruptionBudget"


class Budgets:
    def __init__(self, budgets: Iterable[DisruptionBudget], stuck: Iterable[Pod]) -> None:
        """`stuck` are the waiting pods that fit nowhere, and so will not become ready."""
        self._index = BudgetIndex(budgets)
        self._stuck = Counter(budget for pod in stuck for budget in self._index.of(pod))

    def blocked(self, evicted: Iterable[Pod]) -> list[Stranded]:
        """Return the pods that the API server would refuse to evict."""
        return [found for pod in evicted if (found := self._block(pod))]

    def slowed(self, evicted: Sequence[Pod]) -> dict[DisruptionBudget, list[Pod]]:
        """Return the budgets that let only some of their pods go at a time, with those pods."""
        covered: defaultdict[DisruptionBudget, list[Pod]] = defaultdict(list)
        for pod in evicted:
            for budget in self._index.of(pod):
                covered[budget].append(pod)
        return {budget: own for budget, own in covered.items() if 0 < budget.allowed < len(own)}

    def delays(self, evicted: Sequence[Pod]) -> list[Caveat]:
        return [
            Caveat(
                "the drain waits for replacements to be ready",
                f"budget {budget.full_name} lets {budget.allowed:,} of its"
                f" {len(own):,} pods here go at a time",
            )
            for budget, own in self.slowed(evicted).items()
        ]

    def _block(self, pod: Pod) -> Stranded | None:
        budgets = self._index.of(pod)
        names = first_few([one.full_name for one in budgets])
        if len(budgets) > 1:
            message = f"it cannot be evicted, as several disruption budgets select it: {names}"
            return Stranded(pod, DISRUPTION_BUDGET, message)
        if not budgets or budgets[0].allowed > 0:
            return None
        message = f"disruption budget {names} allows no eviction"
        if budgets[0].spare > self._stuck[budgets[0]]:
            message += " until more of its pods are ready"
            return Stranded(pod, DISRUPTION_BUDGET, message, unknown=True)
        if budgets[0].spare > 0:
            message += ", and the pods that it lacks fit on no node"
        return Stranded(pod, DISRUPTION_BUDGET, message)
