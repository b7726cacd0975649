"""What became of a plan that was to be carried out."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from numawise.cli.views.output import print_table, printable
from numawise.planning.defrag.steps import Steps


class Result(StrEnum):
    DONE = "done"
    DECLINED = "declined"
    UNSUPPORTED = "unsupported"
    """Our scheduler cannot carry the plan out, though someone could by hand."""
    STOPPED = "stopped"


class State(StrEnum):
    DONE = "done"
    BEGUN = "begun"
    """The eviction was sent and the pod has not gone, or the pod is bound and does not run."""
    NOT_DONE = "not done"


class Outcome(Struct):
    result: Result = Result.STOPPED
    cause: str = ""
    reached: dict[int, State] = {}
    """By the index of each step that was begun."""
    plan: str | None = None
    """The name that the plan was stored under."""

    def states(self, steps: Steps) -> list[str]:
        return [self.reached.get(index, State.NOT_DONE).value for index in range(len(steps))]


def outcome_json(outcome: Outcome, steps: Steps) -> dict[str, object]:
    return {
        "result": outcome.result.value,
        "cause": outcome.cause or None,
        "plan": outcome.plan,
        "steps": outcome.states(steps),
    }


def draw_outcome(outcome: Outcome, steps: Steps, draw_by_hand: Callable[[], None]) -> None:
    if outcome.result is Result.DONE:
        print(f"\nAll {len(steps):,} steps are done." if steps else "\nThere is nothing to apply.")
        return
    if not outcome.reached:
        print(f"\nNobody was evicted, as {printable(outcome.cause)}.")
        if outcome.result is Result.UNSUPPORTED:
            draw_by_hand()
        return
    print(f"\nThe plan was stopped, as {printable(outcome.cause)}.\n")
    rows = (
        [str(n), step.action, step.pod.full_name, step.node, state]
        for n, (step, state) in enumerate(zip(steps, outcome.states(steps), strict=True), 1)
    )
    print_table(["STEP", "DO", "POD", "NODE", "STATE"], rows)
    print("\nPods that still wait are scheduled as usual. Run defrag again for a new plan.")
