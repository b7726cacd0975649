"""The soak's cluster: its nodes, and every program with every feature on."""

from random import Random

from deploy.generate import STEPS, render
from oracle.node import FINISHED
from tests import dra_files
from tests.e2e import dra, slots
from tests.e2e.control_plane import PODS
from tests.e2e.kubelets import STATIC_MEMORY
from tests.e2e.objects import devices
from tests.e2e.scheduling import is_leaving
from tests.e2e.soak import pods, witness
from tests.e2e.soak.faults import ApiServer, Kubelet, Target
from tests.e2e.soak.history import History
from tests.e2e.soak.made_up import POOL, MadeUp, unequal_nodes
from tests.e2e.soak.plane import Mirror

MADE_UP_NODES = 210
# None has full-pcpus-only, under which a restarted kubelet fails most pods of a full node.
KUBELETS = (
    {"machine": "small-2s", "devices": devices(4, 4)},
    {
        "machine": "xeon-4s",
        "devices": devices(2, 2, 0, 2),
        "topologyManagerPolicy": "restricted",
        **STATIC_MEMORY,
    },
    {"machine": "vm-2s-adjacent", "topologyManagerScope": "pod", **STATIC_MEMORY},
)
DRA_GPUS = (4, 4)
ELECTION = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/numawise"


class Rig:
    def __init__(self, cluster, kubelets, services, seed, journal):
        self.cluster, self.journal, self.history = cluster, journal, History(journal)
        self.leaders = []
        """The replicas in the order that they held the Lease."""
        self._start_real_nodes(kubelets, services)
        self._start_made_up_nodes(Random(f"{seed} nodes"), services.cleanup.enter_context)
        self._start_schedulers(services)

    def _start_real_nodes(self, kubelets, services):
        self.plain_nodes = kubelets.start_all(*KUBELETS)
        self.agents = [services.agent(node, wait=False) for node in self.plain_nodes]
        self.dra_node, agent = slots.start_node(
            self.cluster, kubelets, services, gpus=DRA_GPUS, nics=()
        )
        self.agents.append(agent)
        self.nodes = [*self.plain_nodes, self.dra_node]
        for node in self.nodes:
            node.runtime.stop_seconds = 1
            labels = {POOL: pods.SLOTS if node is self.dra_node else pods.REAL}
            self.cluster.request("PATCH", f"nodes/{node.name}", {"metadata": {"labels": labels}})
        self.admissions = witness.Admissions(self.nodes)

    def _start_made_up_nodes(self, rng, enter):
        cluster, journal, nodes = self.cluster, self.journal, unequal_nodes(rng, MADE_UP_NODES)
        self.made_up = enter(MadeUp(cluster, nodes, rng, journal, self.admissions.add))
        self.pods = enter(Mirror(cluster, PODS, journal, self.history.on_pod, self.made_up.on_pod))
        self.claims = enter(Mirror(cluster, dra.CLAIMS, journal, self.history.on_claim))

    def _start_schedulers(self, services):
        cluster = self.cluster
        flow_schemas = [one for one in render(STEPS["schedule"]) if one["kind"] == "FlowSchema"]
        cluster.create_all([*flow_schemas, *pods.prerequisites()])
        cluster.kubectl("label", "namespace", "default", "numawise.io/schedule=true")
        opt_in = "scheduler.optIn.enabled=true", "scheduler.optIn.method=policy"
        # The Service has one address here, so only one replica serves the webhook.
        flags = {"one": slots.webhook_flags(cluster, services, *opt_in), "two": ()}
        self.schedulers = [
            services.numawise(
                "scheduler", "--choose-devices", "--identity", name, *own, name=f"scheduler-{name}"
            )
            for name, own in flags.items()
        ]
        self._kube_schedulers = list(map(services.kube_scheduler, self.schedulers, flags))
        # Its events for the last changes must come before the cluster counts as idle.
        self.monitor = services.numawise("monitor", "--grace", 10)
        services.controllers("deployment", "replicaset", "disruption", *dra.CONTROLLERS)
        services.default_scheduler()
        slots.wait_adding(cluster)

    def our_programs(self):
        spared = self.schedulers[0], self.agents[1], self.monitor
        roles = {"scheduler": self.schedulers, "agent": self.agents, "monitor": [self.monitor]}
        return [
            Target(role, one.wait_ready(), spared=one in spared)
            for role, own in roles.items()
            for one in own
        ]

    def stock_programs(self):
        kubelets = [Kubelet(node, self.admissions.before_launch) for node in self.nodes]
        schedulers = [Target("kube-scheduler", one) for one in self._kube_schedulers]
        return [*schedulers, ApiServer(self.cluster), *kubelets]

    def tend(self):
        """Do what a driver and the collector of finished pods would, and return the pods."""
        # A starting kubelet deletes its node's slices.
        for one in dra_files.slices(self.dra_node.name, DRA_GPUS, ()):
            if not self.cluster.request("GET", f"{dra.GROUP}/resourceslices/{_name(one)}"):
                self.cluster.create(one)
        now = self.pods.now()
        for name, one in now.items():
            if one["status"]["phase"] in FINISHED and not is_leaving(one):
                self.cluster.delete_pod(name)
        holder = self.cluster.request("GET", ELECTION).get("spec", {}).get("holderIdentity", "")
        if (replica := holder.partition("_")[0]) and [replica] != self.leaders[-1:]:
            self.leaders.append(replica)
            self.journal.note(f"{replica} holds the Lease")
        self.admissions.read()
        return now


def _name(one):
    return one["metadata"]["name"]
