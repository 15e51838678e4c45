"""What a mixture will feed a model, worked out without downloading anything."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..examples.limits import default_limits
from ..experiment.members import NOT_DRAWN
from ..experiment.specs import DatasetSpec, ExcludedTask, MixtureSpec, TaskSpec
from ..system.errors import ExperimentError, SourceError, first_few
from .rates import RowCounter, count_kept, count_rows, shares_of, task_rates

if TYPE_CHECKING:  # It loads Arrow, which many plans do not need.
    from .tokens import MeanTokens


@dataclass(frozen=True, kw_only=True)
class Total:
    """What a task, a dataset or a category gives."""

    name: str
    tasks: int = 1
    rate: float
    # Of the examples.
    share: float
    # With a budget, or a planned number of examples. `epochs` is the most of any of its tasks.
    examples: float | None = None
    epochs: float | None = None
    # Whether there may be more epochs, since the rows that a task drops were not counted.
    at_least: bool = False
    # If tokens were measured.
    token_share: float | None = None
    loss_token_share: float | None = None
    tokens_per_example: float | None = None
    loss_tokens_per_example: float | None = None

    def share_in(self, unit: str) -> float:
        shares = {"tokens": self.token_share, "loss_tokens": self.loss_token_share}
        return shares.get(unit, self.share) or 0.0


@dataclass(frozen=True, kw_only=True)
class PlannedTask(Total):
    dataset: str
    category: str


@dataclass(frozen=True)
class PlannedPhase:
    # The fraction of the budget at which it ends.
    until: float
    rule: str
    datasets: list[Total]


@dataclass(frozen=True)
class Plan:
    mixture: str
    # How the rates come about, in words.
    rule: str
    # Of the whole run, as are the lists that follow.
    examples: int | None
    tasks: list[PlannedTask]
    datasets: list[Total]
    categories: list[Total]
    left_out: list[ExcludedTask]
    # Notes on shares that may be unexpected.
    notes: list[str]
    unit: str
    budget: int
    phases: list[PlannedPhase]


class DatasetShare(NamedTuple):
    share: float
    # The largest share that it can have within `max_epochs`.
    most: float


class OfflineCounter:
    """Counts the rows that are on this machine. For others it takes the official size."""

    def __init__(self) -> None:
        self._estimated: dict[str, None] = {}

    def __call__(self, tasks: Sequence[TaskSpec], all_rows: bool) -> int:
        dataset = tasks[0].dataset
        if is_here(dataset):
            return count_rows(tasks, all_rows)
        if not dataset.source.hub.official_sizes:
            raise ExperimentError(
                f"{dataset.place}: the size of {dataset.label} is unknown, and a plan downloads "
                f"nothing. Write its train_size, or first run fetch for {tasks[0].name}."
            )
        if not all_rows:
            self._estimated[dataset.label] = None
        return count_rows(tasks, all_rows=True)

    def notes(self) -> Iterator[str]:
        if self._estimated:
            yield (
                f"The rates count all rows of {first_few([*self._estimated])}, not yet on this "
                "machine. Rows that no task keeps will lower them; `promptmix fetch` settles that."
            )


def is_here(dataset: DatasetSpec) -> bool:
    """Whether reading it needs no download. A file that is missing is reported by that read."""
    source = dataset.source
    return source.place is source.local or source.is_on_this_machine(dataset.main_split())


def _rows_of_epoch(task: TaskSpec, mixture: MixtureSpec, count: RowCounter) -> tuple[int, bool]:
    """The examples of an epoch and True, or else an upper bound and False. 0 if unknown."""
    dataset = task.dataset
    with suppress(SourceError):
        if mixture.budget and task.prompt.shape and task.model.name and is_here(dataset):
            from .tokens import count_parts

            return count_parts(task), True
        if (mixture.is_designed or not mixture.rate.counts_all_rows) and is_here(dataset):
            return count_kept([task]), True
    is_known = dataset.source.hub.official_sizes or is_here(dataset)
    if dataset.train_size is None and (is_known or mixture.max_epochs):
        return count([task], True), False
    return dataset.train_size or 0, False


def plan_mixture(
    mixture: MixtureSpec,
    examples: int | None = None,
    tokens: "MeanTokens | None" = None,
    count: RowCounter | None = None,
) -> Plan:
    """Without `tokens`, a mixture that counts tokens measures them at the default lengths."""
    counter = OfflineCounter()
    count, tokens = count or counter, tokens or tokens_of_unit(mixture)
    counted = mixture.tasks if examples or mixture.is_designed else ()
    rows = {task.name: _rows_of_epoch(task, mixture, count) for task in counted}
    rates = task_rates(mixture, count)
    if mixture.is_designed:
        from .budget import Supply, example_counts

        means = _means_in_unit(mixture, tokens)
        supplies = {
            name: Supply(size or 1, means[name])
            for name, (size, is_exact) in rows.items()
            if (size or not is_exact) and name in means
        }
        counts = example_counts(mixture, supplies, count)
    else:
        counts = [shares_of(mixture, rates)]

    def planned(amounts: Mapping[str, float], examples: float | None) -> list[PlannedTask]:
        tasks, whole = [], sum(amounts.values())
        for task in mixture.tasks:
            share = amounts.get(task.name, 0) / (whole or 1)
            size, is_exact = rows.get(task.name, (0, True))
            tasks.append(
                PlannedTask(
                    name=task.name,
                    dataset=task.dataset.label,
                    category=task.dataset.category,
                    rate=rates[task.name],
                    share=share,
                    examples=examples * share if examples else None,
                    epochs=examples * share / size if examples and size else None,
                    at_least=not is_exact,
                )
            )
        return _with_tokens(tasks, tokens) if tokens else tasks

    run = {name: sum(own[name] for own in counts) for name in counts[0]}
    examples = examples or (round(sum(run.values())) if mixture.budget else None)
    tasks = planned(run, examples)
    phases = [
        PlannedPhase(end, _describe_rate(phase), totals(planned(own, sum(own.values())), "dataset"))
        for (end, phase), own in zip(mixture.in_phases(), counts, strict=True)
        if mixture.phases
    ]
    return Plan(
        mixture=mixture.name,
        rule=_describe_rule(mixture),
        examples=examples,
        tasks=tasks,
        datasets=totals(tasks, "dataset"),
        categories=totals(tasks, "category"),
        left_out=list(mixture.left_out),
        notes=list(dict.fromkeys([*_notes(mixture), *counter.notes()])),
        unit=mixture.unit,
        budget=mixture.budget,
        phases=phases,
    )


def tokens_of_unit(
    mixture: MixtureSpec, limits: Mapping[str, int] | None = None
) -> "MeanTokens | None":
    """Measures the tokens only of a mixture whose shares depend on them."""
    if mixture.unit == "examples" or not mixture.tasks:
        return None
    from .tokens import mean_tokens

    return mean_tokens(
        mixture, default_limits(mixture.tasks[0].model) if limits is None else limits
    )


def dataset_shares(mixture: MixtureSpec) -> dict[str, DatasetShare]:
    """By label, for the whole run and in the mixture's unit."""
    means = _means_in_unit(mixture, tokens := tokens_of_unit(mixture))
    budget = mixture.budget or mixture.rate.budget
    epochs = mixture.max_epochs if mixture.budget else budget and mixture.rate.max_epochs
    most = defaultdict[str, float](float)
    for task in mixture.tasks if epochs else ():
        size = _rows_of_epoch(task, mixture, OfflineCounter())[0]
        most[task.dataset.label] += (epochs or 0) * size * means.get(task.name, 0) / budget
    return {
        total.name: DatasetShare(total.share_in(mixture.unit), min(1, most.get(total.name, 1.0)))
        for total in plan_mixture(mixture, tokens=tokens).datasets
    }


def _means_in_unit(mixture: MixtureSpec, tokens: "MeanTokens | None") -> dict[str, float]:
    if tokens is None or mixture.unit == "examples":
        return {task.name: 1.0 for task in mixture.tasks}
    column = int(mixture.unit == "loss_tokens")
    return {name: float(means[column]) for name, means in tokens.by_task.items()}


def _with_tokens(tasks: list[PlannedTask], tokens: "MeanTokens") -> list[PlannedTask]:
    """A task without examples has no tokens."""
    means = [[*map(float, tokens.by_task.get(task.name, (0, 0)))] for task in tasks]
    wholes = [sum(t.share * own[n] for t, own in zip(tasks, means, strict=True)) for n in (0, 1)]
    return [
        replace(
            task,
            token_share=task.share * mean / (wholes[0] or 1),
            loss_token_share=task.share * loss / (wholes[1] or 1),
            tokens_per_example=mean,
            loss_tokens_per_example=loss,
        )
        for task, (mean, loss) in zip(tasks, means, strict=True)
    ]


def _notes(mixture: MixtureSpec) -> Iterator[str]:
    """Notes for rates under which a dataset's share depends on how many prompts it keeps."""
    kind, shares = mixture.rate.kind, mixture.rate.shares
    if shares and all(len(labels) == 1 for labels, _ in shares):
        return
    for part, _ in mixture.parts:
        yield from _notes(part)
    counts = Counter(task.dataset.label for task in mixture.tasks)
    datasets = (task.dataset for task in mixture.tasks)
    short = {each.label for each in datasets if counts[each.label] < each.template_count}
    draws = (
        any(item.reason == NOT_DRAWN for item in mixture.left_out) and not mixture.for_evaluation
    )
    if short and (kind == "capped" or (draws and kind not in ("by_dataset", "mixtures"))):
        yield (
            f"{mixture.name} leaves out prompts of {first_few(sorted(short))}. Under the rate "
            f'{kind}, that lowers a dataset\'s share. To keep it, use rate = "by_dataset".'
        )


def _describe_rule(mixture: MixtureSpec) -> str:
    unit, rule = mixture.unit.replace("_", " "), _describe_rate(mixture)
    if len(mixture.phases) > 1:
        rule = f"{len(mixture.phases)} phases"
    if not mixture.budget:
        return rule + f", in {unit}" * (unit != "examples")
    limit = f", max_epochs {mixture.max_epochs:g}" if mixture.max_epochs else ""
    return f"{rule}, budget {mixture.budget:,} {unit}{limit}"


def _describe_rate(mixture: MixtureSpec) -> str:
    rule = mixture.rate
    if rule.shares:
        rest = _describe_rate(replace(mixture, rate=replace(rule, shares=())))
        return "written shares" + f", then {rest}" * any(len(own) > 1 for own, _ in rule.shares)
    if mixture.parts:
        return " + ".join(f"{weight:g} x {part.name}" for part, weight in mixture.parts)
    settings = {
        "equal": "",
        "temperature": f" {rule.temperature:g}, cap {rule.cap:,}",
        "unimax": f", budget {rule.budget:,}, at most {rule.max_epochs:g} epochs",
    }.get(rule.kind, f", cap {rule.cap:,}")
    return f"rate {rule.kind}{settings}{', with written weights' if rule.weights else ''}"


def totals(tasks: list[PlannedTask], by: str) -> list[Total]:
    """The sums over tasks with the same value of a field, the largest share first."""
    grouped = defaultdict(list)
    for task in tasks:
        grouped[getattr(task, by)].append(task)
    return sorted(map(_total, grouped, grouped.values()), key=lambda total: -total.share)


def _total(name: str, tasks: list[PlannedTask]) -> Total:
    share = sum(task.share for task in tasks)

    def add(key: str, by_share: bool = False) -> Any:
        if getattr(tasks[0], key) is None:
            return None
        return sum(getattr(t, key) * (t.share / (share or 1) if by_share else 1) for t in tasks)

    return Total(
        name=name,
        tasks=len(tasks),
        share=share,
        epochs=max((task.epochs for task in tasks if task.epochs is not None), default=None),
        at_least=any(task.at_least for task in tasks),
        **{key: add(key) for key in ("rate", "examples", "token_share", "loss_token_share")},
        **{key: add(key, True) for key in ("tokens_per_example", "loss_tokens_per_example")},
    )
