"""Examples that are made when they are read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from ..errors import TemplateError
from ..experiment.specs import TaskSpec
from ..prompts.conversation import Conversation
from ..prompts.rows import RowBatch
from ..sources import Rows
from .fingerprints import data_fingerprint, split_fingerprint, training_rows
from .formats import Format, format_of
from .kept_rows import KeptRows, count_choices, find_kept_rows
from .labels import read_labels
from .split import Split
from .text import Examples, TextMaker, read_batch, text_schema

# What is read, rendered and tokenised at once, in bytes of source rows.
BYTES_AT_ONCE = 2**24
_FIRST_BATCH_ROWS = 32
_BATCH_ROWS = 1024


class LazySplit:
    """One split of one text task. Each thread needs its own."""

    def __init__(
        self, task: TaskSpec, name: str, rows: Rows | None = None, *, keep_unlabelled: bool = False
    ) -> None:
        """Pass `rows` to avoid opening them again for each template of a dataset.

        `keep_unlabelled` is for scoring, which reads by rows: it suits neither store nor index.
        """
        self.task, self.name = task, name
        self.rows = task.dataset.source.open(name) if rows is None else rows
        self.data_fingerprint = data_fingerprint(task, name, self.rows)
        # Resolved now, so that a copy in another process gives the same examples even if the files
        # change.
        self._shots = training_rows(task) if task.prompt.shots else None
        self.labels = read_labels(task, name, self.rows, self._shots)
        if keep_unlabelled:
            self.labels = replace(self.labels, keeps_unlabelled=True)
        self.example_bytes = self.rows.row_bytes * (1 + task.prompt.shots)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "maker"}

    @cached_property
    def fingerprint(self) -> str:
        return split_fingerprint(self.task, self.data_fingerprint)

    @cached_property
    def format(self) -> Format:
        return format_of(self.task)

    @cached_property
    def maker(self) -> TextMaker:
        return TextMaker(self.task, self.name, self._shots, self.labels)

    @cached_property
    def kept(self) -> KeptRows:
        return find_kept_rows([self])[0]

    def __len__(self) -> int:
        return len(self.kept)

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        return take_all([Request(self, indices, tuple(columns))])[0]

    def choice_counts(self) -> np.ndarray:
        return count_choices(self)

    def of_rows(
        self, rows: range | np.ndarray | RowBatch, columns: Sequence[str] | None = None
    ) -> Examples:
        """The examples that some source rows give, with all columns by default."""
        if not isinstance(rows, RowBatch):
            numbers = rows if isinstance(rows, range) else rows.tolist()
            rows = read_batch(self.rows, numbers, self.maker.renderer.names)
        columns = columns or self.format.schema(text_schema(self.task.prompt)).names
        made = self.maker.make(rows, self.format.text_columns(columns))
        return replace(made, table=self.encode(made.table, columns))

    def text_of(self, rows: range, columns: Sequence[str]) -> Examples:
        """As `of_rows` for columns of text, which need no tokenizer."""
        return self.maker.make(read_batch(self.rows, rows, self.maker.renderer.names), columns)

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table:
        """As `Format.encode`, but an error names the task as well as the row."""
        try:
            return self.format.encode(text, columns)
        except TemplateError as error:
            raise TemplateError(f"{self.task.name}: {error}") from error.__cause__ or error

    def conversations(self, rows: Sequence[int]) -> list[Conversation]:
        """The conversations that some source rows give."""
        return self.maker.conversations(read_batch(self.rows, rows, self.maker.renderer.names))

    def cut(self, examples: pa.Table, limits: Mapping[str, int]) -> pa.Table:
        """Cuts examples as the stream does. They must have the format's `uncut_columns`."""
        return self.format.cut(
            examples, limits, lambda at: self.conversations(examples["row"].take(at).to_pylist())
        )

    def growing_batches(self, positions: range, first: int = _FIRST_BATCH_ROWS) -> Iterator[range]:
        """Small batches first, so that the first example comes soon."""
        most = max(1, min(_BATCH_ROWS, BYTES_AT_ONCE // self.example_bytes))
        start, size = 0, min(first, most)
        while start < len(positions):
            yield positions[start : start + size]
            start, size = start + size, min(2 * size, most)

    def warnings(self) -> list[str]:
        return self.maker.renderer.missing_columns(self.rows.columns)


class Request(NamedTuple):
    split: Split
    indices: np.ndarray
    columns: tuple[str, ...]


def take_all(requests: Sequence[Request]) -> list[pa.Table]:
    """What `take` gives for each, but with one read of each dataset and one call to tokenise.

    A mixture takes a few examples from each of hundreds of tasks, so the cost of a call counts.
    """
    tables: dict[int, pa.Table] = {}
    by_source = defaultdict[int, dict[int, LazySplit]](dict)
    for place, (split, indices, columns) in enumerate(requests):
        if isinstance(split, LazySplit):
            by_source[id(split.rows)][place] = split
        else:
            tables[place] = split.take(indices, columns)

    texts = defaultdict[tuple[Format, tuple[str, ...]], dict[int, pa.Table]](dict)
    for splits in by_source.values():
        numbers = [split.kept.rows(requests[place].indices) for place, split in splits.items()]
        names = frozenset[str]().union(*(split.maker.renderer.names for split in splits.values()))
        rows = next(iter(splits.values())).rows
        batch = read_batch(rows, np.concatenate(numbers).tolist(), names)
        for (place, split), own in zip(splits.items(), batch.split(map(len, numbers)), strict=True):
            columns = requests[place].columns
            made = split.maker.make(own, split.format.text_columns(columns))
            _check_kept(split, own, made)
            texts[split.format, columns][place] = made.table

    for (format, columns), parts in texts.items():
        try:
            encoded = format.encode(pa.concat_tables(parts.values()).combine_chunks(), columns)
        except TemplateError:
            for place, part in parts.items():  # Find the task with the failing row.
                cast(LazySplit, requests[place].split).encode(part, columns)
            raise
        start = 0
        for place, part in parts.items():
            tables[place] = encoded.slice(start, len(part))
            start += len(part)
    return [tables[place] for place in range(len(requests))]


def _check_kept(split: LazySplit, batch: RowBatch, made: Examples) -> None:
    """Fails if a row is dropped that the index lists as kept, since the order would be wrong.

    This is possible only by a bug: the index renders just the rows that might be dropped.
    """
    if made.dropped:
        template, row = split.task.prompt.template, min({*batch.numbers} - {*made.rendered.rows})
        raise TemplateError(
            f"{template.path}:{template.line}: template {template.name!r} drops row {row} "
            "(counted from 0), which promptmix did not foresee. Run `promptmix prepare` first, "
            "and report this template."
        )
