"""Makes and scans every example of some splits, a batch of rows at a time, and stores none."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import SourceError, TemplateError
from ..examples.fingerprints import data_fingerprint
from ..examples.index.batches import row_ranges
from ..examples.lazy import LazySplit
from ..examples.text import Examples, read_batch
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.rows import match_columns
from ..sources import Rows
from ..store.shard_job import open_rows
from ..vocabulary import load_tokenizer
from .arrays import small_tables
from .batch import Batch, SourceRows
from .checked_split import CheckedSplit
from .draws import SAMPLED_ROWS, redraw
from .scan import measure
from .stats import Failure, SplitStats, Tally
from .template_reads import reads_of

# Bytes of source rows to process at once. Tokenising their examples takes many times as much.
_BYTES_AT_ONCE = 2**21
# The fixed cost of making an example, in bytes of source row, for weighing jobs.
_BYTES_PER_EXAMPLE = 200


def collect_stats(subjects: Sequence[CheckedSplit], limits: dict[str, int], runner: Runner) -> None:
    """Fills in each checked's `stats`. `limits` has the most tokens for each side."""
    by_split = defaultdict[tuple[DatasetSpec, str], list[CheckedSplit]](list)
    for checked in subjects:
        by_split[checked.task.dataset, checked.split].append(checked)
    planned = []
    for group in by_split.values():
        try:
            planned += [(job, group) for job in _plan(group, limits)]
        except SourceError as error:
            for checked in group:
                checked.stats.failure = Failure(0, error)
    # The heaviest first, so that no worker is left with a long job at the end.
    planned.sort(key=lambda item: -item[0].weight)
    for position, results in runner.run("Checking", [job for job, _ in planned]):
        for checked, stats in zip(planned[position][1], results, strict=True):
            checked.stats.add(stats)

    for group in by_split.values():
        readable = [checked for checked in group if not checked.stats.failure]
        if readable and readable[0].task.is_speech:
            from .clips import first_broken_clip

            if broken := first_broken_clip(readable[0], runner):
                for checked in readable:
                    checked.stats.failure = _failure(0, broken, checked.split)


def _plan(group: Sequence[CheckedSplit], limits: dict[str, int]) -> list["ScanJob"]:
    """The jobs for the tasks of one split of one dataset."""
    split, rows, tasks = group[0].split, group[0].rows, []
    for checked in group:
        task = checked.task
        load_tokenizer(task.tokens)  # Once, for forked workers to inherit.
        if task.is_speech:
            from .clips import require_room_for_clips

            require_room_for_clips(task)
        tasks.append((task, data_fingerprint(task, split, rows)))
    size = rows.row_bytes
    row_weight = len(tasks) * (size + _BYTES_PER_EXAMPLE)
    return [
        ScanJob(split, rows.fingerprint, numbers, tuple(tasks), limits, len(numbers) * row_weight)
        for numbers in row_ranges(rows)
        if numbers
    ]


@dataclass(frozen=True)
class ScanJob:
    """A run of one split's rows, read once for all the templates of its dataset."""

    split: str
    rows_fingerprint: str
    numbers: range
    tasks: tuple[tuple[TaskSpec, str], ...]
    limits: dict[str, int]
    weight: int

    def run(self) -> list[SplitStats]:
        first = self.numbers.start
        try:
            rows = open_rows(self.tasks[0][0].dataset.source, self.split, self.rows_fingerprint)
            splits = [_open(task, self.split, rows, data) for task, data in self.tasks]
            names = frozenset[str]().union(
                *(reads_of(s.task.prompt).names for s in splits),
                *(s.maker.renderer.names for s in splits),
            )
            columns = match_columns(names, rows.columns)
            table = rows.read(first, self.numbers.stop, columns.values())
        except SourceError as error:
            return [SplitStats(failure=_failure(first, error, self.split)) for _ in self.tasks]

        found = [SplitStats() for _ in self.tasks]
        kept: list[list[int]] = [[] for _ in self.tasks]
        shots = max(split.task.prompt.shots for split in splits)
        for start, part in small_tables(first, table, _BYTES_AT_ONCE // (1 + shots)):
            source = SourceRows(rows, range(start, start + len(part)), part, columns)
            for split, stats, own in zip(splits, found, kept, strict=True):
                if stats.failure:
                    continue
                try:
                    made = _encodable(split, source, stats)
                except (TemplateError, SourceError) as error:
                    stats.failure = _failure(start, error, self.split)
                    continue
                own += made.rendered.rows
                stats.add(measure(Batch(split, source, made), self.limits))

        for split, stats, own in zip(splits, found, kept, strict=True):
            if (reads := reads_of(split.task.prompt)).draws and own:
                renderer, step = split.maker.renderer, math.ceil(len(own) / SAMPLED_ROWS)
                sample = read_batch(rows, own[::step], renderer.names)
                stats.add(redraw(renderer, sample, reads.wording))
        return found


def _failure(row: int, error: TemplateError | SourceError, split: str) -> Failure:
    return Failure(row, type(error)(f"{error} (split {split})"))


def _encodable(split: LazySplit, source: SourceRows, stats: SplitStats) -> Examples:
    """The examples, except those on which a chat template fails. These are tallied."""
    try:
        return split.of_rows(source.batch)
    except TemplateError:
        if "tokens" not in split.format.sides:
            raise
    columns = ["targets", *["choice_ids"] * split.task.prompt.has_choices]
    text = split.maker.make(source.batch, split.format.text_columns(["row", *columns])).table
    unnumbered, failing = text.drop_columns("row"), []  # A tally names its row itself.
    for place, row in enumerate(text["row"].to_pylist()):
        try:
            split.format.encode(unnumbered[place : place + 1], columns)
        except TemplateError as error:
            failing.append(row)
            stats.tallies["chat template"].add(Tally(1, row, str(error)))
    return split.of_rows(source.without(failing))


@functools.lru_cache(maxsize=256)
def _open(task: TaskSpec, split: str, rows: Rows, data_fingerprint: str) -> LazySplit:
    """Cached. `data_fingerprint` is only a cache key: it changes with the demonstrations' rows."""
    return LazySplit(task, split, rows)
