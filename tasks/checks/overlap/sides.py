"""Which splits a model is trained on, and which it is scored on.

The training side has the `train` split of each dataset in a training mixture. The evaluation side
has each dataset's evaluation split. If that is `train`, it counts only where an evaluation mixture
takes the dataset. Datasets that the user did not ask to check are compared too, but never
downloaded.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from ...errors import SourceError, TemplateError
from ...experiment.specs import DatasetSpec, Experiment, TaskSpec
from ...prompts.renderer import Renderer
from ...prompts.rows import match_columns
from ...sources import Source
from ..uses import tasks_on_side

_ROWS_PER_JOB = 2**14
_BATCH_BYTES = 2**19


@dataclass(frozen=True, eq=False)
class Split:
    dataset: DatasetSpec
    name: str
    rows: int
    fingerprint: str
    # The columns that its templates read. Only these are searched.
    columns: tuple[str, ...]
    # Whether its dataset is one of those to check.
    asked: bool

    @cached_property
    def address(self) -> Hashable:
        return self.dataset.source.address(self.name)

    def left_out(self) -> frozenset[int]:
        listed = self.dataset.left_out
        return listed.rows if listed and listed.fingerprint == self.fingerprint else frozenset()

    def pieces(self) -> Iterator["Piece"]:
        for start in range(0, self.rows, _ROWS_PER_JOB):
            numbers = range(start, min(start + _ROWS_PER_JOB, self.rows))
            yield Piece(self.dataset.source, self.name, self.columns, numbers)


class SplitList:
    """Splits, indexed by fingerprint and address to find those with the same data as another."""

    def __init__(self, splits: Sequence[Split]) -> None:
        self.splits = splits
        self._positions = defaultdict[Hashable, list[int]](list)
        for position, split in enumerate(splits):
            for key in (split.fingerprint, split.address):
                self._positions[key].append(position)

    def same_as(self, split: Split) -> list[int]:
        """The positions of the splits with the same data as `split`, in ascending order."""
        return sorted({*self._positions[split.fingerprint], *self._positions[split.address]})

    def has_other_than(self, split: Split) -> bool:
        return len(self.same_as(split)) < len(self.splits)


@dataclass(frozen=True)
class Piece:
    """The rows of one job."""

    source: Source
    split: str
    columns: tuple[str, ...]
    numbers: range

    def batches(self) -> Iterator[tuple[int, pa.Table]]:
        """Small tables, each with the number of its first row."""
        # A bad row is reported when the examples are made, so not here too.
        with suppress(SourceError):
            start, stop = self.numbers.start, self.numbers.stop
            table = self.source.open(self.split).read(start, stop, self.columns)
            yield from _small_tables(start, table)


def _small_tables(first: int, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    if table.nbytes <= _BATCH_BYTES or len(table) == 1:
        yield first, table
    else:
        half = len(table) // 2
        yield from _small_tables(first, table[:half])
        yield from _small_tables(first + half, table[half:])


@dataclass
class Sides:
    training: list[Split] = field(default_factory=list)
    evaluation: list[Split] = field(default_factory=list)
    # Labels of the datasets that an evaluation mixture takes.
    scored: set[str] = field(default_factory=set)
    # Labels of the datasets that were not asked for, and would have to be downloaded.
    absent: list[str] = field(default_factory=list)


def find_sides(experiment: Experiment, asked: Collection[str]) -> Sides:
    sides = Sides(scored={t.dataset.label for t in tasks_on_side(experiment, evaluation=True)})
    trained = {t.dataset.label for t in tasks_on_side(experiment, evaluation=False)}
    tasks = defaultdict(list)
    for task in experiment.tasks.values():
        if not task.score_eval:
            tasks[task.dataset.label].append(task)
    for label, group in tasks.items():
        # An unreadable source has a finding of its own.
        with suppress(SourceError):
            _add(sides, group, label in trained, label in asked)
    return sides


def _add(sides: Sides, tasks: list[TaskSpec], trained: bool, asked: bool) -> None:
    dataset = tasks[0].dataset
    source = dataset.source
    wanted = []
    if trained and "train" in source.splits():
        wanted.append((sides.training, "train"))
    if (held_out := source.eval_split()) != "train" or dataset.label in sides.scored:
        wanted.append((sides.evaluation, held_out))
    names = None
    for side, split in wanted:
        if not asked and not source.is_on_this_machine(split):
            sides.absent.append(f"{dataset.label} ({split})")
            continue
        rows = source.open(split)
        names = names or _names_read(tasks)
        columns = tuple(match_columns(names, rows.columns).values())
        side.append(Split(dataset, split, len(rows), rows.fingerprint, columns, asked))


def _names_read(tasks: list[TaskSpec]) -> set[str]:
    names: set[str] = set()
    for task in tasks:
        with suppress(TemplateError):
            names |= Renderer(task.prompt).own_names
    return names
