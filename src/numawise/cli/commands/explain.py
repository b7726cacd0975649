"""`numawise explain`: why does a pod not fit, and what should change?"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
)
from numawise.cli.options.described import MachinesOption, NodeFlags, OfferOption, SettingsOption
from numawise.cli.options.pod_argument import POD_HELP, load_with_pods
from numawise.cli.options.scoring import ShapeOption, StrategyOption, WeightsOption, scoring_of
from numawise.cli.views.caveats import warn_about_nodes, warn_unevaluated
from numawise.cli.views.claims import claims_json, note_chosen, with_devices
from numawise.cli.views.decisions import caveats_json, shortfall_json
from numawise.cli.views.output import (
    Exit,
    Format,
    OutputOption,
    note,
    note_approximate,
    print_table,
    printable,
    say,
    show,
    warn,
    warned,
)
from numawise.cli.views.progress import progress
from numawise.cli.views.remedies import draw_remedies
from numawise.cli.views.unknown import draw_unknown
from numawise.model.cluster import ReportKind
from numawise.model.errors import counted, first_few
from numawise.placement.index.strategy import DEFAULT_STRATEGY
from numawise.planning.holds import hold_on

if TYPE_CHECKING:
    from numawise.model.pod import Pod
    from numawise.planning.explain import Explanation
    from numawise.planning.ranking import Ranked
    from numawise.planning.subject import Subject

_ROWS_FOR_EACH_REASON = 8
_NAMES_SHOWN = 2


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help=POD_HELP)],
    sources: ClusterArgument = None,
    machine: MachinesOption = None,
    kubelet_config: SettingsOption = None,
    devices: OfferOption = None,
    strategy: StrategyOption = DEFAULT_STRATEGY,
    weights: WeightsOption = None,
    shape: ShapeOption = None,
    output: OutputOption = Format.TABLE,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Say why one pod does or does not fit each node, and what would make it fit.

    For a pod that a kubelet failed, first say why it failed there. For a workload or gang, answer
    for all its pods. Changes nothing. Exits with 1 unless they fit.
    """
    from numawise.cli.views.failure import failure_json
    from numawise.model.decision import Admitted
    from numawise.planning import explain as explaining

    scoring = scoring_of(strategy, weights, shape)
    flags = NodeFlags(machine, kubelet_config, devices)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace, flags)
    cluster, subject = load_with_pods(pod, source, namespace)
    cluster = source.described(cluster, subject.pods)
    warn_unevaluated(subject.pods)
    with progress("Trying nodes"):
        answer = explaining.explain_all(cluster, subject, scoring)
    together = answer.replicas
    fits = (together.enough if together else answer.fits) and not subject.fault
    warn_about_nodes(ranked.view for ranked in answer.nodes if ranked.fit.decision)
    decisions = (ranked.fit.decision for ranked in answer.nodes)
    warn(text for one in decisions if isinstance(one, Admitted) for text in one.warnings)
    data = {
        "name": answer.pod.name,
        "namespace": answer.pod.namespace,
        "fits": fits,
        "replicas": {
            "wanted": together.wanted if together else 1,
            "fit": together.fit if together else int(answer.fits),
        },
        "together": _together(answer, subject) or None,
        "strategy": strategy,
        "nodes": [] if output is Format.TABLE else [_entry(ranked) for ranked in answer.nodes],
        "remedies": answer.remedies,
        "advice": answer.advice or None,
        "hold": hold_on(answer.pod),
        "unknownNodes": sum(ranked.fit.is_unknown for ranked in answer.nodes),
        "warnings": warned,
        "failure": answer.failure and failure_json(answer.failure),
    }
    show(output, data, lambda: _draw(answer, subject))
    foreign = any(one.view.source not in (None, ReportKind.NODE_TOPOLOGY) for one in answer.nodes)
    if foreign and sources and not kubelet_config and output is Format.TABLE:
        note("Give --kubelet-config and --machine for what those lack, such as full-pcpus-only.")
    if not fits:
        raise typer.Exit(Exit.REFUSED)


def _entry(ranked: "Ranked") -> dict[str, object]:
    found, why = ranked.fit, ranked.view.unknown
    return {
        "name": ranked.view.node.name,
        "fits": found.fits,
        "reason": found.reason,
        "score": ranked.score,
        "message": found.message,
        "aligned": found.aligned,
        "numa": str(found.numa) or None,
        "permanent": found.permanent,
        "approximate": found.approximate,
        "report": ranked.view.source,
        "unknown": why and {"cause": why.cause, "message": str(why), "remedy": why.remedy},
        "shortfalls": [shortfall_json(one) for one in found.shortfalls],
        "claims": claims_json(found.claims),
        **caveats_json(found),
    }


def _headline(answer: "Explanation", fitting: int, unknown: int) -> str:
    name = answer.pod.full_name + ", created again now," * bool(answer.failure)
    total = counted(len(answer.nodes), "node")
    if unknown and not fitting:
        rest = "." if unknown == len(answer.nodes) else ", and it fits no other."
        return f"Whether {name} fits is unknown on {unknown:,} of {total}{rest}"
    best = f"; the best is {answer.nodes[0].view.node.name}" if fitting else ""
    rest = f" It is unknown whether it fits {unknown:,} more." * bool(unknown)
    return f"{name} fits {fitting:,} of {total}{best}.{rest}"


def _together(answer: "Explanation", subject: "Subject") -> str:
    """Say what becomes of the whole workload or gang."""
    fault = f"{subject.fault[:1].upper()}{subject.fault[1:]}." * bool(subject.fault)
    if (found := answer.replicas) is None:
        return fault
    share = "All" if found.fit == found.wanted else f"{found.fit:,} of"
    verbs = ("are known to fit", "is known to fit") if found.unknown else ("fit", "fits")
    text = f"{share} {found.wanted:,} pods {verbs[found.fit == 1]} together"
    runs = f"{subject.bound:,} run{'s' * (subject.bound == 1)}"
    text += f", of which {runs} already." if subject.bound else "."
    if len(subject.gangs) == 1 and (gang := subject.gangs[0]).needed and not fault:
        start = "so it has room" if any(map(hold_on, subject.pods)) else "so it can start"
        outcome = start if found.enough else "so no more are bound"
        text += f" Gang {gang.name} needs {gang.minimum.count:,}, {outcome}."
    if found.in_turn is not None:
        text += f" But they are no gang, and bound one by one only {found.in_turn:,} would run."
    if found.unknown:
        text += f" More may fit on unknown nodes: {first_few(list(found.unknown))}."
    return " ".join(filter(None, (text, fault, found.why and f"For the next, {found.why}")))


def _draw(answer: "Explanation", subject: "Subject") -> None:
    from numawise.cli.views.failure import draw_failure

    pod, fitting = answer.pod, sum(ranked.fit.fits for ranked in answer.nodes)
    unknown = [ranked for ranked in answer.nodes if ranked.fit.is_unknown]
    if answer.failure:
        draw_failure(answer.failure)
        print()
    if text := _together(answer, subject):
        print(printable(text), end="\n\nBy itself: ")
    say(_headline(answer, fitting, len(unknown)))
    if hold := hold_on(pod):
        say(f"It waits in any case, as {hold.message}. To end that, {hold.fix}.")
    if pod.finished and not answer.failure:
        say(f"It {_ending(pod)}, and is explained as if it were new.")
    elif pod.node_name and not answer.failure:
        say(f"It is bound to {pod.node_name}, and explained as if it were not.")
    print()
    print_table(["NODES", "VERDICT", "SCORE", "WHY"], _rows(answer))
    scores = [ranked.score or 0 for ranked in answer.nodes[:fitting]]
    if scores and max(scores) > scores[0]:
        print("\nAlignment, and then fewer NUMA nodes, count before the score.")
    draw_remedies(answer.remedies, f"{pod.full_name} alone" * (len(subject.pods) > 1))
    if fitting and answer.replicas and answer.replicas.why and not answer.replicas.enough:
        print("\n`numawise defrag` looks for moves that make room for all of them.")
    if not (answer.remedies or fitting) and len(unknown) < len(answer.nodes):
        print("\nNo change to the pod, to a node or to the pods on it was found to help.")
    if advice := answer.advice:
        print("", printable(f"{advice[0].upper()}{advice[1:]}"), sep="\n")
    advised = answer.failure and answer.failure.view and answer.failure.view.unknown
    if not (advised and len(unknown) == 1):
        draw_unknown((ranked.view for ranked in unknown), "add `--machine FILE`")
    sys.stdout.flush()
    note_chosen(claim for one in answer.nodes for claim in one.fit.claims)
    known = (one for one in answer.nodes if one.fit.approximate and one.view.source)
    note_approximate("nodes", (one.view.approximation for one in known))


def _ending(pod: "Pod") -> str:
    if pod.was_refused:
        return f"failed with {pod.failure} but has no spec.nodeName"
    return f"failed with {pod.failure}, which is no refusal" if pod.failure else "has ended"


def _rows(answer: "Explanation") -> list[list[str]]:
    """Give identical nodes one row, and fold each reason's rarer variants into one more."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for ranked in answer.nodes:
        found = ranked.fit
        score = "-" if ranked.score is None else str(ranked.score)
        key = found.reason or "fits", score, with_devices(found.message, found)
        groups.setdefault(key, []).append(ranked.view.node.name)
    by_verdict: dict[str, list[tuple[str, str, list[str]]]] = {}
    for (verdict, score, message), names in groups.items():
        by_verdict.setdefault(verdict, []).append((score, message, names))
    rows = []
    for verdict, variants in by_verdict.items():
        if verdict != "fits":
            variants.sort(key=lambda variant: -len(variant[2]))
        shown, rest = variants[:_ROWS_FOR_EACH_REASON], variants[_ROWS_FOR_EACH_REASON:]
        if verdict.startswith("Insufficient "):  # too wide for a column
            shown = [(score, f"{verdict}: {message}", names) for score, message, names in shown]
            verdict = "Insufficient"
        rows += [[_names(names), verdict, score, message] for score, message, names in shown]
        if others := [name for _, _, names in rest for name in names]:
            rows.append([_names(others), verdict, "-", "with other figures: see -o json"])
    return rows


def _names(names: list[str]) -> str:
    return first_few(names, _NAMES_SHOWN if len(names) <= _NAMES_SHOWN else 1)
