"""Which splits a model is trained on, and which it is scored on.

The training side has the `train` split of each dataset in a training mixture. The evaluation side
has each dataset's evaluation split. If that is `train`, it counts only where an evaluation mixture
takes the dataset. Datasets that the user did not ask to check are compared too, but never
downloaded.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ...experiment.specs import DatasetSpec, Experiment, TaskSpec
from ...prompts.renderer import Renderer
from ...prompts.rows import match_columns
from ...sources import Rows, Source
from ...system.errors import SourceError, TemplateError

_JOB_ROWS, _JOB_BYTES = 2**14, 2**24
_BATCH_BYTES = 2**19


@dataclass(frozen=True, eq=False)
class SourceSplit:
    dataset: DatasetSpec
    name: str
    rows: Rows
    # The columns that its templates read. Only these are searched.
    columns: tuple[str, ...]
    # Whether its dataset is one of those to check.
    asked: bool

    @cached_property
    def identities(self) -> tuple[Hashable, Hashable]:
        """Splits that share either are the same data."""
        return self.rows.fingerprint, self.dataset.source.address(self.name)

    def left_out(self) -> frozenset[int]:
        listed = self.dataset.left_out
        return (
            listed.rows if listed and listed.fingerprint == self.rows.fingerprint else frozenset()
        )

    def pieces(self) -> Iterator["SplitPiece"]:
        numbers, size = range(len(self.rows)), min(_JOB_ROWS, 1 + _JOB_BYTES // self.rows.row_bytes)
        for start in numbers[::size]:
            part = numbers[start : start + size]
            yield SplitPiece(self.dataset.source, self.name, self.columns, part)


@dataclass(frozen=True)
class SplitPiece:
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


def find_sides(
    experiment: Experiment, asked: Collection[str], scored: Collection[str]
) -> tuple[list[SourceSplit], list[SourceSplit], list[str]]:
    """The training splits, the evaluation splits, and the names of those not on this machine.

    `asked` and `scored` are labels of datasets.
    """
    trained = {task.dataset.label for task in experiment.tasks_on_side(evaluation=False)}
    by_dataset = defaultdict(list)
    for task in experiment.tasks.values():
        if not task.score_eval:
            by_dataset[task.dataset.label].append(task)
    training, evaluation, absent = list[SourceSplit](), list[SourceSplit](), []
    for label, tasks in by_dataset.items():
        dataset, source, wanted = tasks[0].dataset, tasks[0].dataset.source, []
        # An unreadable source has a finding of its own.
        with suppress(SourceError):
            if label in trained and "train" in source.splits():
                wanted.append((training, "train"))
            if (held_out := source.eval_split()) != "train" or label in scored:
                wanted.append((evaluation, held_out))
            for side, split in wanted:
                if label in asked or source.is_on_this_machine(split):
                    rows = source.open(split)
                    columns = tuple(match_columns(_names_read(tasks), rows.columns).values())
                    side.append(SourceSplit(dataset, split, rows, columns, label in asked))
                else:
                    absent.append(f"{label} ({split})")
    return training, evaluation, absent


def same_data(
    side: Sequence[SourceSplit], others: Sequence[SourceSplit]
) -> dict[SourceSplit, list[int]]:
    """For each split, the positions of the `others` that are the same data, if either was asked."""
    positions = defaultdict[Hashable, set[int]](set)
    for position, other in enumerate(others):
        for identity in other.identities:
            positions[identity].add(position)
    same = {}
    for split in side:
        found = set[int]().union(*(positions[identity] for identity in split.identities))
        same[split] = [at for at in sorted(found) if split.asked or others[at].asked]
    return same


def worth_searching(
    side: Sequence[SourceSplit], others: Sequence[SourceSplit]
) -> list[SourceSplit]:
    """The splits that are compared with any of `others` that is not the same data."""
    asked, same = sum(other.asked for other in others), same_data(side, others)
    return [split for split in side if len(same[split]) < (len(others) if split.asked else asked)]


def _names_read(tasks: list[TaskSpec]) -> set[str]:
    names: set[str] = set()
    for task in tasks:
        with suppress(TemplateError):
            names |= Renderer(task.prompt).own_names
    return names
