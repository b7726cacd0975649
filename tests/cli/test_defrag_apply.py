"""`defrag --apply` against an API server that plays the scheduler, and the commands it prints."""

import asyncio
import json
import os
import signal
import subprocess

import pytest
from aiohttp import web

from numawise.cli.apply.run import Run
from numawise.formats.objects.pods import parse_pod
from numawise.model.errors import InputError
from numawise.planning.defrag.steps import Step
from tests.cli.test_planning import fragmented
from tests.cluster_files import pod
from tests.command import invoke
from tests.kube.fake_api import fake_api, in_loop, status

OWNER = {"ownerReferences": [{"kind": "ReplicaSet", "name": "w", "uid": "set", "controller": True}]}


def defrag(*arguments):
    return invoke("defrag", *arguments)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("new cluster.json --apply --yes", "only on the live cluster"),
        ("--free-numa 1 cluster.json --apply --yes", "only on the live cluster"),
        ("new --apply", "there is no terminal: give --yes"),
        ("new cluster.json --timeout 5", "go with --apply"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_read(arguments, why):
    with pytest.raises(InputError, match=why):
        defrag(*arguments.split())


def test_pasted_commands_keep_names_as_text_and_lift_the_cordons_after_a_failure(tmp_path):
    objects = json.dumps(fragmented()).replace('"a"', json.dumps(name := "a'; touch made $(b)"))
    (file := tmp_path / "cluster.json").write_text(objects)
    printed = defrag("new", file).stdout.partition("paste these commands.")[2].split("\n\n")[1]
    listed = json.loads(defrag("new", file, "-o", "json").stdout)["byHand"]["commands"]
    assert printed.replace(" &&\n", "\n").splitlines() == listed
    kubectl = 'kubectl() { printf "%s|%s\\n" "$1" "$2" >&2; [ "$1" != create ]; }\n'
    done = subprocess.run(["sh", "-c", kubectl + printed], cwd=tmp_path, capture_output=True)
    calls = [f"cordon|node/{name}", "create|--raw", f"uncordon|node/{name}"]
    assert done.stderr.decode().splitlines() == calls
    assert list(tmp_path.iterdir()) == [file]


class Stage:
    """An API server with one plan. `on_eviction` plays the rest of the cluster."""

    def __init__(self, server):
        self.server, self.plan, self.log = server, None, []
        self.phase, self.refusal, self.change = "Acknowledged", 0, ""
        self.on_eviction = self.move
        server.intercept = self.answer
        old, new = self.put("web", on="a", metadata=OWNER), self.put("new")
        self.steps = Step(old, "a", evicts=True), Step(new, "a"), Step(old, "a")

    def put(self, name, metadata=None, **fields):
        document = pod(name, metadata=(metadata or {}) | {"namespace": "default"}, **fields)
        version = {"uid": name, "resourceVersion": str(len(self.server.history) + 1)}
        document["metadata"] |= version
        self.server.objects[name] = document
        self.emit("MODIFIED", document)
        return parse_pod(document)

    def emit(self, kind, document):
        self.server.history.append({"type": kind, "object": document})
        self.server.send(json.dumps(self.server.history[-1]) + "\n")

    def move(self, node="a"):
        self.emit("DELETED", self.server.objects.pop("web"))
        self.put("new", on="a", phase="Running")
        self.put("again", on=node, phase="Running", metadata=OWNER)

    def answer(self, request):
        body = json.loads(request.sent or "{}")
        if request.path.endswith("/eviction"):
            if self.refusal:
                return status(self.refusal, "TooManyRequests")
            if not body["deleteOptions"]["dryRun"]:
                assert self.plan["spec"]["steps"][0]["replacement"]["after"]["uids"] == ["web"]
                self.log.append(f"evict {body['deleteOptions']['preconditions']['uid']}")
                self.on_eviction()
        elif "defragplans" in request.path:
            self.log += {"POST": ["create"], "DELETE": ["delete"]}.get(request.method, [])
            self.plan = (self.plan or {}) | body
            generation = self.plan["spec"]["renewals"] + 1
            answer = {"phase": self.phase, "message": "no", "observedGeneration": generation}
            metadata = {"name": "plan", "generation": generation}
            return web.json_response({"metadata": metadata, "status": answer if self.phase else {}})
        return None


def setting(**fields):
    return lambda stage: vars(stage).update(fields)


def upon_eviction(act):
    return lambda stage: vars(stage).update(on_eviction=lambda: act(stage))


EVICTED, UNUSED = ["create", "evict web", "delete"], ["create", "delete"]
CASES = {
    "": (setting(), EVICTED, "done done done"),
    "default/web cannot be evicted: 429": (setting(refusal=429), [], ""),
    "numawise's scheduler did not acknowledge": (setting(phase=""), UNUSED, ""),
    "the scheduler refuses the plan: no": (setting(phase="Refused"), UNUSED, ""),
    "the cluster has changed: much": (setting(change="much"), UNUSED, ""),
    "step 1 took over": (upon_eviction(lambda stage: stage.hurry()), EVICTED, "begun"),
    "default/again was bound to b": (upon_eviction(lambda s: s.move("b")), EVICTED, "done done"),
    **{
        f"it was interrupted by {one.name}": (
            upon_eviction(lambda _, one=one: os.kill(os.getpid(), one)),
            EVICTED,
            "begun",
        )
        for one in (signal.SIGINT, signal.SIGTERM)
    },
}


@pytest.mark.parametrize("cause", CASES)
@in_loop
async def test_a_run_says_how_far_it_got_and_removes_its_plan(cause, monkeypatch):
    for name in ("_POLL_SECONDS", "_CHECK_PAUSE"):
        monkeypatch.setattr(f"numawise.cli.apply.run.{name}", 0.002)
    prepare, log, states = CASES[cause]
    async with fake_api() as (server, api):
        prepare(stage := Stage(server))
        timeout = 0.1 if "acknowledge" in cause else 60
        run = Run(api, stage.steps, lambda _: stage.change, timeout, 30)
        stage.hurry = lambda: vars(run).update(_timeout=0)
        outcome = await run.to_its_end()
    assert outcome.cause.startswith(cause)
    assert (outcome.result == "done") == (not cause)
    assert stage.log == log
    assert [one for one in outcome.states(stage.steps) if one != "not done"] == states.split()


@in_loop
async def test_a_run_can_be_interrupted_with_the_signals_of_windows(monkeypatch):
    def unsupported(*_):
        raise NotImplementedError

    handlers = {}
    async with fake_api() as (server, api):
        stage = Stage(server)
        stage.on_eviction = lambda: handlers[signal.SIGINT](signal.SIGINT, None)
        with monkeypatch.context() as windows:
            windows.delattr(signal, "SIGHUP")
            windows.setattr(signal, "signal", handlers.__setitem__)
            windows.setattr(asyncio.get_running_loop(), "add_signal_handler", unsupported)
            outcome = await Run(api, stage.steps, lambda _: "", 60, 30).to_its_end()
    assert (outcome.cause, stage.log) == ("it was interrupted by SIGINT", EVICTED)
