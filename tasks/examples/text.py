"""Turns source rows into text: renders them, adds demonstrations, and fits them to a length."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.conversation import Conversation, Pair, with_demonstrations
from ..prompts.demonstrations import draw_demonstrations
from ..prompts.fitting import Fitter, row_fields
from ..prompts.jinja.labels import Labels
from ..prompts.prompt import NATURAL_INSTRUCTIONS, Prompt
from ..prompts.rendered import Rendered
from ..prompts.renderer import Renderer
from ..prompts.rows import RowBatch, read_batch
from ..prompts.shapes.natural_instructions import read_instance
from ..randomness import derive_key, permute, scramble
from ..sources import Rows
from ..vocabulary import load_tokenizer
from .arrays import IDS, TEXTS

# Columns that are made only when asked for: the position of the speech marker in each example's
# input, and its turns as JSON (null if they are just the input and target).
MARKERS = "markers"
CONVERSATION = "conversation"
# The list of `Rendered` that each column is made from.
_RENDERED_COLUMNS = {
    "row": ("rows", pa.int64()),
    "targets_pretokenized": ("targets", pa.string()),
    "answer_choices": ("choices", TEXTS),
    "gold": ("gold", IDS),
    "references": ("references", TEXTS),
    "group": ("groups", pa.string()),
    MARKERS: ("markers", pa.int64()),
}


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    # As the template gave them, before demonstrations and fitting.
    rendered: Rendered
    # Inputs that were shortened to the prompt's length, and those that could not be.
    fitted: int = 0
    impossible: int = 0

    @property
    def dropped(self) -> Counter[str]:
        return self.rendered.dropped


def text_schema(prompt: Prompt) -> pa.Schema:
    columns = {
        "row": pa.int64(),
        "inputs_pretokenized": pa.string(),
        "targets_pretokenized": pa.string(),
    }
    if prompt.has_choices:
        columns |= {"answer_choices": TEXTS, "gold": IDS}
    if prompt.has_references:
        columns["references"] = TEXTS
    if prompt.answers.group:
        columns["group"] = pa.string()
    return pa.schema(columns)


def conversations_in(text: pa.Table) -> list[Conversation]:
    """The conversations in a table that has the inputs, the targets and `CONVERSATION`."""
    names = (CONVERSATION, "inputs_pretokenized", "targets_pretokenized")
    return [
        Conversation.from_json(turns) if turns else Conversation.of_pair(inputs, target)
        for turns, inputs, target in zip(*(text[name].to_pylist() for name in names), strict=True)
    ]


class TextMaker:
    """Makes the text of one split of one task. Each thread needs its own.

    It loads a vocabulary only if fitting is on.
    """

    def __init__(self, task: TaskSpec, split: str, shots: Rows | None, labels: Labels) -> None:
        """`shots` are the rows that demonstrations come from."""
        self._training_rows = shots
        self.renderer = Renderer(task.prompt, labels, task.dataset.left_out_rows(split))
        self._task = task

    def render(self, batch: RowBatch) -> Rendered:
        """The examples' own text, which is enough to know which rows give one."""
        return self.renderer.render(batch)

    def make(self, batch: RowBatch, columns: Sequence[str]) -> Examples:
        """`columns` are those of `text_schema`, `MARKERS` or `CONVERSATION`."""
        rendered = self.render(batch)
        whole, fits = {}, dict[int, str | None]()
        if "inputs_pretokenized" in columns or CONVERSATION in columns:
            inputs, shots, fits = self._inputs(batch, rendered)
            whole["inputs_pretokenized"] = inputs
            if CONVERSATION in columns and (shots or rendered.conversations):
                conversations = self._conversations(rendered, inputs, shots)
                whole[CONVERSATION] = [each.to_json() for each in conversations]
        arrays = [
            pa.array(whole[name], pa.string()) if name in whole else self._column(name, rendered)
            for name in columns
        ]
        fitted = sum(map(bool, fits.values()))
        return Examples(pa.Table.from_arrays(arrays, columns), rendered, fitted, len(fits) - fitted)

    def conversations(self, batch: RowBatch) -> list[Conversation]:
        """The examples as turns, with what is needed to shorten their inputs."""
        rendered = self.render(batch)
        conversations = self._conversations(rendered, *self._inputs(batch, rendered)[:2])
        if rendered.conversations:
            return conversations
        rows, fields = self._by_number(batch), row_fields(self.renderer, batch)
        return [
            replace(
                each,
                fields=fields(number),
                fit=functools.partial(self._fit, rows[number], rendered, index, ())
                if self._fits
                else None,
            )
            for index, (each, number) in enumerate(zip(conversations, rendered.rows, strict=True))
        ]

    @property
    def _fits(self) -> bool:
        return bool(self._task.prompt.fit_length) and not self._task.is_speech

    def _by_number(self, batch: RowBatch) -> dict[int, dict[str, Any]]:
        rows = batch.written if self._task.prompt.shape else batch.values
        return dict(zip(batch.numbers, rows, strict=True))

    def _inputs(
        self, batch: RowBatch, rendered: Rendered
    ) -> tuple[list[str], list[list[Pair]], dict[int, str | None]]:
        """The final inputs, the demonstrations of each, and the fitted text of the long ones."""
        inputs, shots, fits = rendered.inputs, [], {}
        if self._training_rows is not None:
            shots = self._demonstrations(rendered, self._training_rows)
            inputs = list(map(with_demonstrations, shots, inputs))
        if self._fits and not rendered.conversations:
            length = self._task.prompt.fit_length
            ids = load_tokenizer(self._task.tokens).encode_batch(pa.array(inputs, pa.string()))
            rows = self._by_number(batch)
            for index in np.flatnonzero(np.diff(ids.offsets.to_numpy()) > length).tolist():
                row, shown = rows[rendered.rows[index]], shots[index] if shots else ()
                fits[index] = self._fit(row, rendered, index, shown, length)
            # An input that cannot fit stays whole, without its demonstrations.
            inputs = [fits.get(i, text) or rendered.inputs[i] for i, text in enumerate(inputs)]
        return inputs, shots, fits

    def _conversations(
        self, rendered: Rendered, inputs: list[str], shots: list[list[Pair]]
    ) -> list[Conversation]:
        if rendered.conversations and not shots:
            return rendered.conversations
        if not shots:
            return list(map(Conversation.of_pair, inputs, rendered.targets))
        conversations = []
        for index, (whole, drawn) in enumerate(zip(inputs, shots, strict=True)):
            # Fitting drops the last demonstrations, and shortens the input only without any.
            own, kept = rendered.inputs[index], list(drawn)
            while kept and with_demonstrations(kept, own) != whole:
                kept.pop()
            pair = Conversation.of_pair(own if kept else whole, rendered.targets[index])
            bare = rendered.conversations[index] if rendered.conversations else pair
            conversations.append(replace(bare, demonstrations=kept))
        return conversations

    def _column(self, name: str, rendered: Rendered) -> pa.Array:
        if name == "answer_choices" and (fixed := self._task.prompt.fixed_choices):
            return pa.array([fixed], TEXTS).take(np.zeros(len(rendered.rows), np.int32))
        if name == CONVERSATION:
            return pa.nulls(len(rendered.rows), pa.string())
        attribute, kind = _RENDERED_COLUMNS[name]
        return pa.array(getattr(rendered, attribute), kind)

    def _fit(
        self,
        row: dict[str, Any],
        rendered: Rendered,
        index: int,
        shots: Sequence[Pair],
        length: int,
    ) -> str | None:
        """The input of an example in at most `length` tokens, if that can be done."""
        fitter, prompt = Fitter(load_tokenizer(self._task.tokens), length), self._task.prompt
        if prompt.shape == NATURAL_INSTRUCTIONS:
            return fitter.fit_instance(read_instance(row, prompt.template.name), shots)
        # The batch may hold other templates' columns too.
        row = {key: value for key, value in row.items() if key in self.renderer.names}
        return fitter.fit(
            rendered.inputs[index],
            shots,
            row,
            rendered.choices[index] if rendered.choices else (),
            functools.partial(self.renderer.input_of_changed_row, rendered.rows[index], row),
        )

    @functools.cached_property
    def _training_renderer(self) -> Renderer:
        task = self._task
        return Renderer(task.prompt, self.renderer.labels, task.dataset.left_out_rows("train"))

    def _demonstrations(self, rendered: Rendered, rows: Rows) -> list[list[Pair]]:
        prompt, renderer = self._task.prompt, self._training_renderer
        key = np.uint64(derive_key("shots", prompt.seed, *prompt.dataset_key, prompt.template.name))

        def candidates(examples: Sequence[int], positions: range) -> list[list[int]]:
            keys = scramble(key + np.array(examples, np.uint64)).repeat(len(positions))
            drawn = permute(np.tile(positions, len(examples)), len(rows), keys)
            return list(drawn.reshape(len(examples), -1).tolist())

        def render(numbers: list[int]) -> Rendered:
            return renderer.render(read_batch(rows, numbers, renderer.names))

        return draw_demonstrations(prompt, rendered, len(rows), candidates, render)
