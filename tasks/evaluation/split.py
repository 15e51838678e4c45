"""The examples that a task is evaluated on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..examples.fingerprints import data_fingerprint, recipe
from ..examples.lazy import LazySplit
from ..examples.row_batches import sample_rows
from ..examples.text import text_schema
from ..experiment.specs import TaskSpec
from ..system.randomness import derive_key
from .metrics import Truth
from .metrics.scoring import Scoring
from .results import AnswerKey

# The references of this many rows decide how long an answer may be, and what ends it.
_SAMPLED_REFERENCES = 10_000


@dataclass(frozen=True)
class EvalExample:
    row: int
    inputs: str
    target: str
    truth: Truth
    # As in `Answer`.
    repeat: int = 0

    @property
    def key(self) -> AnswerKey:
        return self.row, self.repeat

    @property
    def labelled(self) -> bool:
        return bool(self.truth.references)


class EvalSplit:
    """One split of one task. For a twin, `reader` is that of its text task."""

    def __init__(
        self,
        task: TaskSpec,
        reader: LazySplit,
        limit: int | None,
        samples: int = 1,
        orders: int = 1,
    ) -> None:
        self.samples = 1 if task.score_eval else samples
        self.orders = orders if task.prompt.template.options else 1
        self.task, self.split = task, reader.name
        self.reader, self._limit = reader, limit
        self.dropped = Counter[str]()
        self.fitted = self.impossible = 0
        self._order = derive_key("evaluation", *task.prompt.dataset_key, self.split)

    @property
    def key(self) -> str:
        return f"{self.task.name}/{self.split}"

    @property
    def repeats(self) -> int:
        return self.samples * self.orders

    @property
    def expected_size(self) -> int:
        """In answers."""
        return self.repeats * min(len(self.reader.rows), self._limit or len(self.reader.rows))

    def in_order(self, order: int) -> "EvalSplit":
        """The same rows, with their options in another order."""
        if not order:
            return self
        task = replace(self.task, prompt=replace(self.task.prompt, order=order))
        reader = LazySplit(task.base, self.split, self.reader.rows, keep_unlabelled=True)
        return EvalSplit(task, reader, self._limit)

    @cached_property
    def scoring(self) -> Scoring:
        # In any order but the first, a choice's position is not its class.
        return Scoring.of(self.in_order(self.orders - 1).task, lambda: self._references)

    def fingerprints(self, task: TaskSpec | None = None) -> dict[str, str]:
        """Digests of all that decides the text: of this task, or of another on the same rows."""
        task = task or self.task
        data = data_fingerprint(task, self.split, self.reader.rows)
        return recipe(task, text_only=True) | {"data": data}

    @cached_property
    def longest_reference(self) -> int:
        """In tokens."""
        ids = self.reader.format.tokenizer.encode_batch(pa.array(self._references, pa.string()))
        return int(np.diff(ids.offsets).max(initial=0))

    @cached_property
    def has_one_line_references(self) -> bool:
        return not any("\n" in text.strip() for text in self._references)

    @property
    def is_unlabelled(self) -> bool:
        """As a test set is, whose answers are kept secret."""
        return not self._references

    @cached_property
    def _references(self) -> list[str]:
        """The same whatever the limit, so that raising it changes no saved answer."""
        size, found = len(self.reader.rows), set[str]()
        names = text_schema(self.task.prompt).names
        columns = [name for name in names if name in ("targets_pretokenized", "references")]
        for batch in self.reader.growing_batches(range(min(size, _SAMPLED_REFERENCES))):
            rows = sample_rows(self.reader.rows, batch, self._order)
            for example in self.reader.of_rows(rows, columns).table.to_pylist():
                found.update(Truth.from_example(example).references)
        return list(found)

    def __iter__(self) -> Iterator[EvalExample]:
        """In source order, or with a limit a sample of rows, the same for every prompt."""
        size = len(self.reader.rows)
        left, start = self._limit or size, 0
        self.dropped.clear()
        self.fitted = self.impossible = 0
        while left and start < size:
            # Read no more rows than are still needed, so that `dropped` counts only those.
            positions = range(start, min(size, start + left))
            for batch in self.reader.growing_batches(positions):
                rows = sample_rows(self.reader.rows, batch, self._order) if self._limit else batch
                made = self.reader.of_rows(rows, text_schema(self.task.prompt).names)
                self.dropped += made.dropped
                self.fitted += made.fitted
                self.impossible += made.impossible
                left -= len(made.table)
                for example in made.table.to_pylist():
                    texts = example["inputs_pretokenized"], example["targets_pretokenized"]
                    truth = Truth.from_example(example)
                    for sample in range(self.samples):
                        repeat = self.task.prompt.order + sample
                        yield EvalExample(example["row"], *texts, truth, repeat)
            start = positions.stop
