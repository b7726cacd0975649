"""The limit on search. Merging hints is a knapsack problem at worst, so it needs one."""

WORK_BUDGET = 100_000
"""The search steps for one pod on one node. Unlike seconds, steps give one answer everywhere."""


class NoAnswer(Exception):
    """The engine cannot predict this decision; the message says why."""


class Budget:
    __slots__ = ("limit", "spent")

    def __init__(self, limit: int = WORK_BUDGET) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, steps: int = 1) -> None:
        if self.spent + steps > self.limit:
            raise NoAnswer(f"the search ran past its work budget of {self.limit:,} steps")
        self.spent += steps
