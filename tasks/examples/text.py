"""Source rows to a table of rendered and tokenised examples."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.demonstrations import draw_demonstrations, with_demonstrations
from ..prompts.fitting import Fitter
from ..prompts.renderer import Rendered, Renderer
from ..prompts.rows import RowBatch, match_columns
from ..randomness import derive_key, permute, scramble
from ..sources import Rows
from ..vocabulary import load_encoder
from .fingerprints import training_rows
from .labels import label_reading

IDS = pa.list_(pa.int32())
TEXTS = pa.list_(pa.string())


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    dropped: Counter[str]
    # Examples in which a field was cut to the prompt's limit.
    clipped: int
    # Inputs that were shortened to the prompt's length, and those that could not be.
    fitted: int = 0
    impossible: int = 0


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
    matched = match_columns(names, rows.columns)
    if isinstance(numbers, range):
        table = rows.read(numbers.start, numbers.stop, matched.values())
    else:
        table = rows.take(numbers, matched.values())
    named = table.select(list(matched.values())).rename_columns(list(matched))
    return RowBatch(named, numbers, rows.columns)


class ExampleMaker:
    """Renders and tokenises for one split of one task. Each thread needs its own."""

    def __init__(self, task: TaskSpec, split: str, rows: Rows) -> None:
        self._training_rows = training_rows(task) if task.prompt.shots else None
        readings = {label_reading(task, each) for each in (rows, self._training_rows or rows)}
        # "text" is also the answer for a split in which it makes no difference.
        self.renderer = Renderer(task.prompt, min(readings, key=lambda reading: reading == "text"))
        self._task = task
        if task.is_speech:
            from .speech import check_vocabulary

            check_vocabulary(task)
        self._encoder = load_encoder(task.vocabulary)
        self._schema = example_schema(task)
        self._left_out = task.dataset.left_out_rows(split)

    def render(self, batch: RowBatch) -> Rendered:
        """The examples' own text, which is enough to know which rows give one."""
        return self.renderer.render(batch, self._left_out)

    def make(self, batch: RowBatch) -> Examples:
        rendered = self.render(batch)
        texts, demonstrations = rendered.inputs, []
        if self._training_rows is not None:
            demonstrations = self._demonstrations(rendered, self._training_rows)
            texts = list(map(with_demonstrations, demonstrations, texts))
        inputs = pa.array(texts, pa.string())
        ids, fits = self._encode_inputs(inputs, rendered), {}
        if length := self._task.prompt.fit_length:
            too_long = np.flatnonzero(np.diff(ids.offsets.to_numpy()) > length).tolist()
            fits = self._fit(batch, rendered, demonstrations, too_long)
        if fits:
            # An input that cannot fit stays whole, without its demonstrations.
            new = pa.array([text or rendered.inputs[i] for i, text in fits.items()], pa.string())
            order = np.arange(len(inputs))
            order[list(fits)] = len(inputs) + np.arange(len(fits))
            inputs = pa.concat_arrays([inputs, new]).take(order)
            ids = pa.concat_arrays([ids, self._encoder.encode_batch(new)]).take(order)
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
            "inputs": ids,
            "targets_pretokenized": targets,
            "targets": self._encode_targets(targets),
            "answer_choices": choices,
            "choice_ids": choice_ids,
            "gold": rendered.gold,
            "references": rendered.references,
            "group": rendered.groups,
        }
        table = pa.table({name: columns[name] for name in self._schema.names}, self._schema)
        fitted = sum(map(bool, fits.values()))
        return Examples(table, rendered.dropped, rendered.clipped, fitted, len(fits) - fitted)

    def _fit(
        self, batch: RowBatch, rendered: Rendered, shots: list[list[str]], too_long: list[int]
    ) -> dict[int, str | None]:
        """For each example that is too long, an input that fits, if there is one."""
        fitter = Fitter(self._encoder, self._task.prompt.fit_length)
        rows, fits = dict(zip(batch.numbers, batch.values, strict=True)), {}
        for index in too_long:
            number = rendered.rows[index]
            # The batch may hold other templates' columns too.
            row = {key: value for key, value in rows[number].items() if key in self.renderer.names}
            fits[index] = fitter.fit(
                rendered.inputs[index],
                shots[index] if shots else (),
                row,
                rendered.choices[index] if rendered.choices else (),
                functools.partial(self.renderer.input_of_changed_row, number, row),
            )
        return fits

    def _demonstrations(self, rendered: Rendered, rows: Rows) -> list[list[str]]:
        prompt, left_out = self._task.prompt, self._task.dataset.left_out_rows("train")
        key = np.uint64(derive_key("shots", prompt.seed, *prompt.dataset_key, prompt.template.name))

        def candidates(examples: Sequence[int], positions: range) -> list[list[int]]:
            keys = scramble(key + np.array(examples, np.uint64)).repeat(len(positions))
            drawn = permute(np.tile(positions, len(examples)), len(rows), keys)
            return list(drawn.reshape(len(examples), -1).tolist())

        def render(numbers: list[int]) -> Rendered:
            return self.renderer.render(read_batch(rows, numbers, self.renderer.names), left_out)

        return draw_demonstrations(prompt, rendered, len(rows), candidates, render)

    def _encode_inputs(self, texts: pa.StringArray, rendered: Rendered) -> pa.ListArray:
        if not self._task.is_speech:
            return self._encoder.encode_batch(texts)
        from .speech import encode_speech_inputs

        return encode_speech_inputs(self._task, rendered, self._encoder)

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        return self._encoder.encode_batch(distinct.dictionary, eos=True).take(distinct.indices)


def flat_values(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The items of a column of lists, and the offsets from 0 at which its lists start and end."""
    array = column.combine_chunks()
    offsets = array.offsets.to_numpy()
    return array.flatten(), offsets - offsets[0]
