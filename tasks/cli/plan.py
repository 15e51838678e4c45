from __future__ import annotations

import json
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..experiment.loading import load
from ..experiment.plan import Plan, plan_mixture
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, load_experiment
from .output import counted, print_json, print_table, say

if TYPE_CHECKING:
    from ..mixing.padding import PaddingEstimate

# Above this many notices of one kind, their subjects are listed under a single message.
_NOTICES_IN_FULL = 3


def plan(
    mixture: Annotated[
        str | None, typer.Argument(metavar="MIXTURE", help="A mixture, a task or a glob.")
    ] = None,
    examples: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Add the epochs that each task sees in N examples."),
    ] = None,
    padding: Annotated[
        bool,
        typer.Option(
            "--padding",
            help="Pack a sample in rows of several lengths, and recommend `train`'s --row-lengths. "
            "This reads the datasets.",
        ),
    ] = False,
    inputs_length: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --padding: input tokens of an example.")
    ] = 1024,
    targets_length: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --padding: target tokens of an example.")
    ] = 256,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """List the mixtures, or show the rates and shares in one of them."""
    loaded = load_experiment(experiment) if mixture else load(experiment)
    if mixture:
        chosen = select_mixture(loaded, mixture)
        planned, estimate = plan_mixture(chosen, examples), None
        if padding:
            from ..mixing.order import MixtureOrder
            from ..mixing.padding import estimate_padding

            lengths = {"inputs": inputs_length, "targets": targets_length}
            estimate = estimate_padding(MixtureOrder.open(loaded, chosen, "train", 0), lengths)
        if as_json:
            print_json(vars(planned) | ({"padding": estimate} if estimate else {}))
        else:
            print_plan(planned)
            if estimate:
                _print_padding(estimate)
    elif examples or padding:
        flag = "--examples" if examples else "--padding"
        raise typer.BadParameter("it needs a MIXTURE.", param_hint=flag)
    elif as_json:
        members = {name: [task.name for task in m.tasks] for name, m in loaded.mixtures.items()}
        print_json({"tasks": list(loaded.tasks), "mixtures": members, "notices": loaded.notices})
    else:
        print_overview(loaded)


def print_overview(experiment: Experiment) -> None:
    print_table(
        f"{experiment.name}: {counted(len(experiment.tasks), 'task')} from "
        f"{counted(len(experiment.datasets), 'dataset')}, vocabulary {experiment.vocabulary.name}",
        ["Mixture", ">Tasks", ">Datasets", "Rate"],
        (
            [m.name, len(m.tasks), len({task.dataset for task in m.tasks}), m.rate.kind]
            for m in experiment.mixtures.values()
        ),
    )
    by_code = defaultdict(list)
    for notice in experiment.notices:
        by_code[notice.code].append(notice)
    for first, *others in by_code.values():
        say(first.message)
        if len(others) >= _NOTICES_IN_FULL:
            say(f"  Likewise {len(others)} more: {', '.join(n.subject for n in others)}", "dim")
        else:
            for notice in others:
                say(notice.message)


def print_plan(plan: Plan) -> None:
    epochs = [f">Epochs in {plan.examples:,}"] if plan.examples else []
    print_table(
        f"{plan.mixture}: {counted(len(plan.tasks), 'task')}, {plan.rule}",
        ["Task", ">Rate", ">Share", *epochs],
        (
            [task.name, _rate(task.rate), _share(task.share)]
            + (["" if task.epochs is None else f"{task.epochs:,.2f}"] if epochs else [])
            for task in plan.tasks
        ),
    )
    for heading, totals in (("Dataset", plan.datasets), ("Category", plan.categories)):
        if any(total.name for total in totals):
            print_table(
                f"By {heading.lower()}",
                [heading, ">Tasks", ">Rate", ">Share"],
                ([t.name or "(none)", t.tasks, _rate(t.rate), _share(t.share)] for t in totals),
            )
    if plan.left_out:
        print_table("Left out", ["Name", "Why"], ([x.name, x.reason] for x in plan.left_out))


def _print_padding(estimate: PaddingEstimate) -> None:
    def written(lengths: dict[str, int]) -> str:
        return ",".join(map(str, lengths.values()))

    print_table(
        "Padding in packed rows, from a sample",
        ["Row lengths", *(f">{side.capitalize()}" for side in estimate.recommended)],
        (
            [written(each.row_lengths), *(f"{share:.1%}" for share in each.padding.values())]
            for each in estimate.candidates
        ),
    )
    if estimate.recommended == estimate.candidates[0].row_lengths:
        say("Longer rows would save little: leave --row-lengths out.")
    else:
        say(f"Recommended: --row-lengths {written(estimate.recommended)}")
        say(f"In Python: promptmix.batches(..., row_lengths={json.dumps(estimate.recommended)})")


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate == int(rate) or rate >= 1000 else f"{rate:.4g}"


def _share(share: float) -> str:
    return f"{share:.3%}"
