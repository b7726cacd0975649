from benchmarks.dump_files import write_dumps
from numawise.audit import store as audit_store
from numawise.cluster.view import node_view, node_views
from numawise.formats.objects.audit import add_objects
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import read_objects


def test_an_audit_builds_again_only_the_views_whose_objects_differ(tmp_path, monkeypatch):
    write_dumps(3, file := tmp_path / "a.json")
    views = node_views(parse_cluster(read_objects([file])))
    add_objects(store := audit_store.AuditStore(), read_objects([file]))
    store.drop_pod(views[1].pods[0].full_name)
    expected, built = store.audit(), []
    monkeypatch.setattr(
        audit_store, "node_view", lambda node, *rest: built.append(node) or node_view(node, *rest)
    )
    assert store.audit(views) == expected
    assert built == [views[1].node]
