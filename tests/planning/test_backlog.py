from numawise.planning.backlog import backlog
from numawise.planning.explain import explain_on
from tests.builders import make_pod
from tests.ruled import located


def test_remedies_are_sought_on_the_nearest_nodes_and_then_on_all(monkeypatch):
    searched = []

    def noting(views, pod):
        searched.append([view.node.name for view in views])
        return explain_on(views, pod)

    monkeypatch.setattr("numawise.planning.backlog._NEAREST_NODES", 1)
    monkeypatch.setattr("numawise.planning.backlog.explain_on", noting)
    views, wide = [located("far", "a", (2, 2)), located("near", "a")], make_pod("wide", cpu=5)
    (group,) = backlog(views, [wide])
    assert group.remedies == explain_on(views[1:], wide).remedies != ()
    assert searched == [["near"]]

    (group,) = backlog(views, [make_pod("odd", cpu=1, **{"example.com/absent": "1"})])
    assert group.remedies == () and searched[-1] == ["far", "near"]
