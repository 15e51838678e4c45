import json
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..api import plan as api
from ..api.plan import MixturePlan, Overview, PlanComparison, ShareDifference
from ..experiment.specs import ExcludedTask, Experiment, TaskSpec
from ..shares.plan import Total
from ..system.errors import counted
from .flags import Flag, prints
from .output import print_table, say, say_verbatim
from .task_table import print_task_table

if TYPE_CHECKING:  # It loads Arrow.
    from ..mixing.padding import PaddingEstimate

# Above this many notices of one kind, their subjects are listed under a single message.
_NOTICES_IN_FULL = 3
# Above this many left out for one reason, only the first few are named.
_LEFT_OUT_IN_FULL = 12
_LEFT_OUT_NAMED = 3


@prints(api.plan, against=Flag(metavar="MIXTURE"))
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
    by_code = defaultdict(list)
    for notice in overview.experiment.notices:
        by_code[notice.code].append(notice)
    for first, *others in by_code.values():
        say(first.message)
        if len(others) >= _NOTICES_IN_FULL:
            say(f"  The same for {len(others)} more: {', '.join(n.subject for n in others)}", "dim")
        else:
            for notice in others:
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
            (t.name, [_rate(t.rate) * (not plan.phases), _share(t.share), _epochs(t)])
            for t in plan.tasks
        ),
        tasks,
    )
    if plan.left_out:
        _print_left_out(plan.left_out, tasks)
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
    def cells(total: Total) -> list[str]:
        """Each share, after its amount if the run's size is known."""
        means = (1, total.tokens_per_example, total.loss_tokens_per_example)
        shares = (total.share, total.token_share, total.loss_token_share)
        return [
            ""
            if mean is None or share is None
            else f"{_amount(total.examples, mean)} {_percent(share):>6}".strip()
            for mean, share in zip(means, shares, strict=True)
        ]

    print_table(
        title,
        [heading, ">Tasks", ">Examples", ">Tokens", ">Loss tokens", ">Epochs"],
        ([each.name or "(none)", each.tasks, *cells(each), _epochs(each)] for each in totals),
    )


def _print_left_out(left_out: list[ExcludedTask], tasks: Mapping[str, TaskSpec]) -> None:
    by_reason = defaultdict(list)
    for item in left_out:
        by_reason[item.reason].append(item.name)
    unnamed = {}
    for reason, names in by_reason.items():
        if len(names) > _LEFT_OUT_IN_FULL:
            unnamed[reason] = len(names) - _LEFT_OUT_NAMED
            del names[_LEFT_OUT_NAMED:]
    rows = ((name, [reason]) for reason, names in by_reason.items() for name in names)
    print_task_table(f"Left out: {len(left_out):,}", ["Why"], rows, tasks)
    for reason, count in unnamed.items():
        say(f"Also left out: {count:,} more ({reason}), which --json lists.")


def _print_comparison(comparison: PlanComparison, tasks: Mapping[str, TaskSpec]) -> None:
    def shares(each: ShareDifference) -> list[str]:
        sides = ((each.tasks, each.share), (each.against_tasks, each.against_share))
        change = f"{each.difference:+.3%}" if each.difference else "0"
        return [*(_share(share) if tasks else "-" for tasks, share in sides), change]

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


def _amount(examples: float | None, mean: float) -> str:
    return "" if examples is None else f"{examples * mean:,.0f}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or not share else _share(share)


def _share(share: float) -> str:
    return f"{share:.3%}"
