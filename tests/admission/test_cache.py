"""Cached decisions, compared with the engine's own."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from numawise.admission import engine
from numawise.admission.cache import outcomes
from numawise.model.decision import Admitted
from numawise.model.idset import IdSet
from numawise.model.prediction import Prediction
from tests.admission.test_managed import ALONE, BOUND, managed, of
from tests.builders import make_devices, make_pod
from tests.placement.fleets import nodes, pod_kinds


@settings(max_examples=40)
@given(nodes("n"), st.lists(pod_kinds(), min_size=1, max_size=4))
def test_every_pod_gets_the_engines_answer_under_its_own_name(view, kinds):
    for state in [view.state] if view.states else []:
        for number, kind in enumerate(kinds):
            # A twin meets the same state, and then the pod meets its own allocation.
            for name in f"twin-{number}", f"pod-{number}":
                pod = replace(kind, name=name)
                found = outcomes(state, pod)
                assert found == engine.outcomes(state, pod)
            if isinstance(found[0], Admitted):
                state = found[0].starting_state
                assert outcomes(state, pod) == engine.outcomes(state, pod)


def test_on_a_managed_node_too_whatever_the_others_hold_or_request():
    classes = [(None, None)] * 8 + [("dedicated", None), ("dedicated", ALONE), ("shared", BOUND)]
    verdicts = set()
    for seed in range(60):
        rng, state = Random(seed), managed(devices=make_devices(0, 1))
        for number in range(10):
            asks = {"cpu": rng.choice((1, 2, 5, "1500m")), "gpu": rng.choice((None, None, 1))}
            level, memory = rng.choice(classes)
            pod = of(level, make_pod(f"pod-{number}", **asks), memory)
            pod = replace(pod, prediction=rng.choice((None, None, None, Prediction((IdSet(2),)))))
            found = outcomes(state, pod)
            assert found == engine.outcomes(state, pod)
            verdicts.add(getattr(found[0], "reason", None))
            state = found[0].state
    assert verdicts >= {None, "OutOfcpu", "TopologyAffinityError"}
