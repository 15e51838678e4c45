"""The copies of evaluation rows that a plan can count without downloading anything."""

from contextlib import suppress
from dataclasses import replace

from ..experiment.specs import EvaluationSide, Experiment, MixtureSpec
from ..system.errors import SourceError, first_few
from .plan import is_here


def without_downloads(experiment: Experiment) -> tuple[Experiment, list[str]]:
    """It compares only with the evaluation splits on this machine. A note names the others."""
    if not (side := next(filter(None, (x.evaluation for x in experiment.datasets)), None)):
        return experiment, []
    here, absent = [], []
    for dataset, is_scored in side.datasets:
        with suppress(SourceError):
            splits = dataset.source.evaluation_splits(is_scored)
            if not all(map(dataset.source.is_on_this_machine, splits)):
                absent.append(dataset.label)
            elif splits:
                here.append((dataset, is_scored))
    own = EvaluationSide(tuple(here)) if here else None
    note = f"Copies of {first_few(absent)}, not on this machine, will be left out too."
    changed = experiment.with_datasets(lambda x: replace(x, evaluation=x.evaluation and own))
    return changed, [note] * bool(absent)


def count_copies(mixture: MixtureSpec) -> dict[str, int]:
    counts = {}
    for dataset in dict.fromkeys(task.dataset for task in mixture.tasks if task.dataset.evaluation):
        from ..examples.exclusions import COPIES, excluded_rows  # It loads Arrow.

        with suppress(SourceError):
            rows = dataset.source.open("train") if is_here(dataset) else None
            if rows and COPIES in (excluded := excluded_rows(dataset, "train", rows)):
                counts[dataset.label] = len(excluded[COPIES])
    return counts
