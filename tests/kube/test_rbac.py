"""Every right that an account has is one that its code uses."""

import re

import pytest

from numawise.formats.objects.kinds import GROUP_KINDS, Purpose, kinds_for
from numawise.kube.rbac import KUBE_SCHEDULER, access_objects, placeholder_objects
from tests.paths import ROOT

SOURCE = ROOT / "src/numawise"
REPORTS = "nodetopologies noderesourcetopologies customnoderesources"


def watched(purpose):
    return " ".join(kind.plural for kind in kinds_for(purpose))


GROUPS = " ".join(kind.plural for kinds in GROUP_KINDS.values() for kind in kinds)
# For each account: the verbs, the resources, the package that uses them, and the call there.
SHADOW = [
    ("list watch", watched(Purpose.SCHEDULER), "scheduler", r"kinds_for\(Purpose.SCHEDULER\)"),
    ("list watch", "leases", "scheduler", r"Watch\(\s*api,\s*LEASES"),
]
USES = {
    "agent": [
        ("list watch", "pods", "agent", r"Watch\(api, PODS"),
        ("list watch", "nodes", "agent", r"Watch\(api, NODES"),
        ("list watch", "resourceslices", "agent", r"Watch\(api, SLICES"),
        ("list watch", REPORTS, "agent", r"Watch\(api, publisher.kind"),
        ("get", REPORTS, "agent", r'request\("GET", path'),
        ("create", REPORTS, "agent", r'_send\("POST", self.kind.path'),
        ("update", REPORTS, "agent", r'_send\("PUT", path'),
        ("update", "customnoderesources/status", "agent", r'_send\("PUT", f"{path}/status"'),
        # A server-side apply of a new object needs both.
        ("create patch", "leases", "agent", r'"PATCH",\s*LEASES.path'),
        ("get", "nodes/proxy", "agent", r'subresource="proxy/configz"'),
        ("get", "nodes/configz", "agent", r"partial\(read_configz"),
        ("create", "events", "agent", r"Recorder\("),
        ("create", "pods/eviction", "agent", r"await evict\("),
    ],
    "monitor": [
        ("list watch", watched(Purpose.AUDIT), "monitor", r"kinds_for\(Purpose.AUDIT\)"),
        ("list watch", "leases", "monitor", r"Watch\(\s*api,\s*LEASES"),
        ("create", "events", "monitor", r"Recorder\("),
    ],
    "shadow": SHADOW,
    "scheduler": [
        *SHADOW,
        ("list watch", GROUPS, "scheduler", r"GROUP_KINDS"),
        ("list watch", "defragplans", "scheduler", r"Watch\(\s*api, PLANS"),
        ("delete", "defragplans", "scheduler", r"await delete_plan\("),
        ("patch", "defragplans/status", "scheduler", r"await answer_plan\("),
        ("get", "pods", "scheduler", r'"GET", PODS.path'),
        ("patch", "pods/status", "scheduler", r'PODS.path\([^)]*"status"\)'),
        ("create", "pods/binding", "scheduler", r'PODS.path\([^)]*"binding"\)'),
        ("create", "pods/eviction", "scheduler", r"await evict\("),
        ("create", "events", "scheduler", r"Recorder\("),
    ],
}


def granted():
    objects = access_objects("numawise")
    rules = {(one["kind"], one["metadata"]["name"]): one.get("rules") for one in objects}
    return {
        (account.removeprefix("numawise-"), verb, resource)
        for one in objects
        if (role := one.get("roleRef"))
        and (account := one["subjects"][0]["name"]) != KUBE_SCHEDULER
        for rule in rules[role["kind"], role["name"]]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def test_the_rights_are_those_that_are_used():
    assert granted() == {
        (account, verb, resource)
        for account, uses in USES.items()
        for verbs, resources, _, _ in uses
        for verb in verbs.split()
        for resource in resources.split()
    }


@pytest.mark.parametrize("account", USES)
def test_each_use_is_still_in_the_code(account):
    for verbs, resources, package, call in USES[account]:
        files = (SOURCE / package).rglob("*.py")
        assert any(re.search(call, file.read_text()) for file in files), f"{verbs} {resources}"


def test_pods_may_be_created_only_for_placeholders_and_in_our_namespace():
    assert not {("scheduler", verb, "pods") for verb in ("create", "delete")} & granted()
    assert [
        (one["metadata"].get("namespace"), rule["resources"], rule["verbs"])
        for one in placeholder_objects("ours")
        for rule in one.get("rules", ())
    ] == [(None, ["priorityclasses"], ["get"]), ("ours", ["pods"], ["create", "delete"])]


def test_no_account_of_ours_may_make_a_plan_and_its_maker_cannot_acknowledge_it():
    assert ("create", "defragplans") not in {(verb, resource) for _, verb, resource in granted()}
    (role,) = (o for o in access_objects("numawise") if o["metadata"]["name"] == "numawise-defrag")
    reading = {"get", "list", "watch"}
    written = {name for r in role["rules"] if set(r["verbs"]) - reading for name in r["resources"]}
    assert written == {"pods/eviction", "defragplans"}
