"""What comes before a plan is run: whether it can be, and whether the user wants it."""

import asyncio
import sys
from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from numawise.cli.apply.run import Run
from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.applied import Outcome, Result
from numawise.cluster.dra.lookups import with_bound_needs
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.kube.client import connect
from numawise.model.cluster import Cluster
from numawise.model.errors import counted
from numawise.model.idset import IdSet
from numawise.model.plan import DefragPlan
from numawise.planning.apply.checks import obstacle, what_changed
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.steps import Steps, moved

_PARTED = "no order of the steps binds the gang together, as a scheduler must"


class Request(Struct, frozen=True):
    source: ClusterSource
    steps: Steps
    rules_in: Callable[[Cluster], Rules]
    freed: Mapping[str, IdSet]
    """The NUMA nodes that must end up whole."""
    timeout: int
    expiry: int

    def what_changed(self, plan: DefragPlan) -> str:
        """Read the live cluster again, without repeating its warnings."""
        now = with_bound_needs(parse_cluster(replace(self.source, files=None).objects("MOVING")))
        return what_changed(now, self.rules_in(now), plan, self.steps, self.freed)


def carry_out(request: Request, *, has_gangs_whole: bool, confirmed: bool) -> Outcome:
    if not request.steps:
        return Outcome(Result.DONE)
    if why := obstacle(request.steps, SCHEDULER_NAME) or _PARTED * (not has_gangs_whole):
        return Outcome(Result.UNSUPPORTED, why)
    if not (confirmed or _asked(len(moved(request.steps)))):
        return Outcome(Result.DECLINED, "the plan was not confirmed")
    return asyncio.run(_run(request))


def _asked(count: int) -> bool:
    sys.stdout.flush()
    try:
        print(f"\nEvict {counted(count, 'pod')}? [y/N] ", end="", file=sys.stderr)
        sys.stderr.flush()
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        return False


async def _run(request: Request) -> Outcome:
    async with connect(request.source.kubeconfig, request.source.context) as api:
        run = Run(api, request.steps, request.what_changed, request.timeout, request.expiry)
        return await run.to_its_end()
