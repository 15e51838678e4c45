"""Examples that are made when they are read."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.conversation import Conversation
from ..prompts.demonstrations import Demonstrations
from ..prompts.renderer import Filters, Renderer
from ..prompts.rows import RowBatch, read_batch
from ..sources import Rows
from ..sources.arrow.reader import take_rows
from ..system.errors import TemplateError
from .arrays import list_lengths
from .exclusions import excluded_rows
from .fingerprints import FORMAT_VERSION, data_fingerprint, digest, recipe, training_rows
from .index.scan import sharing_rows
from .index.split_index import SplitIndex, choice_counts, find_indexes
from .kinds import format_of
from .kinds.base import Format
from .labels import read_labels
from .row_batches import FIRST_BATCH_ROWS, growing_batches
from .split import Split
from .text import Examples, TextMaker, text_schema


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
        self._excluded = excluded_rows(task.dataset, name, self.rows)
        if self._shots is not None:
            self._unshown = excluded_rows(task.dataset, "train", self._shots)
        self.labels = read_labels(task, name, self.rows, self._shots)
        if keep_unlabelled:
            self.labels = replace(self.labels, keeps_unlabelled=True)
        self.example_bytes = self.rows.row_bytes * (1 + task.prompt.shots)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "maker"}

    @cached_property
    def fingerprint(self) -> str:
        return digest(FORMAT_VERSION, recipe(self.task), self.data_fingerprint)

    @cached_property
    def format(self) -> Format:
        return format_of(self.task)

    @cached_property
    def maker(self) -> TextMaker:
        prompt, shots = self.task.prompt, None
        if self._shots is not None:
            shots = Demonstrations(
                prompt, self.labels, self._shots, self._filters("train", self._unshown)
            )
        return TextMaker(
            self.task,
            Renderer(prompt, self.labels, self._filters(self.name, self._excluded)),
            shots,
        )

    def _filters(self, split: str, excluded: dict[str, np.ndarray]) -> Filters:
        if not (prompt := self.task.prompt).filters_by_length:
            return Filters(excluded)
        # Neither demonstrations nor fitting decide whether a row is kept.
        plain = copy.copy(self)
        plain.task = replace(self.task, prompt=replace(prompt, where="", shots=0, fit_length=0))
        plain._shots, plain._excluded = None, excluded
        plain.rows = self.rows if split == self.name else cast(Rows, self._shots)
        return Filters(excluded, plain._token_counts)

    def _token_counts(self, rows: Sequence[int]) -> dict[int, int]:
        """Passes over failing rows, which the condition may drop for another reason."""
        try:
            made = self.of_rows(
                np.array(rows), self.format.uncut_columns(self.format.model_columns)
            )
            table = self.cut(made.table, {})
        except TemplateError:
            half = len(rows) // 2
            return self._token_counts(rows[:half]) | self._token_counts(rows[half:]) if half else {}
        sides = [list_lengths(table[column]) for column in self.format.sides.values()]
        return dict(zip(made.rendered.rows, np.sum(sides, axis=0).tolist(), strict=True))

    @cached_property
    def kept(self) -> SplitIndex:
        return find_indexes([self])[0]

    def __len__(self) -> int:
        return len(self.kept)

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        return take_all([Request(self, indices, tuple(columns))])[0]

    def choice_counts(self) -> np.ndarray:
        prompt = self.task.prompt
        if prompt.fixed_choices or not prompt.has_choices:
            return np.full(len(self), len(prompt.fixed_choices or ()))
        return choice_counts(self)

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

    def cut(self, examples: pa.Table, limits: Mapping[str, int | np.ndarray]) -> pa.Table:
        """Cuts examples as the stream does. They must have the format's `uncut_columns`."""
        return self.format.cut(
            examples, limits, lambda at: self.conversations(examples["row"].take(at).to_pylist())
        )

    def growing_batches(self, positions: range, first: int = FIRST_BATCH_ROWS) -> Iterator[range]:
        return growing_batches(positions, self.example_bytes, first)


def index_splits(splits: Sequence[LazySplit]) -> None:
    """Makes the indexes of many splits, with one pass for all that share their rows."""
    for group in sharing_rows(splits):
        for split, index in zip(group, find_indexes(group), strict=True):
            split.kept = index


def count_kept_rows(tasks: Sequence[TaskSpec], split: str) -> int:
    """How many rows of a dataset's split give an example in at least one of its `tasks`."""
    rows = tasks[0].dataset.source.open(split)
    # Neither fitting nor demonstrations drop a row, and fitting would need the tokenizer.
    plain = {replace(t.base, prompt=replace(t.prompt, fit_length=0, shots=0)) for t in tasks}
    indexes = find_indexes([LazySplit(task, split, rows) for task in plain])
    return len(rows) - len(reduce(np.intersect1d, (index.dropped for index in indexes)))


class Request(NamedTuple):
    split: Split
    indices: np.ndarray
    columns: tuple[str, ...]


def take_all(
    requests: Sequence[Request], limits: Mapping[str, int] | None = None
) -> list[pa.Table]:
    """What `take` gives for each, but with one read of each dataset and one call to tokenise.

    A mixture takes a few examples from each of hundreds of tasks, so the cost of a call counts.
    With `limits`, the examples must then be cut to them.
    """
    rest, direct = list(requests), dict[int, tuple[np.ndarray, pa.Table]]()
    for place, (split, indices, columns) in enumerate(requests):
        if isinstance(split, LazySplit) and split.task.prompt.shape and len(indices):
            format, rows = split.format.within(limits or {}), split.kept.rows(indices)
            if found := format.encode_source(split.task.prompt, split.rows, rows, columns):
                direct[place] = found
                rest[place] = Request(split, np.delete(indices, found[0]), columns)
    tables = _take_through_text(rest, limits)
    for place, (places, table) in direct.items():
        others = np.delete(np.arange(len(requests[place].indices)), places)
        own = table.select(requests[place].columns)
        both = pa.concat_tables([own, tables[place]]) if len(others) else own
        order = np.concatenate([places, others])
        tables[place] = take_rows(both, np.argsort(order)) if (np.diff(order) < 0).any() else both
    return tables


def _take_through_text(
    requests: Sequence[Request], limits: Mapping[str, int] | None
) -> list[pa.Table]:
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
            encoded = split.format.within(limits or {}).encode_turns(split.maker, own, columns)
            if encoded is not None:
                tables[place] = encoded
                continue
            made = split.maker.make(own, split.format.text_columns(columns))
            _check_kept(split, own, made)
            texts[split.format, columns][place] = made.table

    for (format, columns), parts in texts.items():
        try:
            text = pa.concat_tables(parts.values()).combine_chunks()
            encoded = format.within(limits or {}).encode(text, columns)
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
