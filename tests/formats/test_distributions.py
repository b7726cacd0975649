"""Kubelet settings inside distributions' files."""

import json
import textwrap

import pytest

from numawise.formats.kubelet.config import parse_kubelet_config, read_kubelet_config, read_settings
from numawise.model.errors import InputError
from tests.pastes import UNTIDY

PINNED = {
    "cpuManagerPolicy": "static",
    "topologyManagerPolicy": "restricted",
    "reservedSystemCPUs": "0,8",
}
INLINE = json.dumps(PINNED)
PAIRS = {
    "cpu-manager-policy": "static",
    "topology-manager-policy": "restricted",
    "reserved-cpus": "0,8",
}
ARGS = [f"{name}={value}" for name, value in PAIRS.items()]
FLAGS = " ".join(f"--{one}" for one in ARGS)
K3S_FLAGS = " ".join(f"--kubelet-arg {one}" for one in ARGS)
OPENSHIFT = "kind: KubeletConfig\nmetadata: {{name: {}}}\nspec:\n  kubeletConfig: {}\n".format
TALOS = "version: v1alpha1\nmachine:\n  type: {}\n  kubelet:\n    extraConfig: {}\n".format
NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet: {}\n".format
NODEADM = NODE_CONFIG(f"{{config: {INLINE}}}")
EKSCTL = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nnodeGroups:\n"
BOOTSTRAP = f"#!/bin/bash\nset -e\n/etc/eks/bootstrap.sh c --kubelet-extra-args '{FLAGS}'\n"
MIME = (
    'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n'
    f"--B\nContent-Type: application/node.eks.aws\n\n---\n{NODEADM}\n"
    "--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho up\n--B--\n"
)
FILE = "kind: KubeletConfiguration\nmaxPods: 200\n"


def block(text):
    return "|\n" + textwrap.indent(text, "      ")


def profile(policy, snippet="{}", **spec):
    spec = {"cpu": {"reserved": "0,8"}, "numa": {"topologyPolicy": policy}} | spec
    metadata = {"name": "du", "annotations": {"kubeletconfig.experimental": snippet}}
    return json.dumps({"kind": "PerformanceProfile", "metadata": metadata, "spec": spec})


FORMS = {
    "OpenShift": [OPENSHIFT("a", INLINE)],
    "OpenShift, applied": [f"cat <<EOF | oc apply -f -\n{OPENSHIFT('a', INLINE)}EOF\n"],
    "OpenShift, the later one": [OPENSHIFT("a", "{podsPerCore: 1}"), OPENSHIFT("b", INLINE)],
    "Talos": [f"{TALOS('worker', INLINE)}---\napiVersion: v1alpha1\nkind: HostnameConfig\n"],
    "Talos, flags": [f"machine:\n  kubelet:\n    extraArgs: {json.dumps(PAIRS)}\n"],
    "Talos, patches": [
        TALOS("worker", "{podsPerCore: 1, cpuManagerPolicy: none}"),
        f"machine:\n  kubelet:\n    extraConfig: {INLINE}\n    extraArgs: {{pods-per-core: 2}}\n",
        "machine:\n  kubelet:\n    extraConfig: {podsPerCore: {$patch: delete}}\n",
        "- {op: remove, path: /machine/kubelet/extraArgs/pods-per-core}\n",
    ],
    "Talos, JSON patch": [
        TALOS("worker", "{podsPerCore: 1}"),
        f"- op: replace\n  path: /machine/kubelet/extraConfig\n  value: {INLINE}\n",
    ],
    "Talos, its document": [f"apiVersion: v1alpha1\nkind: KubeletConfig\nconfig: {INLINE}\n"],
    "talosctl": [
        f"node: a\nmetadata: {{type: MachineConfigs.config.talos.dev, id: v1alpha1}}\n"
        f"spec: {block(TALOS('worker', INLINE))}"
    ],
    "RKE": [f"nodes: []\nservices:\n  kubelet:\n    extra_args: {json.dumps(PAIRS)}\n"],
    "k3s": [f"token: x\nkubelet-arg: {json.dumps(ARGS)}\n"],
    "k3s, several files": [
        "kubelet-arg: pods-per-core=1\n",
        f"kubelet-arg:\n- --{ARGS[0]}\n",
        f"kubelet-arg+:\n- {ARGS[1]}\n- reserved-cpus=1\n",
    ],
    "k3s, unit": [
        FILE,
        "[Service]\nEnvironmentFile=-/etc/default/%N\nExecStart=/bin/k3s agent"
        " --kubelet-arg=pods-per-core=1\nExecStart=\nExecStart=/bin/k3s \\\n  agent \\\n"
        + "".join(f"\t'--kubelet-arg' \\\n\t'{one}' \\\n" for one in ARGS),
    ],
    "k3s, unit without flags": [
        "ExecStart=/bin/k3s server --config /k3s.yaml\n",
        f"kubelet-arg: {json.dumps(ARGS)}\n",
    ],
    "k3s, ps": [f"root 7 /bin/k3s server {K3S_FLAGS}\nann 9 grep k3s\n"],
    "k3s, installer": [f'curl -s https://get.k3s.io | INSTALL_K3S_EXEC="agent {K3S_FLAGS}" sh -\n'],
    "k3s, typed": [f"$ curl -s https://get.k3s.io | sh -s - \\\n {K3S_FLAGS}\n[INFO] Done\n"],
    "k3s, log": [f'May 1 n k3s[7]: time="t" level=info msg="Running kubelet {FLAGS}"\n'],
    "RKE2, ps": [f"root 7 /bin/rke2 agent {K3S_FLAGS}\nroot 8 kubelet {FLAGS}\n"],
    "RKE2, ps and a change": ["kubelet --reserved-cpus=1\n", f"kubelet-arg: {json.dumps(ARGS)}\n"],
    "bootstrap.sh, and more": [f"{BOOTSTRAP.strip()}; echo done\n"],
    "nodeadm": [NODEADM],
    "nodeadm, flags": [NODE_CONFIG(json.dumps({"flags": FLAGS.split()}))],
    "nodeadm, MIME": [MIME],
    "bootstrap.sh": [BOOTSTRAP],
    "bootstrap.sh, variable": [f"A='{FLAGS}'\n/etc/eks/bootstrap.sh c --kubelet-extra-args \"$A\""],
    "eksctl": [
        f"{EKSCTL}- {{name: a, kubeletExtraConfig: {INLINE}}}\n"
        f"managedNodeGroups:\n- name: b\n  overrideBootstrapCommand: {block(BOOTSTRAP)}"
    ],
    "Karpenter": [
        f"kind: EC2NodeClass\nspec:\n  kubelet: {{maxPods: 9}}\n  userData: {block(MIME)}"
    ],
    "kubeadm": [
        f"kind: JoinConfiguration\nnodeRegistration:\n  kubeletExtraArgs: {json.dumps(PAIRS)}\n"
        f"---\n{FILE}"
    ],
    "k0s": [
        "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\nspec:\n"
        f"  workerProfiles: [{{name: a, values: {INLINE}}}]\n"
    ],
    "k0s, unit": ["ExecStart=/bin/k0s worker --kubelet-extra-args=" + FLAGS.replace(" ", r"\x20")],
}
FORMS["k3s, several files"].insert(0, "/bin/k3s agent --kubelet-arg=reserved-cpus=0,8\n")


@pytest.fixture
def read(tmp_path):
    def read(*texts):
        files = [tmp_path / f"{number}.txt" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_settings(files)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_settings(read, form):
    values = read(*FORMS[form]).values
    assert {key: values.get(key) for key in PINNED} == PINNED
    assert not parse_kubelet_config(values).pods_per_core
    for untidy in ("root", "fence", "crlf and bom"):
        assert read(*map(UNTIDY[untidy], FORMS[form])).values == values


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        (OPENSHIFT("a", "{}"), "maxPods", 250),
        (
            OPENSHIFT("a", "{systemReserved: {memory: 3Gi}}"),
            "systemReserved",
            {"cpu": "500m", "memory": "3Gi", "ephemeral-storage": "1Gi"},
        ),
        (OPENSHIFT("a", "{featureGates: {A: true}}"), "featureGates", None),
        (TALOS("worker", "{systemReserved: {cpu: '2'}}"), "systemReserved", {"cpu": "2"}),
        (
            TALOS("controlplane", "{}"),
            "systemReserved",
            {"cpu": "50m", "memory": "512Mi", "pid": "100", "ephemeral-storage": "256Mi"},
        ),
        ("kubelet-arg: []", "evictionHard", {"imagefs.available": "5%", "nodefs.available": "5%"}),
        (NODEADM, "systemReservedCgroup", "/system"),
        (BOOTSTRAP, "systemReservedCgroup", None),
        (
            "kubeletConfig: {topologyManager: {policy: BestEffort}}",
            "topologyManagerPolicy",
            "best-effort",
        ),
    ],
    ids=range(9),
)
def test_a_distribution_adds_defaults_and_says_so(read, text, key, value):
    settings = read(text)
    assert settings.values.get(key) == value
    assert settings.warnings[-1].startswith("assumed: ") and "/configz" in settings.warnings[-1]


def test_a_running_kubelets_settings_need_no_defaults(read):
    reply = json.dumps({"kubeletconfig": {"syncFrequency": "1m", "maxPods": 7}})
    settings = read(reply, OPENSHIFT("a", INLINE))
    assert settings.values["maxPods"] == 7 and settings.values["cpuManagerPolicy"] == "static"
    assert not settings.warnings
    assert read(OPENSHIFT("a", "{maxPods: 1}"), FILE).values["maxPods"] == 200


def test_a_changed_profile_keeps_nothing_of_the_one_that_runs(read):
    running = read(profile("single-numa-node", '{"topologyManagerScope": "pod"}')).values
    reply = json.dumps({"kubeletconfig": running | {"syncFrequency": "1m"}})
    for changed in (profile("best-effort"), profile("restricted")):
        laid_over, alone = (
            parse_kubelet_config(read(*texts).values) for texts in ((reply, changed), (changed,))
        )
        assert laid_over == alone


def test_what_the_operator_derives_from_a_profile(read):
    def derived(*arguments, **spec):
        return parse_kubelet_config(read(profile(*arguments, **spec)).values)

    strict = derived("single-numa-node", '{"systemReserved": {"memory": "3Gi"}}')
    assert (strict.cpu_policy, strict.memory_policy) == ("static", "Static")
    assert strict.cpu_options == {"full-pcpus-only"} and str(strict.reserved_cpus) == "0,8"
    assert [(n, dict(kept)) for n, kept in strict.reserved_memory] == [(0, {"memory": 3672 << 20})]
    off = '{"cpuManagerPolicyOptions": {"full-pcpus-only": "false"}, "topologyManagerScope": "pod"}'
    assert (derived("single-numa-node", off).cpu_options, derived(None, off).scope) == (
        set(),
        "pod",
    )
    assert (derived("restricted").memory_policy, derived("restricted").cpu_options) == (
        "Static",
        set(),
    )
    assert (derived(None).topology_policy, derived(None).memory_policy) == ("best-effort", "None")
    cpu = {"reserved": "0", "shared": "1"}
    assert str(derived(None, cpu=cpu).reserved_cpus) == "0"
    assert str(derived(None, cpu=cpu, workloadHints={"mixedCpus": True}).reserved_cpus) == "0-1"
    assert (
        "overrides cpuManagerPolicy"
        in read(profile(None, '{"cpuManagerPolicy": "none"}')).warnings[0]
    )


def test_a_service_takes_no_file_that_needs_assumptions(tmp_path):
    (tmp_path / "file").write_text(NODEADM)
    with pytest.raises(InputError, match="EKS adds to this file"):
        read_kubelet_config(tmp_path / "file")


def test_what_is_left_out_is_said(read):
    other = "kind: Shoot\nspec: {kubelet: {cpuManagerPolicy: static}}\n"
    [warning] = read(f"{FILE}---\n{other}").warnings
    assert warning.endswith("0.txt: skipped the kind 'Shoot', which sets cpuManagerPolicy")
    assert (
        "line 4"
        in read(f"$ cat a\n{FILE}$ minikube start --extra-config=kubelet.max-pods=5").warnings[0]
    )
    assert "replaces all" in read(*FORMS["OpenShift, the later one"]).warnings[0]
    assert "'a', 'b' agree" in read(*FORMS["eksctl"]).warnings[0]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([f"{OPENSHIFT('a', INLINE)}---\n{OPENSHIFT('b', '{}')}"], "'a' and 'b' differ in topo"),
        ([f"{TALOS('worker', INLINE)}---\n{TALOS('worker', '{}')}"], "2 groups of nodes"),
        ([f"{EKSCTL}- {{name: a, maxPodsPerNode: 9}}\n- {{name: b}}"], "differ in maxPods"),
        ([f"k3s server {K3S_FLAGS}\nk3s agent --kubelet-arg=v=2"], "2 groups of nodes"),
        ([NODEADM, TALOS("worker", "{}")], "for EKS and for Talos"),
        ([OPENSHIFT("a", "{reservedSystemCpus: '0'}")], "0.txt: .*did you mean reservedSystemCPUs"),
        ([OPENSHIFT("a", "[1]")], "spec.kubeletConfig: expected object"),
        ([profile("restricted", "{no")], "kubeletconfig.experimental: JSON is malformed"),
        ([profile("restricted", '{"evictionHard": {"memory.available": "5%"}}')], "'5%' is not a"),
        (["machine:\n  kubelet: {extraconfig: {}}"], "did you mean extraConfig"),
        (["- {op: move, path: /machine/kubelet/extraArgs}"], "give the patched file"),
        (["kubelet-arg: [reserved-cpus=0,8]"], "kubelet-arg"),
        (["kubelet-arg: [cpu-manger-policy=static]"], "did you mean --cpu-manager-policy"),
        (["kubelet-arg: [config=/k.yaml]"], "also reads --config '/k.yaml'"),
        (["kubelet-args: [max-pods=5]"], "sets max-pods: give the output of kubectl get --raw"),
        ([FILE, "k3s server --kubelet-args=max-pods=5"], "did you mean --kubelet-arg"),
        ([FILE, "k3s server --kubelet-arg"], "no value"),
        (["ExecStart=/bin/k3s server"], "found no setting .*/configz"),
        ([BOOTSTRAP.replace("'", "")], "cannot tell what becomes of topology-manager-policy"),
        ([f"{BOOTSTRAP}jq '.maxPods=5' a > b"], "cannot tell what becomes of maxPods"),
        ([MIME.removesuffix("--B--\n")], "cut short"),
        ([NODE_CONFIG("{config: {memoryManagerPolicy: Static}}")], "EKS works out on the node"),
        (["kind: Cluster\nspec: {kubelet: {cpuManagerPolicy: static}}"], "'Cluster'.*/configz"),
        (['{"cpuManagerPolicy": "static", "cpuCfsQuota": true}'], "cannot read .*/configz"),
        (['[settings.kubernetes]\ncpu-manager-policy = "static"'], "Bottlerocket.*/configz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "input",
)
def test_refusals_give_the_cause(read, texts, cause):
    with pytest.raises(InputError, match=cause):
        read(*texts)


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (TALOS("worker", INLINE) + "    image: mirror:5000/kubelet:v1.31.2@sha256:ab\n", "v1.31.2"),
        (TALOS("worker", INLINE) + "    image: mirror:5000/kubelet:latest\n", ""),
        ('[{"op": "add", "path": "/machine/kubelet/image", "value": "k:v1.32.0"}]', "v1.32.0"),
        (EKSCTL + "- name: a\nmetadata: {version: 1.30}\n", "1.30"),
        ("kubernetes_version: v1.30.4-rancher1-1\nservices: {kubelet: {}}\n", "v1.30.4-rancher1-1"),
    ],
)
def test_the_version_that_a_file_names_is_read(tmp_path, text, version):
    (tmp_path / "file").write_text(text)
    assert read_settings([tmp_path / "file"]).version == version
