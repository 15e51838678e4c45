"""Findings about an experiment's settings: those that are wrong, and those without effect."""

from collections.abc import Callable, Iterator

from ..examples.lazy import LazySplit
from ..experiment.specs import Experiment, TaskSpec
from ..system.errors import ExperimentError
from .findings import Finding, finding

_ABOUT_A_DATASET = ("no-templates", "template-repeated", "no-group")
# A train_size that is off by up to this share hardly moves a rate, so it is only a note.
_SIZE_TOLERANCE = 0.01


def idle_settings(experiment: Experiment) -> Iterator[Finding]:
    for notice in experiment.notices:
        dataset = notice.subject if notice.code in _ABOUT_A_DATASET else None
        yield finding(notice.code, notice.message, notice.subject, dataset=dataset)
    for name, mixture in experiment.mixtures.items():
        if not mixture.tasks:
            fix = f"`{experiment.command('plan', name)}` says why each was left out."
            yield finding("empty-mixture", f"The mixture {name!r} has no tasks.", name, fix=fix)


def unknown_metric(
    task: TaskSpec, check_metrics: Callable[[TaskSpec], object]
) -> Iterator[Finding]:
    try:
        check_metrics(task)
    except ExperimentError as error:
        named = ", ".join((*task.dataset_metrics, *task.prompt.template.metrics))
        label = task.dataset.label
        yield finding("unknown-metric", str(error), named, task=task.name, dataset=label)


def wrong_size(split: LazySplit) -> Iterator[Finding]:
    dataset, rows = split.task.dataset, len(split.rows)
    if split.name == "train" and (size := dataset.train_size) is not None and size != rows:
        yield finding(
            "size-mismatch",
            f"{dataset.place}: train_size is {size:,}, but there are {rows:,} training rows.",
            dataset.source.origin(),
            abs(size - rows),
            dataset=dataset.label,
            split="train",
            severity="warning" if abs(size - rows) > _SIZE_TOLERANCE * rows else "note",
        )
