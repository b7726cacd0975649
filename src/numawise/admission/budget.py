"""The limit on search. Merging hints is a knapsack problem at worst, so it needs one."""

WORK_BUDGET = 100_000
"""Search steps for one pod on one node. Steps, not seconds: the answer is the same everywhere."""


class NoAnswer(Exception):
    """The engine cannot predict this decision; the message says why."""


class Budget:
    """It counts work and not time, so that the same input gives the same answer."""

    __slots__ = ("limit", "spent")

    def __init__(self, limit: int = WORK_BUDGET) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, steps: int = 1) -> None:
        if self.spent + steps > self.limit:
            raise NoAnswer(f"the search ran past its work budget of {self.limit:,} steps")
        self.spent += steps
