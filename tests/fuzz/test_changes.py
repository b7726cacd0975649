"""Samples of every kind, each with one field changed. NUMAWISE_ALL_CHANGES=1 tries all changes."""

import asyncio
import json
import os
import random
import traceback
from collections import Counter
from itertools import count

import pytest

from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import Purpose, kind_of
from numawise.model.errors import InputError
from tests.cluster_files import pod
from tests.fuzz import properties
from tests.fuzz.changes import odd_values, slips
from tests.fuzz.samples import KUBELET_FILES, OBJECTS, PLAN, SETTINGS
from tests.kube.fake_api import until
from tests.monitor.test_checker import Rig
from tests.scheduler.rig import scheduling

_UNCHECKED = "koordinator", "volcano", "pod-metrics", "node-metrics", "declared-gang"
"""Programs write these. Nor is an object with a UID checked."""
_VALID_TOO = "spec.resources", "as spec.minMember"
_UNNOTICED = "as spec.w", "workloadRef.", "as maxPodsPerNode", "as kubeletconfig"
"""Slips that cannot be told from a field that we do not read."""


def chosen(samples, changes, few):
    """Return some changes, each with its sample's name. The same ones are chosen each time."""

    def of(name):
        return [(name, one) for one in changes(getattr(samples[name], "subject", samples[name]))]

    if os.environ.get("NUMAWISE_ALL_CHANGES"):
        return [pair for name in samples for pair in of(name)]
    seeded = random.Random(0)
    names = Counter(seeded.choices(list(samples), k=few))
    return [pair for name, times in names.items() for pair in seeded.choices(of(name), k=times)]


def check_each(samples, changes, check):
    failures = []
    for name, change in changes:
        try:
            check(samples[name], change.document)
        except Exception:
            failures.append(f"{name}: {change.what}\n{traceback.format_exc(-1)}")
    assert not failures, "\n".join(failures[:20])


def noticeable(changes):
    return [
        (name, change)
        for name, change in changes
        if not any(words in change.what for words in (*_VALID_TOO, *_UNNOTICED))
    ]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_commands_answer_or_refuse_and_a_snapshot_answers_alike():
    check_each(OBJECTS, chosen(OBJECTS, odd_values, 12), properties.commands_answer_or_refuse)


def test_a_slip_in_a_manifest_changes_nothing_in_silence():
    typed = {
        name: sample
        for name, sample in OBJECTS.items()
        if name not in _UNCHECKED and "uid" not in sample.subject["metadata"]
    }
    changes = noticeable(chosen(typed, slips, 100))
    check_each(typed, changes, properties.a_slip_changes_nothing_in_silence)


def test_a_collected_file_is_read_or_refused():
    changes = chosen(KUBELET_FILES, odd_values, 2)
    check_each(KUBELET_FILES, changes, properties.a_collected_file_is_read_or_refused)


def test_settings_are_read_or_refused():
    check_each(SETTINGS, chosen(SETTINGS, odd_values, 100), properties.settings_are_read_or_refused)


def test_a_slip_changes_no_setting_in_silence():
    changes = noticeable(chosen(SETTINGS, slips, 60))
    check_each(SETTINGS, changes, properties.a_slip_changes_no_setting_in_silence)


def _row(document):
    return kind_of(Item(document["kind"], document))


def test_the_monitor_goes_on():
    def is_audited(document):
        return (row := _row(document)) and row.purposes & Purpose.AUDIT

    def check(sample, document):
        rig, subject = Rig(*filter(is_audited, sample.beside)), sample.subject
        name = "default/" * (subject["kind"] in ("Pod", "ResourceClaim"))
        for raw in json.dumps(document).encode(), None:
            rig.checker.on_change(subject["kind"], name + subject["metadata"]["name"], raw, rig.now)
            rig.wait(0)
            rig.wait(60)
        assert rig.value("numawise_monitor_nodes") >= 2

    audited = {name: sample for name, sample in OBJECTS.items() if is_audited(sample.subject)}
    check_each(audited, chosen(audited, odd_values, 20), check)


def _identity(document):
    """The API server sees to these."""
    own = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    return document.get("apiVersion"), document.get("kind"), own.get("name"), own.get("namespace")


def test_the_scheduler_goes_on(caplog):
    """It may log that it cannot read an object, but no other failure, and it still places pods."""
    samples = {name: one for name, one in OBJECTS.items() if _row(one.subject)} | {"plan": PLAN}
    asyncio.run(_schedule(samples, chosen(samples, odd_values, 12), caplog))


async def _schedule(samples, changes, caplog):
    numbers = count()
    async with scheduling(z=(7, 8)) as cluster:
        cluster.elect("here_1", 3600)
        await until(lambda: cluster.scheduler._leading)

        def put(document):
            plural = row.plural if (row := _row(document)) else "defragplans"
            if plural == "pods" and isinstance(spec := document.get("spec"), dict):
                document |= {"spec": spec | {"schedulerName": "numawise"}}
            return plural, cluster.put(plural, document)

        for name, change in changes:
            sample = samples[name]
            if _identity(change.document) != _identity(sample.subject):
                continue
            stored = [put(dict(one)) for one in (*sample.beside, change.document)]
            plain = cluster.put("pods", pod(key := f"plain-{next(numbers)}", 1))
            await until(lambda key=key: key in cluster.ledger.pods)
            for plural, one in stored:
                if plural == "pods" and one["metadata"]["name"] in cluster.ledger.pods:
                    await cluster.filter(one, "a", "b")
            assert (await cluster.filter(plain, "z"))["NodeNames"] == ["z"], change.what
            for plural, one in (*stored, ("pods", plain)):
                cluster.kind(plural).delete(one["metadata"]["name"])
            await asyncio.sleep(0)
            for one in caplog.records:
                if one.exc_info and one.name.startswith("numawise"):
                    assert one.exc_info[0] is InputError, f"{name}: {change.what}: {caplog.text}"
            caplog.clear()
