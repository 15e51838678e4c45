"""What a mixture will feed a model, worked out without downloading anything."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..experiment.members import NOT_DRAWN
from ..experiment.specs import DatasetSpec, ExcludedTask, MixtureSpec, TaskSpec
from ..system.errors import ExperimentError, SourceError, first_few
from .rates import count_kept, count_rows, shares_of, task_rates


@dataclass(frozen=True)
class PlannedTask:
    name: str
    dataset: str
    category: str
    rate: float
    share: float
    # Passes over the task's rows in the planned number of examples, if one was given.
    epochs: float | None
    # Whether there may be more epochs, since the rows that the task drops were not counted.
    at_least: bool


@dataclass(frozen=True)
class Total:
    name: str
    tasks: int
    rate: float
    share: float


@dataclass(frozen=True)
class Plan:
    mixture: str
    # How the rates come about, in words.
    rule: str
    examples: int | None
    tasks: list[PlannedTask]
    datasets: list[Total]
    categories: list[Total]
    left_out: list[ExcludedTask]
    # Notes on shares that may be unexpected.
    notes: list[str]


class OfflineCounter:
    """Counts the rows that are on this machine. For others it takes the official size."""

    def __init__(self) -> None:
        self._estimated: dict[str, None] = {}

    def __call__(self, tasks: Sequence[TaskSpec], all_rows: bool) -> int:
        dataset = tasks[0].dataset
        if _is_here(dataset):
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


def _is_here(dataset: DatasetSpec) -> bool:
    """Whether reading it needs no download. A file that is missing is reported by that read."""
    source = dataset.source
    return source.place is source.local or source.is_on_this_machine(dataset.main_split())


def _rows_of_epoch(task: TaskSpec, mixture: MixtureSpec) -> tuple[int, bool]:
    """The rows that the task keeps and True, or else an upper bound and False. 0 if unknown."""
    dataset = task.dataset
    with suppress(SourceError):
        if not mixture.rate.counts_all_rows and _is_here(dataset):
            return count_kept([task]), True
    if dataset.train_size is None and (dataset.source.hub.official_sizes or _is_here(dataset)):
        return count_rows([task], all_rows=True), False
    return dataset.train_size or 0, False


def plan_mixture(mixture: MixtureSpec, examples: int | None = None) -> Plan:
    counter = OfflineCounter()
    rates = task_rates(mixture, counter)
    shares, tasks = shares_of(mixture, rates), []
    for task in mixture.tasks:
        share = shares[task.name]
        rows, exact = _rows_of_epoch(task, mixture) if examples else (0, True)
        planned = PlannedTask(
            name=task.name,
            dataset=task.dataset.label,
            category=task.dataset.category,
            rate=rates[task.name],
            share=share,
            epochs=examples * share / rows if examples and rows else None,
            at_least=not exact,
        )
        tasks.append(planned)
    return Plan(
        mixture=mixture.name,
        rule=_describe_rule(mixture),
        examples=examples,
        tasks=tasks,
        datasets=totals(tasks, "dataset"),
        categories=totals(tasks, "category"),
        left_out=list(mixture.left_out),
        notes=list(dict.fromkeys([*_notes(mixture), *counter.notes()])),
    )


def _notes(mixture: MixtureSpec) -> Iterator[str]:
    """Notes for rates under which a dataset's share depends on how many prompts it keeps."""
    kind, draws = mixture.rate.kind, any(item.reason == NOT_DRAWN for item in mixture.left_out)
    if mixture.parts:
        for part, _ in mixture.parts:
            yield from _notes(part)
    elif kind == "capped":
        yield from _absent_templates(mixture)
    elif draws and kind != "by_dataset" and not mixture.for_evaluation:
        yield (
            f"{mixture.name} has the rate {kind}, which weighs each task, so prompts_per_dataset "
            'can change the datasets\' shares too. To keep them, use rate = "by_dataset".'
        )


def _absent_templates(mixture: MixtureSpec) -> Iterator[str]:
    counts = Counter(task.dataset.label for task in mixture.tasks)
    templates = {task.dataset.label: task.dataset.template_count for task in mixture.tasks}
    if short := [label for label in counts if counts[label] < templates[label]]:
        label = min(short, key=lambda label: counts[label] / templates[label])
        more = f", and leaves some out in {len(short) - 1:,} more" if len(short) > 1 else ""
        yield (
            f"{mixture.name} has {counts[label]} of the {templates[label]} templates of {label}"
            f"{more}. The rate capped divides by all of a dataset's templates, so such a dataset "
            'loses weight. To keep it, use rate = "by_dataset".'
        )


def _describe_rule(mixture: MixtureSpec) -> str:
    rule = mixture.rate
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
    sums = (
        Total(name, len(group), sum(t.rate for t in group), sum(t.share for t in group))
        for name, group in grouped.items()
    )
    return sorted(sums, key=lambda total: -total.share)
