"""Changes that open a node to a pod: uncordoning, tolerations, selectors and node affinity."""

from msgspec.structs import replace

from numawise.model.cluster import AILING_TAINTS, Node, Taint
from numawise.model.pod import Constraints, Toleration
from numawise.model.selector import Requirement, SelectorTerm, labels_match
from numawise.placement.constraints import (
    CORDON,
    barring_taints,
    selects,
    taint_text,
    tolerates_cordon,
)
from numawise.planning.remedies.pastes import kubectl
from numawise.planning.remedies.remedy import RemedyKind, Step, Trial


def opened(trial: Trial) -> Trial | None:
    """Return the trial with the node open to the pod, or None if nobody should open it."""
    node, rules, steps = trial.view.node, trial.pod.constraints, []
    if node.cordoned and not tolerates_cordon(rules):
        taints = tuple(taint for taint in node.taints if taint.key != CORDON.key)
        node = replace(node, cordoned=False, taints=taints)
        command = kubectl((["uncordon"], [node.name]))
        steps.append(Step(RemedyKind.UNCORDON, "uncordon the node", paste=command))
    if barring := barring_taints(node.taints, rules):
        if any(taint.key.startswith(AILING_TAINTS) for taint in barring):
            return None
        rules = replace(rules, tolerations=(*rules.tolerations, *map(_toleration, barring)))
        words = f"add a toleration for {' and for '.join(map(taint_text, barring))} to the pod"
        steps.append(Step(RemedyKind.TOLERATION, words))
    if unmet := [pair for pair in rules.node_selector if pair not in node.labels]:
        rules, step = _reselected(rules, node, unmet)
        steps.append(step)
    if (terms := rules.node_affinity) and not any(selects(term, node) for term in terms):
        if trial.pod.belongs_to_node and any(term.fields for term in terms):
            return None  # the pod was made for another node
        rules = replace(rules, node_affinity=(*terms, _term_for(node, terms)))
        steps.append(Step(RemedyKind.NODE_AFFINITY, "add a term to the pod's node affinity"))
    if not steps:
        return trial
    view, pod = replace(trial.view, node=node), replace(trial.pod, constraints=rules)
    return trial.then(*steps, view=view, pod=pod)


def _toleration(taint: Taint) -> Toleration:
    return Toleration(taint.key, "Equal" if taint.value else "Exists", taint.value, taint.effect)


def _reselected(
    rules: Constraints, node: Node, unmet: list[tuple[str, str]]
) -> tuple[Constraints, Step]:
    """Take the node's value for each label that it has, and drop the others."""
    labels = dict(node.labels)
    kept = tuple((key, labels[key]) for key, _ in rules.node_selector if key in labels)
    changes = " and ".join(
        f"change {key} from {value} to {labels[key]}" if key in labels else f"drop {key}={value}"
        for key, value in unmet
    )
    step = Step(RemedyKind.NODE_SELECTOR, f"replace the pod's nodeSelector, to {changes}")
    return replace(rules, node_selector=kept), step


def _term_for(node: Node, terms: tuple[SelectorTerm, ...]) -> SelectorTerm:
    """Return the nearest term, changed to match the node. At worst it names the node."""
    labels = dict(node.labels)

    def unmet(term: SelectorTerm) -> list[Requirement]:
        return [one for one in term.labels if not labels_match([one], labels)]

    nearest = min(terms, key=lambda term: len(unmet(term)))
    wrong = unmet(nearest)
    kept = tuple(
        Requirement(one.key, "In", (labels[one.key],)) if one in wrong else one
        for one in nearest.labels
        if one not in wrong or one.key in labels
    )
    is_named = nearest.fields or len(kept) < len(nearest.labels) or not kept
    return SelectorTerm(kept, (Requirement("metadata.name", "In", (node.name,)),) * bool(is_named))
