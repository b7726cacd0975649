"""The census after many changes, beside a count from nothing by the rules' definitions."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from numawise.cluster.view import node_views
from numawise.model.selector import labels_match
from numawise.placement.constraints import barring_taints, is_selected
from numawise.placement.peers import Census
from tests.generated_rules import generated
from tests.rule_files import read


def selects(selection, pod):
    in_scope = selection.namespaces is None or pod.namespace in selection.namespaces
    return in_scope and labels_match(selection.labels, dict(pod.labels))


def label(view, key):
    return dict(view.node.labels).get(key)


def is_spread(views, pod, here, rule, keys):
    counts = Counter()
    for view in views:
        ignored = rule.honors_taints and barring_taints(view.node.taints, pod.constraints)
        ignored = ignored or (rule.honors_affinity and not is_selected(view.node, pod.constraints))
        if not ignored and all(label(view, key) for key in keys):
            others = (one for one in view.pods if rule.pods.labels and not one.terminating)
            counts[label(view, rule.key)] += sum(selects(rule.pods, one) for one in others)
    least = min(counts.values()) if len(counts) >= rule.min_domains else 0
    value = label(here, rule.key)
    return value and counts[value] + selects(rule.pods, pod) - least <= rule.max_skew


def recounted(views, pod, here):
    if not (peers := pod.constraints.peers):
        return True
    rules, bound = peers.rules, [(view, one) for view in views for one in view.pods]

    def beside(key):
        return [
            one for view, one in bound if label(here, key) and label(view, key) == label(here, key)
        ]

    for view, other in bound:
        theirs = other.constraints.peers
        for term in (theirs.repels or theirs.rules.anti_affinity) if theirs else ():
            if selects(term.pods, pod) and label(view, term.key) == (label(here, term.key) or 0):
                return False
    if any(selects(term.pods, one) for term in rules.anti_affinity for one in beside(term.key)):
        return False
    anywhere = (
        label(v, t.key) and selects(t.pods, one) for t in rules.affinity for v, one in bound
    )
    is_first = not any(anywhere) and all(selects(term.pods, pod) for term in rules.affinity)
    keys = [rule.key for rule in rules.spread]
    return all(is_spread(views, pod, here, rule, keys) for rule in rules.spread) and all(
        label(here, t.key) and (is_first or any(selects(t.pods, one) for one in beside(t.key)))
        for t in rules.affinity
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_census_that_was_changed_judges_as_a_recount_does(seed):
    rng, cluster = Random(seed), read(*generated(seed, 8, 16, 50)[0])
    first = node_views(cluster)
    views, census, seen = {view.node.name: view for view in first}, Census(first), Counter()
    waiting = [pod for pod in cluster.pods if not pod.node_name]
    for step in range(60):
        view = rng.choice(first)
        view = views.get(name := view.node.name, view)
        new = replace(rng.choice(waiting), name=f"p{step}", terminating=rng.random() < 0.2)
        relabelled = replace(rng.choice(first).node, name=name)
        changes = {"pods": (*view.pods, new)}, {"pods": view.pods[1:]}, {"node": relabelled}
        views[name] = replace(view, **rng.choice(changes))
        if rng.random() < 0.15:
            del views[name]
        census.put(name, views.get(name))
        for pod in rng.sample(waiting, 3):
            judge = census.judge(pod)
            for here in views.values():
                unmet = judge(here.node.name)
                assert (unmet is None) == recounted(views.values(), pod, here), (step, pod.name)
                seen[unmet and unmet.reason] += 1
    assert len(seen) == 4 and min(seen.values()) > 20
