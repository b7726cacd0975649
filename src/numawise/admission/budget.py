"""The limit on search. Merging hints is a knapsack problem at worst, so it needs one."""

WORK_BUDGET = 100_000
"""Search steps for one pod on one node. Steps, not seconds: the answer is the same everywhere."""


class NoAnswer(Exception):
    """The engine cannot predict this decision; the message says why."""


class Budget:
    __slots__ = ("_left", "_steps")

    def __init__(self, steps: int = WORK_BUDGET) -> None:
        self._steps = self._left = steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise NoAnswer(f"the search ran past its work budget of {self._steps:,} steps")
