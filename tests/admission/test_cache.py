"""Cached decisions, compared with the engine's own."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from numawise.admission import engine
from numawise.admission.cache import outcomes
from numawise.model.decision import Admitted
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
