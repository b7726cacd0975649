"""etcd and an API server with RBAC, and a small client that acts as the administrator."""

import base64
import http.client
import json
import math
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlencode

from oracle.cluster import PORT, TLS, Cluster, wait_for
from oracle.sandbox import program
from tests.e2e import objects

NAMESPACE = "numawise"
FLAGS = (
    "--allow-privileged",  # as kubeadm does; the chart's managing agent is
    "--authorization-mode=RBAC",
    "--disable-admission-plugins=TaintNodesByCondition",  # no controller would lift the taint
    "--feature-gates=MutatingAdmissionPolicy=true,DRAExtendedResource=true",  # off in 1.34
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    "--kubelet-preferred-address-types=InternalIP",
)
PODS = "namespaces/default/pods"
LEASES = "/apis/coordination.k8s.io/v1/leases"
# What reset() empties, owners first. Custom resources follow.
EPHEMERAL = (
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/policy/v1/poddisruptionbudgets",
    "pods",
    "/apis/resource.k8s.io/v1/resourceclaims",
    "/apis/resource.k8s.io/v1/resourceclaimtemplates",
    "/apis/resource.k8s.io/v1/resourceslices",
    "/apis/resource.k8s.io/v1/deviceclasses",
    "nodes",
    "events",
    LEASES,
)
AT_ONCE = "?gracePeriodSeconds=0"
SCHEDULERS = "numawise-scheduler", "numawise-kube-scheduler"
# The audit log gets what the schedulers write, apart from the renewals of the election.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
        {
            "level": "Metadata",
            "users": [f"system:serviceaccount:{NAMESPACE}:{name}" for name in SCHEDULERS],
            "verbs": ["create", "update", "patch", "delete"],
        },
    ],
}


def manifests(*arguments):
    command = [sys.executable, "-m", "numawise", "manifests", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def kind_of_write(entry):
    """What an entry of the audit log did, such as `create pods/binding`."""
    target = entry["objectRef"]
    path = "/".join(filter(None, (target["resource"], target.get("subresource"))))
    return f"{entry['verb']} {path}"


class ControlPlane(Cluster):
    """`request(method, path, body)` reaches any path; those under /api/v1/ may be relative."""

    def __init__(self, directory, *flags):
        policy, self.audit_log = directory / "audit.json", directory / "audit.log"
        policy.write_text(json.dumps(AUDIT_POLICY))
        audit = f"--audit-policy-file={policy}", f"--audit-log-path={self.audit_log}"
        super().__init__(directory, *FLAGS, *audit, "--audit-log-maxsize=4096", *flags)
        self.directory = directory
        self.url = f"https://127.0.0.1:{PORT}"
        self.admin_kubeconfig = self.write_kubeconfig("admin", self.token)
        self._collections, self._installed = {}, False
        self._await_roles()

    def _await_roles(self):
        path = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles"
        wait_for("the built-in roles", lambda: self.items(path))

    @property
    def apiserver(self):
        return self._processes[1]

    @property
    def pids(self):
        return [process.pid for process in self._processes]

    def hang_up(self):
        """Drop this thread's connection, as after a request that failed."""
        self._local.connection.close()

    def stop_apiserver(self):
        self._processes[1].kill()
        self._processes[1].wait()
        self._local = threading.local()  # every thread's connection is dead

    def start_apiserver(self):
        with (self.directory / "cluster.log").open("a") as log:
            self._processes[1] = subprocess.Popen(self._processes[1].args, stdout=log, stderr=log)
        wait_for("kube-apiserver", self._is_up)

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def kubectl(self, *arguments, stdin=None):
        options = [f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.directory}/cache"]
        command = [program("kubectl"), *options, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, text):
        """Apply YAML or JSON, and wait until the API server serves any CRDs in it."""
        names = self.kubectl("apply", "--server-side", "-o", "name", "-f", "-", stdin=text).split()
        if crds := [name for name in names if name.startswith("customresourcedefinition")]:
            self.kubectl("wait", "--for=condition=Established", "--timeout=100s", *crds)

    def install(self):
        """Apply our CRDs and RBAC, once."""
        if not self._installed:
            self.apply(manifests("crds") + "\n---\n" + manifests("rbac"))
            self._installed = True

    def uninstall(self):
        """Undo `install`. The namespace stays, as no controller would finish its deletion."""
        if self._installed:
            ours = "serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
            self.kubectl("delete", ours, "-A", "-l", "app.kubernetes.io/name=numawise", "--wait=0")
            self.kubectl("delete", "crd", "nodetopologies.numawise.io", "defragplans.numawise.io")
            self._installed = False

    def token_for(self, account, namespace=NAMESPACE):
        path = f"namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {"expirationSeconds": 7200}})["status"]["token"]

    def kubeconfig_for(self, account):
        """The path of a kubeconfig with the rights of one of our ServiceAccounts."""
        self.install()
        return self.write_kubeconfig(account, self.token_for(account))

    def write_kubeconfig(self, name, token):
        authority = base64.b64encode(self.cert.read_bytes()).decode()
        config = self.kubeconfig()
        config["clusters"][0]["cluster"] = {
            "server": self.url,
            "certificate-authority-data": authority,
        }
        config["users"][0]["user"] = {"token": token}
        path, draft = self.directory / f"{name}.kubeconfig", self.directory / f"{name}.draft"
        draft.write_text(json.dumps(config))
        return draft.replace(path)  # a starting process may be reading the last one

    def collection(self, document):
        """The path at which objects like this one are created."""
        version, kind = document["apiVersion"], document["kind"]
        base = "/api/v1" if version == "v1" else f"/apis/{version}"

        def discover():
            served = self.request("GET", base).get("resources", [])
            return next((r for r in served if r["kind"] == kind and "/" not in r["name"]), None)

        if (version, kind) not in self._collections:
            self._collections[version, kind] = wait_for(f"{kind} to be served", discover)
        resource = self._collections[version, kind]
        if resource["namespaced"]:
            base += f"/namespaces/{document['metadata'].get('namespace', 'default')}"
        return f"{base}/{resource['name']}"

    def create(self, document):
        return self.request("POST", self.collection(document), document)

    def create_all(self, documents):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, documents))

    def version_of(self, path):
        return self.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]

    def watch(self, path, version, **query):
        """A connection whose response is the changes after that version."""
        query = urlencode(query | {"watch": "true", "resourceVersion": version})
        connection = http.client.HTTPSConnection("127.0.0.1", PORT, context=TLS)
        headers = {"Authorization": f"Bearer {self.token}"}
        path = path if path.startswith("/") else f"/api/v1/{path}"
        connection.request("GET", f"{path}?{query}", headers=headers)
        return connection

    def scheduler_writes(self, until=math.inf):
        """How many writes of each kind the extender and its kube-scheduler have ever sent."""
        writes = Counter()
        for line in self.audit_log.read_text().split("\n")[:-1]:  # the last may be half-written
            entry = json.loads(line)
            if datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp() <= until:
                writes[kind_of_write(entry)] += 1
        return writes

    def patch(self, document, changes=None):
        """Merge `changes` into the object that `document` names; by default, the document."""
        path = f"{self.collection(document)}/{document['metadata']['name']}"
        return self.request("PATCH", path, changes or document)

    def items(self, path):
        return self.request("GET", path).get("items", [])

    def add_node(self, name, **options):
        return self.create(objects.node(name, **options))

    def pod(self, name):
        """A pod of the default namespace, or {}."""
        return self.request("GET", f"{PODS}/{name}")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.items(PODS)}

    def delete_pod(self, name, at_once=False):
        """A pod on a made-up node goes only `at_once`: no kubelet confirms its end."""
        self.request("DELETE", f"{PODS}/{name}{AT_ONCE if at_once else ''}")

    def reset(self):
        if self._processes[1].poll() is not None:
            self.start_apiserver()
        custom = [
            "/apis/{group}/{0}/{names[plural]}".format(crd["status"]["storedVersions"][0], **spec)
            for crd in self.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
            for spec in [crd["spec"]]
        ]
        for path in (*EPHEMERAL, *custom):
            base, slash, plural = path.rpartition("/")
            for namespace in {item["metadata"].get("namespace") for item in self.items(path)}:
                scope = f"namespaces/{namespace}/" if namespace else ""
                self.request("DELETE", f"{base}{slash}{scope}{plural}{AT_ONCE}")
        for claim in self.items("/apis/resource.k8s.io/v1/resourceclaims"):  # no controller runs
            claim |= {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
            self.patch(claim, {"metadata": {"finalizers": None}})
