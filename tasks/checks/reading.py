"""Makes and scans every example of some splits, a batch of rows at a time, and stores none."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import SourceError, TemplateError
from ..examples.fingerprints import data_fingerprint
from ..examples.lazy import LazySplit
from ..examples.text import Examples, read_batch
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.rows import match_columns
from ..sources import Rows
from ..store.shard_job import open_rows, row_bytes, shard_ranges
from ..vocabulary import load_tokenizer
from .arrays import small_tables
from .draws import SAMPLED_ROWS, redraw
from .evidence import Evidence, Failure, Tally
from .scan import Scanned, SourceRows, scan_examples
from .subject import Subject

# Bytes of source rows to process at once. Tokenising their examples takes many times as much.
_BYTES_AT_ONCE = 2**21
# The fixed cost of making an example, in bytes of source row, for weighing jobs.
_BYTES_PER_EXAMPLE = 200


def collect_evidence(subjects: Sequence[Subject], limits: dict[str, int], runner: Runner) -> None:
    """Fills in each subject's `evidence`. `limits` has the most tokens for each side."""
    by_split = defaultdict[tuple[DatasetSpec, str], list[Subject]](list)
    for subject in subjects:
        by_split[subject.task.dataset, subject.split].append(subject)
    planned = []
    for group in by_split.values():
        try:
            planned += [(job, group) for job in _plan(group, limits)]
        except SourceError as error:
            for subject in group:
                subject.evidence.failure = Failure(0, error)
    # The heaviest first, so that no worker is left with a long job at the end.
    planned.sort(key=lambda item: -item[0].weight)
    for position, results in runner.run("Checking", [job for job, _ in planned]):
        for subject, evidence in zip(planned[position][1], results, strict=True):
            subject.evidence.add(evidence)

    for group in by_split.values():
        readable = [subject for subject in group if not subject.evidence.failure]
        if readable and readable[0].task.is_speech:
            from .clips import first_broken_clip

            if broken := first_broken_clip(readable[0], runner):
                for subject in readable:
                    subject.evidence.failure = _failure(0, broken, subject.split)


def _plan(group: Sequence[Subject], limits: dict[str, int]) -> list["ScanJob"]:
    """The jobs for the tasks of one split of one dataset."""
    split, rows, tasks = group[0].split, group[0].rows, []
    for subject in group:
        task, reads = subject.task, subject.reads
        load_tokenizer(task.tokens)  # Once, for forked workers to inherit.
        if task.is_speech:
            from .clips import require_room_for_clips

            require_room_for_clips(task)
        drawing = reads.wording if reads.draws else None
        data = data_fingerprint(task, split, rows)
        tasks.append(Scanned(task, data, reads.names, reads.printed, drawing))
    size = row_bytes(rows)
    row_weight = len(tasks) * (size + _BYTES_PER_EXAMPLE)
    return [
        ScanJob(split, rows.fingerprint, numbers, tuple(tasks), limits, len(numbers) * row_weight)
        for numbers in shard_ranges(len(rows), size)
        if numbers
    ]


@dataclass(frozen=True)
class ScanJob:
    """A run of one split's rows, read once for all the templates of its dataset."""

    split: str
    rows_fingerprint: str
    numbers: range
    tasks: tuple[Scanned, ...]
    limits: dict[str, int]
    weight: int

    def run(self) -> list[Evidence]:
        first = self.numbers.start
        try:
            rows = open_rows(self.tasks[0].task.dataset.source, self.split, self.rows_fingerprint)
            splits = [_open(t.task, self.split, rows, t.data_fingerprint) for t in self.tasks]
            names = frozenset[str]().union(
                *(task.names for task in self.tasks), *(s.maker.renderer.names for s in splits)
            )
            columns = match_columns(names, rows.columns)
            table = rows.read(first, self.numbers.stop, columns.values())
        except SourceError as error:
            return [Evidence(failure=_failure(first, error, self.split)) for _ in self.tasks]

        found = [Evidence() for _ in self.tasks]
        kept: list[list[int]] = [[] for _ in self.tasks]
        shots = max(task.task.prompt.shots for task in self.tasks)
        for start, part in small_tables(first, table, _BYTES_AT_ONCE // (1 + shots)):
            source = SourceRows(rows, start, part, columns)
            for task, split, evidence, own in zip(self.tasks, splits, found, kept, strict=True):
                if evidence.failure:
                    continue
                try:
                    made = _encodable(split, source, evidence)
                except (TemplateError, SourceError) as error:
                    evidence.failure = _failure(start, error, self.split)
                    continue
                own += made.rendered.rows
                evidence.add(scan_examples(task, split, source, made, self.limits))

        for task, split, evidence, own in zip(self.tasks, splits, found, kept, strict=True):
            if task.drawing is not None and own:
                renderer, step = split.maker.renderer, math.ceil(len(own) / SAMPLED_ROWS)
                sample = read_batch(rows, own[::step], renderer.names)
                evidence.add(redraw(renderer, sample, task.drawing))
        return found


def _failure(row: int, error: TemplateError | SourceError, split: str) -> Failure:
    return Failure(row, type(error)(f"{error} (split {split})"))


def _encodable(split: LazySplit, source: SourceRows, evidence: Evidence) -> Examples:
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
            evidence.tallies["chat template"].add(Tally(1, row, str(error)))
    return split.of_rows(source.without(failing))


@functools.lru_cache(maxsize=256)
def _open(task: TaskSpec, split: str, rows: Rows, data_fingerprint: str) -> LazySplit:
    """Cached. `data_fingerprint` is only a cache key: it changes with the demonstrations' rows."""
    return LazySplit(task, split, rows)
