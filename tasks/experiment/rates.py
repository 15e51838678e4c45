"""How much weight each task of a mixture gets."""

import functools
from collections.abc import Callable

from ..errors import ExperimentError
from .specs import DatasetSpec, MixtureSpec


def task_rates(mixture: MixtureSpec) -> dict[str, float]:
    """Each task's weight, by name. Counts the rows of datasets whose size is not written down."""
    rule = mixture.rate
    weigh = functools.cache(lambda dataset: _WEIGHTS[rule.kind](dataset, rule.cap))
    return {task.name: weigh(task.dataset) for task in mixture.tasks}


def task_shares(mixture: MixtureSpec) -> dict[str, float]:
    """The fraction of the mixture's examples that each task gives."""
    rates = task_rates(mixture)
    total = sum(rates.values())
    if rates and not total:
        raise ExperimentError(
            f"{mixture.tasks[0].dataset.place}: every task of mixture {mixture.name!r} has rate 0, "
            'as its datasets have no training rows. Correct train_size, or use rate = "examples".'
        )
    return {name: rate / total for name, rate in rates.items()}


def needs_counting(mixture: MixtureSpec) -> bool:
    """Whether `task_rates` would have to look at a dataset."""
    if mixture.rate.kind in ("t0", "capped"):
        return any(task.dataset.train_size is None for task in mixture.tasks)
    return mixture.rate.kind != "equal"


def source_rows(dataset: DatasetSpec) -> int:
    """The rows of `train` or, without one, of the split to evaluate on."""
    source = dataset.source
    return source.size("train" if "train" in source.splits() else source.eval_split())


def train_size(dataset: DatasetSpec) -> int:
    return source_rows(dataset) if dataset.train_size is None else dataset.train_size


def _t0(dataset: DatasetSpec, cap: int) -> float:
    size = train_size(dataset)
    return cap // dataset.template_count if size > cap else size


_WEIGHTS: dict[str, Callable[[DatasetSpec, int], float]] = {
    "t0": _t0,
    "capped": lambda dataset, cap: min(train_size(dataset), cap) / dataset.template_count,
    "examples": lambda dataset, cap: min(source_rows(dataset), cap),
    "equal": lambda dataset, cap: 1,
}
RATE_KINDS = tuple(_WEIGHTS)
