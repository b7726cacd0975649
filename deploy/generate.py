"""`make manifests`: the chart's generated/ from the package, and manifests/ from the chart."""

import subprocess
from pathlib import Path

import yaml

from numawise.formats.objects.kinds import AGENT_NAMESPACE
from numawise.formats.objects.opt_in import cel_rules, slot_conditions
from numawise.formats.objects.plans import plan_definition
from numawise.formats.reports.node_topology_schema import custom_resource_definition
from numawise.kube.rbac import access_by_part, device_objects, placeholder_objects
from numawise.kube.scheduler_config import scheduler_config
from numawise.monitor.views import alert_groups

CHART = Path(__file__).parent / "helm" / "numawise"
GENERATED, PLAIN = CHART / "generated", Path(__file__).parent / "manifests"
KUBERNETES = "1.34.3"
STEPS = {
    "shadow": "shadow.enabled=true",
    "schedule": f"scheduler.enabled=true,scheduler.kubeSchedulerImage=kube-scheduler:v{KUBERNETES}",
    "manage": "manage.enabled=true",
    "colocate": "colocation.enabled=true",
    "release": "manage.release=true",
}
_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {
        "name": AGENT_NAMESPACE,
        "labels": {"pod-security.kubernetes.io/enforce": "privileged"},
    },
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _text(*documents: object) -> str:
    body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1000)
    return f"# Written by `make manifests`. Do not edit.\n{body}"


def chart_files() -> dict[str, str]:
    access = access_by_part("RELEASE_NAMESPACE", one_pod=True)
    access["scheduler-placeholders"] = placeholder_objects("RELEASE_NAMESPACE")
    access["choose-devices"] = device_objects("RELEASE_NAMESPACE")
    return {
        "crd.yaml": _text(custom_resource_definition(), plan_definition()),
        "kube-scheduler.yaml": _text(scheduler_config("http://127.0.0.1:8888", None, {})),
        "alerts.yaml": _text(alert_groups()),
        "opt-in.yaml": _text(cel_rules("RELEASE_NAMESPACE")),
        "gpu-slots.yaml": _text({"mayGet": slot_conditions("RELEASE_NAMESPACE")}),
        **{f"access-{part}.yaml": _text(*objects) for part, objects in access.items()},
    }


def render(*values: str, kubernetes: str = KUBERNETES) -> list[dict]:
    """Raises CalledProcessError, with Helm's message in `stderr`."""
    command = ["helm", "template", "numawise", CHART, f"--namespace={AGENT_NAMESPACE}"]
    command += [f"--kube-version={kubernetes}", *(f"--set={one}" for one in values)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def plain_files() -> dict[str, str]:
    """Each step has only the objects that it adds to observe.yaml, or changes."""
    observing = render()
    files = {"observe.yaml": _text(_NAMESPACE, *observing)}
    for step, values in STEPS.items():
        files[f"{step}.yaml"] = _text(*(one for one in render(values) if one not in observing))
    return files


def stored(folder: Path) -> dict[str, str]:
    return {file.name: file.read_text() for file in folder.glob("*.yaml")}


def _store(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(exist_ok=True)
    for name in stored(folder).keys() - files.keys():
        (folder / name).unlink()
    for name, text in files.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    _store(GENERATED, chart_files())
    try:
        _store(PLAIN, plain_files())
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.stderr) from None
