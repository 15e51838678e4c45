"""How much weight each task of a mixture gets."""

from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase

from ..errors import ExperimentError
from .specs import DatasetSpec, MixtureSpec, RateRule


def task_rates(mixture: MixtureSpec) -> dict[str, float]:
    """Each task's weight, by name. Counts the rows of datasets whose size is not written down."""
    rates = {task.name: 0.0 for task in mixture.tasks}
    if mixture.parts:
        for part, weight in mixture.parts:
            for name, share in task_shares(part).items():
                rates[name] += weight * share
        return rates

    rule, written = mixture.rate, _written_weights(mixture)
    ruled = [task for task in mixture.tasks if task.name not in written]
    counts, datasets = tasks_by_dataset(mixture), dict.fromkeys(task.dataset for task in ruled)
    weight_of = {each: _WEIGHTS[rule.kind](each, rule, counts[each.label]) for each in datasets}
    weights = {task.name: weight_of[task.dataset] for task in ruled}
    return rates | (_share_evenly(rule.budget, weights) if rule.budget else weights) | written


def tasks_by_dataset(mixture: MixtureSpec) -> Counter[str]:
    """Counts tasks by dataset label, since tasks sized from caches may not share a spec."""
    return Counter(task.dataset.label for task in mixture.tasks)


def task_shares(mixture: MixtureSpec) -> dict[str, float]:
    """The fraction of the mixture's examples that each task gives."""
    return shares_of(mixture, task_rates(mixture))


def shares_of(mixture: MixtureSpec, rates: dict[str, float]) -> dict[str, float]:
    total = sum(rates.values())
    if rates and not total:
        if _written_weights(mixture).keys() == rates.keys():
            raise ExperimentError(
                f"Every task of mixture {mixture.name!r} has rate 0. Raise one of its weights."
            )
        raise ExperimentError(
            f"{mixture.tasks[0].dataset.place}: every task of mixture {mixture.name!r} has rate 0, "
            'as its datasets have no training rows. Correct train_size, or use rate = "examples".'
        )
    return {name: rate / total for name, rate in rates.items()}


def needs_counting(mixture: MixtureSpec) -> bool:
    """Whether `task_rates` would have to look at a dataset."""
    if mixture.parts:
        return any(needs_counting(part) for part, _ in mixture.parts)
    if mixture.rate.kind in ("t0", "capped", "by_dataset", "temperature", "unimax"):
        return any(task.dataset.train_size is None for task in mixture.tasks)
    return mixture.rate.kind != "equal"


def _source_rows(dataset: DatasetSpec) -> int:
    return dataset.source.size(dataset.main_split())


def train_size(dataset: DatasetSpec) -> int:
    return _source_rows(dataset) if dataset.train_size is None else dataset.train_size


def _written_weights(mixture: MixtureSpec) -> dict[str, float]:
    """The first glob that matches a task decides."""
    return {
        task.name: weight
        for glob, weight in reversed(mixture.rate.weights)
        for task in mixture.tasks
        if fnmatchcase(task.name, glob)
    }


def _share_evenly(budget: float, limits: dict[str, float]) -> dict[str, float]:
    """UniMax (Chung et al., 2023): what a small task cannot take goes to the larger ones."""
    shares = {}
    for done, name in enumerate(sorted(limits, key=limits.__getitem__)):
        shares[name] = min(limits[name], budget / (len(limits) - done))
        budget -= shares[name]
    return shares


def _capped_size(dataset: DatasetSpec, rule: RateRule) -> int:
    return min(train_size(dataset), rule.cap)


def _t0(dataset: DatasetSpec, rule: RateRule, _: int) -> float:
    size = train_size(dataset)
    return rule.cap // dataset.template_count if size > rule.cap else size


# A task's weight, from its dataset, the rule, and how many of the dataset's tasks are mixed.
_WEIGHTS: dict[str, Callable[[DatasetSpec, RateRule, int], float]] = {
    "t0": _t0,
    "by_dataset": lambda dataset, rule, tasks: _capped_size(dataset, rule) / tasks,
    "capped": lambda dataset, rule, _: _capped_size(dataset, rule) / dataset.template_count,
    "examples": lambda dataset, rule, _: min(_source_rows(dataset), rule.cap),
    "equal": lambda dataset, rule, _: 1,
    "temperature": lambda dataset, rule, _: _capped_size(dataset, rule) ** (1 / rule.temperature),
    # An upper limit: `_share_evenly` divides the budget within these limits.
    "unimax": lambda dataset, rule, _: train_size(dataset) * rule.max_epochs,
}
RATE_KINDS = tuple(_WEIGHTS)
