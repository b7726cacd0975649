"""Our verdict on each waiting pod and each node."""

from numawise.cluster.view import node_views
from numawise.placement.fit import fit
from numawise.placement.peers import Census


def verdicts(cluster):
    """Map each waiting pod's name to each node's name and the reason that bars it, or ""."""
    views = node_views(cluster)
    census = Census(views)

    def reasons(pod):
        judge = census.judge(pod)
        for view in views:
            found = fit(view, pod)
            unmet = judge(view.node.name) if found.fits else found
            yield view.node.name, unmet.reason if unmet else ""

    return {pod.name: dict(reasons(pod)) for pod in cluster.pods if not pod.node_name}
