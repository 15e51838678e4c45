"""Source rows to a table of rendered and tokenised examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.renderer import Renderer
from ..prompts.rows import RowBatch
from ..sources import Rows
from ..vocabulary import load_encoder

IDS = pa.list_(pa.int32())
TEXTS = pa.list_(pa.string())


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    dropped: Counter[str]
    # Examples in which a field was cut to the prompt's limit.
    clipped: int


def example_schema(task: TaskSpec) -> pa.Schema:
    """The columns of a text task. Its twin is derived from the same table."""
    prompt = task.prompt
    columns = {
        "row": pa.int64(),
        "inputs_pretokenized": pa.string(),
        "inputs": IDS,
        "targets_pretokenized": pa.string(),
        "targets": IDS,
    }
    if prompt.has_choices:
        columns |= {"answer_choices": TEXTS, "choice_ids": pa.list_(IDS), "gold": IDS}
    if prompt.answers.references:
        columns["references"] = TEXTS
    if prompt.answers.group:
        columns["group"] = pa.string()
    return pa.schema(columns)


def read_batch(rows: Rows, numbers: Sequence[int], names: frozenset[str]) -> RowBatch:
    """The rows with those numbers, with only the columns that templates name."""
    columns = [column for column in rows.columns if column in names]
    if isinstance(numbers, range):
        return RowBatch(rows.read(numbers.start, numbers.stop, columns), numbers, rows.columns)
    return RowBatch(rows.take(numbers, columns), numbers, rows.columns)


class ExampleMaker:
    """Renders and tokenises for one task. Each thread needs its own."""

    def __init__(self, task: TaskSpec) -> None:
        self.renderer = Renderer(task.prompt)
        self._encoder = load_encoder(task.vocabulary)
        self._schema = example_schema(task)

    def make(self, batch: RowBatch) -> Examples:
        rendered = self.renderer.render(batch)
        inputs = pa.array(rendered.inputs, pa.string())
        targets = pa.array(rendered.targets, pa.string())
        # Fixed choices are converted and tokenised once, and then repeated.
        fixed = self.renderer.prompt.fixed_choices
        choices = pa.array([fixed] if fixed else rendered.choices, TEXTS)
        choice_ids = pa.ListArray.from_arrays(choices.offsets, self._encode_targets(choices.values))
        if fixed:
            first = np.zeros(len(inputs), np.int32)
            choices, choice_ids = choices.take(first), choice_ids.take(first)
        columns = {
            "row": rendered.rows,
            "inputs_pretokenized": inputs,
            "inputs": self._encoder.encode_batch(inputs),
            "targets_pretokenized": targets,
            "targets": self._encode_targets(targets),
            "answer_choices": choices,
            "choice_ids": choice_ids,
            "gold": rendered.gold,
            "references": rendered.references,
            "group": rendered.groups,
        }
        table = pa.table({name: columns[name] for name in self._schema.names}, self._schema)
        return Examples(table, rendered.dropped, rendered.clipped)

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        return self._encoder.encode_batch(distinct.dictionary, eos=True).take(distinct.indices)


def flat_values(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The items of a column of lists, and the offsets from 0 at which its lists start and end."""
    array = column.combine_chunks()
    offsets = array.offsets.to_numpy()
    return array.flatten(), offsets - offsets[0]
