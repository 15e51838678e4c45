"""The examples that a task is evaluated on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..examples.fingerprints import recipe
from ..examples.lazy import LazySplit
from ..examples.text import text_schema
from ..experiment.specs import TaskSpec
from ..prompts.conversation import Conversation
from ..randomness import derive_key, permute
from .metrics import Truth


@dataclass(frozen=True)
class EvalExample:
    row: int
    inputs: str
    truth: Truth

    @property
    def labelled(self) -> bool:
        return bool(self.truth.references)


class EvalSplit:
    """One split of one task; by default, the one that its dataset is evaluated on."""

    def __init__(self, task: TaskSpec, split: str | None = None, limit: int | None = None) -> None:
        self.task = task
        self.split = split or task.dataset.source.eval_split()
        self.dropped = Counter[str]()
        self.fitted = self.impossible = 0
        self._reader = LazySplit(task.base, self.split)
        self._limit = limit

    @property
    def expected_size(self) -> int:
        return min(len(self._reader.rows), self._limit or len(self._reader.rows))

    def fingerprints(self) -> dict[str, str]:
        """Digests of all that decides the text. The model has its own vocabulary."""
        return recipe(self.task, text_only=True) | {"data": self._reader.data_fingerprint}

    def warnings(self) -> list[str]:
        return self._reader.warnings()

    def conversations(self, examples: Sequence[EvalExample]) -> list[Conversation]:
        return self._reader.conversations([example.row for example in examples])

    def audio(self, row: int) -> np.ndarray:
        """The samples of a speech task's row, at 16 kHz and never perturbed."""
        return self._reader.rows.audio(row)

    def __iter__(self) -> Iterator[EvalExample]:
        """In source order, or with a limit a sample of rows, the same for every prompt.

        The first rows would be a poor sample: some splits are sorted by label.
        """
        size = len(self._reader.rows)
        key = derive_key("evaluation", *self.task.prompt.dataset_key, self.split)
        left, start = self._limit or size, 0
        self.dropped.clear()
        self.fitted = self.impossible = 0
        while left and start < size:
            # Read no more rows than are still needed, so that `dropped` counts only those.
            positions = range(start, min(size, start + left))
            for batch in self._reader.growing_batches(positions):
                rows = permute(np.array(batch), size, key) if self._limit else batch
                made = self._reader.of_rows(rows, text_schema(self.task.prompt).names)
                self.dropped += made.dropped
                self.fitted += made.fitted
                self.impossible += made.impossible
                left -= len(made.table)
                for example in made.table.to_pylist():
                    truth = Truth.from_example(example)
                    yield EvalExample(example["row"], example["inputs_pretokenized"], truth)
            start = positions.stop
