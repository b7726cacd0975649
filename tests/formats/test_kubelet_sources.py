import json
import shlex
import textwrap

import pytest

from numawise.formats.files.documents import parse_documents, read_documents
from numawise.formats.files.text import decode_text
from numawise.formats.kubelet.config import parse_kubelet_config, read_settings
from numawise.model.errors import InputError
from tests.pastes import UNTIDY
from tests.paths import KUBELET_CASES

[CASES] = read_documents(KUBELET_CASES / "settings.json")
FILE = "kind: KubeletConfiguration\ncpuManagerPolicy: static\nmaxPods: 5\n"
WANTED = parse_kubelet_config({"cpuManagerPolicy": "static", "maxPods": 7, "reservedSystemCPUs": 0})
WHOLE = FILE.replace("5", "7") + "reservedSystemCPUs: 0\n"
CONFIG_MAP = f"kind: ConfigMap\ndata:\n  kubelet: |\n{textwrap.indent(WHOLE, '    ')}"
PS = """\
USER  PID COMMAND
root   70 kube-apiserver --kubelet-client-key=/k --feature-gates=AllAlpha=true
root   81 /usr/bin/kubelet --config=/c.yaml --max-pods 7 --v=2 --reserved-cpus=0
root   90 csi --dir /var/lib/kubelet --v=5
ann    99 grep --color=auto kubelet
"""
UNIT = """\
# /lib/systemd/system/kubelet.service
[Service]
ExecStart=/usr/bin/kubelet --pods-per-core=1
# --max-pods=1
Environment="A=--config=/c.yaml --reserved-cpus=0" "KUBELET_KUBEADM_ARGS=--max-pods=2"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet $A \\
  ${KUBELET_KUBEADM_ARGS} $KUBELET_EXTRA_ARGS
"""
ENV = 'KUBELET_KUBEADM_ARGS="--max-pods=7 --pod-infra-container-image=pause:3.9"\n'
FORMS = {
    "ConfigMap": [CONFIG_MAP],
    "among others": [f"---\n---\nkind: Pod\n---\n{CONFIG_MAP}---\n"],
    "List": [json.dumps({"kind": "List", "items": parse_documents(CONFIG_MAP)})],
    "ps": [PS, FILE],
    "unit": [FILE, UNIT, ENV],
    "variables": [
        "KUBELET_EXTRA_ARGS=--max-pods=7 --reserved-cpus=0\n",
        ENV.replace("7", "3"),
        FILE,
    ],
    "a flag a line": [FILE, "--max-pods=7\n--reserved-cpus '0'\n"],
    "cmdline": [FILE, "/usr/bin/kubelet\0--max-pods=7\0--reserved-cpus\0000\0"],
    "a change": [FILE, "maxPods: 7\nreservedSystemCPUs: 0\n"],
}


@pytest.fixture
def read(tmp_path):
    def read(*texts, more=()):
        files = [tmp_path / f"{number}.txt" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return parse_kubelet_config(read_settings([*files, *more]).values)

    return read


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_settings_merge_as_the_real_kubelet_did(read, tmp_path, case):
    for name, text in case["files"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    more = [path for path in (tmp_path / "conf.d", tmp_path / "config.yaml") if path.exists()]
    line = shlex.join(["/usr/bin/kubelet", *case["flags"]])
    if case["configz"]:
        assert read(line, more=more) == parse_kubelet_config(case["configz"])
    else:
        with pytest.raises(InputError, match=r"split|needs one|did you mean|form NAME<|not a list"):
            read(line, more=more)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_settings(read, form):
    assert read(*FORMS[form]) == WANTED
    assert read("".join(f"a@b:~$ cat x\n{text}\n" for text in FORMS[form])) == WANTED
    for untidy in UNTIDY.values():
        assert read(*map(untidy, FORMS[form])) == WANTED


def test_a_prompt_right_after_configz_and_a_typed_command(read):
    reply = json.dumps({"kubeletconfig": parse_documents(WHOLE)[0]})
    assert read(f"a@b:~$ kubectl get \\\n  --raw x\n{reply}a@b:~$ ") == WANTED
    assert read(FILE, "$ sudo /usr/bin/kubelet --max-pods=7 \\\n --reserved-cpus=0") == WANTED


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([PS], "also reads --config '/c.yaml'"),
        ([ENV], "also reads --config"),
        ([FILE, "kubelet --config-dir=/d"], "also reads --config-dir '/d'"),
        ([FILE, UNIT.replace("KUBELET_KUBEADM_ARGS=", "B=")], "comes from an EnvironmentFile"),
        (["root 81 /usr/bin/kubelet --kubeconfig=/etc/ku"], "cut short"),
        ([FILE, "kubelet --v=2 --topology-man"], "cut short"),
        ([FILE, "kubelet --v=2 --kubeconfig=/etc/k…"], "cut short"),
        ([FILE, "kubelet --max-pods"], "no value"),
        ([FILE, ENV[:30]], "quote is not closed"),
        ([FILE, "kubelet --v=2 --kubeconfig=/e\ntc/k --max-pods=7"], "wrapped"),
        ([FILE, "kubelet --max-pods=1\nkubelet --max-pods=2"], "2 kubelets"),
        ([FILE, "--cpu-manger-policy=static"], "did you mean --cpu-manager-policy"),
        ([FILE, "--reserved-system-cpus=0"], "did you mean --reserved-cpus"),
        ([FILE, "kubelet \u2013max-pods=7"], "did you mean --max-pods"),
        ([FILE, "topologyManagerPolicey: none"], "1.txt: .*did you mean topologyManagerPolicy"),
        ([CONFIG_MAP.replace("maxPods", "maxPod")], "did you mean maxPods"),
        ([f"$ cat a\n{FILE}\tx: 1\n$"], "line 5: not valid YAML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "input",
)
def test_refusals_give_the_cause(read, texts, cause):
    with pytest.raises(InputError, match=cause):
        read(*texts)


@pytest.mark.parametrize("untidy", UNTIDY)
def test_manifests_in_an_untidy_paste(untidy):
    for text in ('{\n "kind": "Pod"\n}', "kind: Pod\nscript: |\n  $ ls\n  ```\n"):
        assert parse_documents(decode_text(UNTIDY[untidy](text))) == parse_documents(text) != []
