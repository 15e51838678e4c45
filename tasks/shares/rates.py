"""How much weight each task of a mixture gets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import TypeVar

from ..experiment.specs import RATE_WEIGHTS, DatasetSpec, MixtureSpec, RateRule, TaskSpec
from ..system.errors import ExperimentError

# Gives the size of a dataset's main split, from some of its tasks and whether dropped rows count.
RowCounter = Callable[[Sequence[TaskSpec], bool], int]
Key = TypeVar("Key")


def count_rows(tasks: Sequence[TaskSpec], all_rows: bool) -> int:
    """The rows of the main split of the tasks' dataset: all, or those that any of its tasks keeps.

    Tasks that are not among `tasks` count too, so the size is the same in every mixture.
    """
    dataset, split = tasks[0].dataset, tasks[0].dataset.main_split()
    if all_rows:
        return dataset.source.size(split)
    if (kept := count_kept(tasks)) == len(dataset.source.open(split)):
        return kept
    return count_kept([replace(tasks[0], prompt=prompt) for prompt in dataset.prompts])


def count_kept(tasks: Sequence[TaskSpec]) -> int:
    """How many rows of their dataset's main split give an example of any of these tasks."""
    from ..examples.lazy import count_kept_rows  # It loads Arrow, which many plans do not need.

    return count_kept_rows(tasks, tasks[0].dataset.main_split())


def size_to_record(task: TaskSpec, split: str) -> int | None:
    """What a cache of this split must hold, for rates on a machine that lacks the rows."""
    is_counted = not task.dataset.train_size and split == task.dataset.main_split()
    return count_rows([task], all_rows=False) if is_counted else None


def task_rates(
    mixture: MixtureSpec, count: RowCounter = count_rows, means: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Each task's weight, by name. Counts the rows of datasets whose size is not written down.

    `means` has what an example costs in the mixture's unit, for each task that has examples. Sizes
    and weights are then in that unit.
    """
    rule, rates = mixture.rate, {task.name: 0.0 for task in mixture.tasks}
    for part, weight in mixture.parts:
        for name, share in task_shares(part, count, means).items():
            rates[name] += weight * share
    if not mixture.parts:
        rates |= _ruled_weights(mixture, count) | _written_weights(mixture)
    if means is not None and not mixture.parts:
        power = {"equal": 0, "unimax": 0, "temperature": 1 / rule.temperature}.get(rule.kind, 1)
        rates = {name: rates[name] * means[name] ** power if name in means else 0 for name in rates}
    names = defaultdict(list)
    for task in mixture.tasks:
        names[task.dataset.label].append(task.name)
    for labels, share in rule.shares:
        own = [name for label in labels for name in names[label]]
        total = sum(rates[name] for name in own)
        rates |= {name: share * rates[name] / total for name in own if total}
    return rates


def _ruled_weights(mixture: MixtureSpec, count: RowCounter) -> dict[str, float]:
    rule, written = mixture.rate, _written_weights(mixture)
    counts = Counter(task.dataset.label for task in mixture.tasks)
    ruled = defaultdict(list)
    for task in mixture.tasks:
        if task.name not in written:
            ruled[task.dataset.label].append(task)
    weights: dict[str, float] = {}
    for label, tasks in ruled.items():
        dataset = tasks[0].dataset
        if (size := _written_size(dataset, rule)) is None:
            size = count(tasks, rule.counts_all_rows or rule.kind == "t0")
        weight = RATE_WEIGHTS[rule.kind](size, rule, counts[label], dataset.template_count)
        weights |= {task.name: weight for task in tasks}
    return divide(rule.budget, dict.fromkeys(weights, 1), weights) if rule.budget else weights


def task_shares(
    mixture: MixtureSpec, count: RowCounter = count_rows, means: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The fraction of the mixture that each task is asked for, in its first phase."""
    return shares_of(mixture, task_rates(mixture, count, means))


def drawable_tasks(mixture: MixtureSpec) -> list[TaskSpec]:
    """The tasks to which no setting gives the rate 0 in every phase, by name. It counts no rows."""
    rates = [task_rates(phase, lambda *_: 1) for _, phase in mixture.in_phases()]
    drawable = (task for task in mixture.tasks if any(own[task.name] for own in rates))
    return sorted(drawable, key=lambda task: task.name)


def shares_of(mixture: MixtureSpec, rates: dict[str, float]) -> dict[str, float]:
    total = sum(rates.values())
    if rates and not total:
        if _written_weights(mixture).keys() == rates.keys():
            raise ExperimentError(
                f"Every task of mixture {mixture.name!r} has rate 0. Raise one of its weights."
            )
        raise ExperimentError(
            f"{mixture.tasks[0].dataset.place}: every task of mixture {mixture.name!r} has rate 0, "
            "as its datasets give no example to train on. Correct train_size if it is 0. "
            "Otherwise `promptmix check` shows why the rows are dropped."
        )
    return {name: rate / total for name, rate in rates.items()}


def needs_counting(mixture: MixtureSpec) -> bool:
    """Whether `task_rates` would have to look at a dataset."""
    if mixture.parts:
        return any(needs_counting(part) for part, _ in mixture.parts)
    return any(_written_size(task.dataset, mixture.rate) is None for task in mixture.tasks)


def _written_size(dataset: DatasetSpec, rule: RateRule) -> int | None:
    """The size that the rule takes, or None if the rows must be counted."""
    if rule.kind == "examples":
        # The original's evaluation mixtures ignore the sheet, which has 0 for a held-out dataset.
        return None if rule.counts_all_rows else dataset.train_size or None
    return 1 if rule.kind == "equal" else dataset.train_size


def _written_weights(mixture: MixtureSpec) -> dict[str, float]:
    """The first glob that matches a task decides."""
    return {
        task.name: weight
        for glob, weight in reversed(mixture.rate.weights)
        for task in mixture.tasks
        if fnmatchcase(task.name, glob)
    }


def divide(
    amount: float, weights: Mapping[Key, float], limits: Mapping[Key, float]
) -> dict[Key, float]:
    """Divides by the weights. What one cannot take within its limit goes to the others.

    With equal weights, this is UniMax (Chung et al., 2023).
    """
    keys = sorted(weights, key=lambda key: limits[key] / weights[key])
    remaining = [*accumulate(weights[key] for key in reversed(keys))]
    parts = {}
    for key in keys:
        parts[key] = min(limits[key], amount * weights[key] / remaining.pop())
        amount -= parts[key]
    return parts
