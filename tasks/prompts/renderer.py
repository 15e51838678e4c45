"""Rows to examples, for one prompt."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..system.errors import PromptmixError
from .fields import Fields
from .jinja.filters import RowDraws
from .jinja.labels import Labels
from .prompt import Prompt
from .rendered import Rendered
from .rows import RowBatch
from .shape_reader import ShapeReader
from .template_reader import TemplateReader
from .where import OnFailure, TokenCounter, Where

_Add = Callable[[int, dict[str, Any], Rendered], object]


@dataclass(frozen=True)
class Filters:
    """What decides whether a row is read, beyond the prompt."""

    # By reason, the numbers of the rows that are not, in ascending order.
    excluded: Mapping[str, np.ndarray] = field(default_factory=dict)
    count_tokens: TokenCounter | None = None


class Renderer:
    """Compiles a prompt once. It keeps state between rows, so each thread needs its own."""

    def __init__(
        self, prompt: Prompt, labels: Labels | None = None, filters: Filters | None = None
    ) -> None:
        filters = filters or Filters()
        self.prompt, self.labels, self.excluded = prompt, labels or Labels(), filters.excluded
        self._draws = RowDraws([prompt.seed, *prompt.dataset_key, prompt.template.name])
        kind = ShapeReader if prompt.shape else TemplateReader
        self.reader: ShapeReader | TemplateReader = kind(prompt, self.labels, self._draws)
        self._where = Where(prompt, filters.count_tokens) if prompt.where else None
        filtered_by = self._where.names if self._where else frozenset()
        # The variables that differ between rows. Only these are searched for overlap.
        self.own_names = self.reader.own_names
        # The variables that `render` needs, and those that `decide` needs.
        self.names = self.reader.names | filtered_by
        self.deciding_names = self.own_names | filtered_by

    def render(self, batch: RowBatch) -> Rendered:
        rendered = self._read(batch, Rendered(), self.reader.add, _raise)
        if isinstance(self.reader, TemplateReader):
            self.reader.reveal(batch, rendered)
        return rendered

    def conversations(self, batch: RowBatch) -> Rendered | None:
        """As `render`, but without `inputs`. None unless the rows are conversations."""
        reader = self.reader
        if isinstance(reader, ShapeReader) and reader.shape.has_conversations(batch.schema):
            return self._read(batch, Rendered(), reader.add_conversation, _raise)
        return None

    def decide(self, batch: RowBatch) -> Rendered:
        """What becomes of each row. It goes on past a row that fails, and may leave out text."""
        rendered = Rendered()
        failed = rendered.failed
        return self._read(batch, rendered, self.reader.decide, lambda row, _: failed.append(row))

    def fields(self, batch: RowBatch) -> Callable[[int], Fields]:
        """Gives what the input of any row of `batch` is rendered from, by its number."""
        rows = dict(zip(batch.numbers, zip(batch.written, batch.values, strict=True), strict=True))
        return lambda number: self.reader.fields(number, *rows[number])

    def excluded_among(self, numbers: Sequence[int]) -> dict[str, list[int]]:
        asked = np.asarray(numbers, np.int64)
        return {
            reason: asked[rows.take(np.searchsorted(rows, asked), mode="clip") == asked].tolist()
            for reason, rows in self.excluded.items()
        }

    def _read(self, batch: RowBatch, rendered: Rendered, add: _Add, fail: OnFailure) -> Rendered:
        rows: Iterable[tuple[int, dict[str, Any]]]
        rows = zip(batch.numbers, self.reader.rows_of(batch), strict=True)
        if self.excluded or self._where:
            gone = self._filter(batch, rendered, fail)
            rows = ((number, row) for number, row in rows if number not in gone)
        draws = self._draws
        for number, row in rows:
            draws.row, draws.generator = number, None
            try:
                add(number, row, rendered)
            except PromptmixError:
                raise
            except Exception as error:
                if explained := self.reader.explain(error, number, row, batch.columns):
                    fail(number, explained)
                else:
                    rendered.dropped_rows["unlabelled"].append(number)
        return rendered

    def _filter(self, batch: RowBatch, rendered: Rendered, fail: OnFailure) -> set[int]:
        """Counts the rows that are excluded or fail `where`. Gives all that must not be read."""
        dropped = self.excluded_among(batch.numbers)
        if self._where:
            dropped["filtered"] = self._where.drops(batch, set().union(*dropped.values()), fail)
        rendered.dropped_rows.update((reason, rows) for reason, rows in dropped.items() if rows)
        return set(rendered.failed).union(*dropped.values())


def _raise(_: int, error: Exception) -> None:
    raise error from None
