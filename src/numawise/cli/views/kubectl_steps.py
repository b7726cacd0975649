"""A plan's steps as commands for a POSIX shell."""

import json
import shlex
from collections.abc import Iterator, Sequence

from numawise.cli.views.output import printable
from numawise.formats.objects.kinds import PODS
from numawise.model.pod import Pod
from numawise.planning.apply.by_hand import Action, Await, Bind, ByHand, Cordon

_FOR_AS_LONG = "--timeout=24h"  # kubectl would give up after 30 s


def commands_for(plan: ByHand, flags: Sequence[str]) -> list[str]:
    """Return the commands. The last lifts the cordons, if there are any. `flags` are kubectl's."""
    last = [Cordon(plan.cordoned, lift=True)] if plan.cordoned else []
    kubectl = shlex.join(["kubectl", *flags])
    return [line for action in (*plan.actions, *last) for line in _lines(action, kubectl)]


def draw_commands(plan: ByHand, commands: Sequence[str]) -> None:
    """Join the commands so that a failure skips all but the lifting of the cordons."""
    if commands:
        advice = " If you interrupt them, run the last one." * bool(plan.cordoned)
        print(f"\nTo follow the plan by hand, paste these commands.{advice}\n")
    chained = len(commands) - 1 - bool(plan.cordoned)
    for number, command in enumerate(commands):
        print(printable(command) + " &&" * (number < chained))
    if plan.caveats:
        print(end="\n")
        print(*map(printable, plan.caveats), sep="\n")


def _lines(action: Action, kubectl: str) -> Iterator[str]:
    def run(*words: str) -> str:
        return f"{kubectl} {shlex.join(words)}"

    def post(pod: Pod, subresource: str, body: object) -> str:
        path = PODS.path(pod.namespace, pod.name, subresource)
        text = shlex.quote(json.dumps(body, separators=(",", ":")))
        return f"printf %s {text} | {run('create', '--raw', path, '-f', '-')} >/dev/null"

    if isinstance(action, Cordon):
        yield run("uncordon" if action.lift else "cordon", *(f"node/{n}" for n in action.nodes))
        return
    pod = action.pod
    named, within = f"pod/{pod.name}", f"--namespace={pod.namespace}"
    if isinstance(action, Bind):
        metadata = {"name": pod.name, "uid": pod.uid}
        head = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
        yield post(pod, "binding", head | {"target": {"name": action.node}})
    elif isinstance(action, Await) and action.alike:
        fields = f"--field-selector=spec.nodeName={action.node},status.phase=Running"
        labels = [f"--selector={','.join(map('='.join, pod.labels))}"] * bool(pod.labels)
        listing = run("get", "pods", within, *labels, fields, "--output=name")
        yield f"until [ $({listing} | wc -l) -ge {action.alike} ]; do sleep 1; done"
    elif isinstance(action, Await):
        yield run("wait", named, within, "--for=jsonpath={.status.phase}=Running", _FOR_AS_LONG)
    else:
        head = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        only = {"deleteOptions": {"preconditions": {"uid": pod.uid}}} if pod.uid else {}
        yield post(pod, "eviction", head | only)
        # Not --for=delete: a StatefulSet's new pod may have the name already. It has no node yet.
        fields = f"--field-selector=metadata.name={pod.name},spec.nodeName={pod.node_name}"
        listing = run("get", "pods", within, fields, "--output=name")
        yield f'until left=$({listing}) && [ -z "$left" ]; do sleep 1; done'
