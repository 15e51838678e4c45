import json
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..api import plan as api
from ..api.plan import MixturePlan, Overview, PlanComparison, ShareDifference
from ..experiment.specs import Experiment, TaskSpec
from ..shares.plan import Total
from ..system.errors import counted, first_few
from .flags import prints
from .output import print_table, say, say_verbatim
from .task_table import print_task_table

if TYPE_CHECKING:  # It loads Arrow.
    from ..mixing.padding import PaddingEstimate

_LEFT_OUT_NAMED = 8


@prints(api.plan)
def plan(result: Overview | MixturePlan | PlanComparison, experiment: Experiment) -> None:
    """List the mixtures, or show the rates and shares in one of them.

    With a model, it reads a sample of the datasets and adds their shares of the tokens. The
    lengths apply to that sample, and to --padding.
    """
    print_plan(result, experiment.tasks)


def print_plan(
    result: Overview | MixturePlan | PlanComparison, tasks: Mapping[str, TaskSpec]
) -> None:
    if isinstance(result, Overview):
        _print_overview(result)
    elif isinstance(result, MixturePlan):
        _print_mixture(result, tasks)
    else:
        _print_comparison(result, tasks)


def _print_overview(overview: Overview) -> None:
    rows = (list(record.values()) for record in overview.records())
    print_table(overview.summary(), ["Mixture", ">Tasks", ">Datasets", "Rate"], rows)
    for notice in overview.experiment.notices:
        say(notice.message)


def _print_mixture(plan: MixturePlan, tasks: Mapping[str, TaskSpec]) -> None:
    say(f"{plan.summary()}\n", "bold")
    for number, phase in enumerate(plan.phases, 1):
        title = f"Phase {number}, until {phase.until * 100:g}%: {phase.rule}"
        _print_totals(title, "Dataset", phase.datasets)
    _print_totals("The whole run" if plan.phases else "By dataset", "Dataset", plan.datasets)
    if any(total.name for total in plan.categories):
        _print_totals("By category", "Category", plan.categories)
    print_task_table(
        "By task",
        [">Rate", ">Share", f">Epochs in {plan.examples:,}" if plan.examples else ">"],
        (
            (t.name, [_rate(t.rate) * (not plan.phases), f"{t.share:.3%}", _epochs(t)])
            for t in plan.tasks
        ),
        tasks,
    )
    by_reason = defaultdict(list)
    for item in plan.left_out:
        by_reason[item.reason].append(item.name)
    for reason, names in by_reason.items():
        say(f"Left out ({reason}): {first_few(names, _LEFT_OUT_NAMED)}.\n")
    for note in plan.notes:
        say(note, "yellow")
    if plan.sampled is not None:
        sample = counted(plan.sampled, "example")
        source = f"estimated from {sample}" if plan.sampled else "those of all examples"
        cut = " and ".join(f"{length:,}" for length in plan.lengths.values())
        say(f"Tokens of {plan.model or 'the vocabulary'}, in the format {plan.prompt_format}.")
        say(f"Their shares are {source}, cut to {cut} tokens.\n")
    if plan.padding:
        _print_padding(plan.padding)


def _print_totals(title: str, heading: str, totals: list[Total]) -> None:
    def cell(total: Total, share: float | None, mean: float | None) -> str:
        """A share, after its amount if the run's size is known."""
        if share is None or mean is None:
            return ""
        amount = "" if total.examples is None else f"{total.examples * mean:,.0f}"
        return f"{amount} {share:6.{3 if 0 < share < 0.01 else 1}%}".strip()

    def cells(x: Total) -> list[str]:
        return [
            cell(x, x.share, 1),
            cell(x, x.token_share, x.tokens_per_example),
            cell(x, x.loss_token_share, x.loss_tokens_per_example),
        ]

    print_table(
        title,
        [heading, ">Tasks", ">Examples", ">Tokens", ">Loss tokens", ">Epochs"],
        ([each.name or "(none)", each.tasks, *cells(each), _epochs(each)] for each in totals),
    )


def _print_comparison(comparison: PlanComparison, tasks: Mapping[str, TaskSpec]) -> None:
    def shares(each: ShareDifference) -> list[str]:
        sides = ((each.tasks, each.share), (each.against_tasks, each.against_share))
        change = f"{each.difference:+.3%}" if each.difference else "0"
        return [*(f"{share:.3%}" if tasks else "-" for tasks, share in sides), change]

    say(f"A is {comparison.mixture}: {comparison.rule}")
    say(f"B is {comparison.against}: {comparison.against_rule}\n")
    columns = [">A", ">B", ">A - B"]
    if changed := comparison.changed:
        print_task_table(
            f"Tasks that differ: {len(changed):,} of {len(comparison.tasks):,}",
            columns,
            ((each.name, shares(each)) for each in changed),
            tasks,
        )
    else:
        say("Every task has the same share in both.\n")
    for heading, totals in (("Dataset", comparison.datasets), ("Category", comparison.categories)):
        if any(each.name for each in totals):
            print_table(
                f"By {heading.lower()}",
                [heading, ">Tasks A, B", *columns],
                ([x.name or "(none)", f"{x.tasks}, {x.against_tasks}", *shares(x)] for x in totals),
            )
    for note in comparison.notes:
        say(note, "yellow")


def _print_padding(estimate: "PaddingEstimate") -> None:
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
    # For a decoder-only model, `train` has one length for a row and an example.
    flag = "--length" if "tokens" in estimate.recommended else "--row-lengths"
    if estimate.recommended == estimate.candidates[0].row_lengths:
        advice = "keep --length as it is" if flag == "--length" else "leave --row-lengths out"
        say(f"Longer rows would save little: {advice}.")
    else:
        say(f"Recommended: {flag} {written(estimate.recommended)}")
        lengths = json.dumps(estimate.recommended)
        say_verbatim(f"In Python:\n  promptmix.batches(..., row_lengths={lengths})")


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate == int(rate) or rate >= 1000 else f"{rate:.4g}"


def _epochs(task: Total) -> str:
    return "" if task.epochs is None else f"{'at least ' * task.at_least}{task.epochs:,.2f}"
