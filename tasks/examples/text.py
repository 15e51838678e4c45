"""Turns source rows into text: renders them, adds demonstrations, and fits them to a length."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.conversation import Conversation, Pair, with_demonstrations
from ..prompts.demonstrations import Demonstrations
from ..prompts.fitting import Fitter
from ..prompts.prompt import Prompt
from ..prompts.rendered import Rendered
from ..prompts.renderer import Renderer
from ..prompts.rows import RowBatch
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
    "option_texts": ("option_texts", TEXTS),
    "option_marks": ("option_marks", TEXTS),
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


@dataclass
class _Inputs:
    own: list[str]
    # For a few-shot task, the demonstrations of each.
    shots: list[list[Pair]] = field(default_factory=list)
    fitted: int = 0
    impossible: int = 0

    def whole(self, prompt: Prompt) -> list[str]:
        if not self.shots:
            return self.own
        return list(map(with_demonstrations, self.shots, self.own, repeat(prompt.shot_format)))


def text_schema(prompt: Prompt) -> pa.Schema:
    columns = {
        "row": pa.int64(),
        "inputs_pretokenized": pa.string(),
        "targets_pretokenized": pa.string(),
    }
    if prompt.has_choices:
        columns |= {"answer_choices": TEXTS, "gold": IDS}
    if prompt.template.options:
        columns |= {"option_texts": TEXTS, "option_marks": TEXTS}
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

    def __init__(self, task: TaskSpec, renderer: Renderer, shots: Demonstrations | None) -> None:
        self._task, self.renderer, self._shots = task, renderer, shots
        self._fits = bool(task.prompt.fit_length) and not task.is_speech

    def make(self, batch: RowBatch, columns: Sequence[str]) -> Examples:
        """`columns` are those of `text_schema`, `MARKERS` or `CONVERSATION`."""
        rendered, texts = self.renderer.render(batch), dict[str, list[str]]()
        inputs, prompt = _Inputs(rendered.inputs), self._task.prompt
        if "inputs_pretokenized" in columns or CONVERSATION in columns:
            inputs = self._inputs(batch, rendered)
            texts["inputs_pretokenized"] = inputs.whole(prompt)
        has_more = inputs.shots or prompt.system or prompt.template_kwargs
        if CONVERSATION in columns and (rendered.conversations or has_more):
            texts[CONVERSATION] = [x.to_json() for x in _conversations(rendered, inputs, prompt)]
        arrays = [
            pa.array(texts[name], pa.string()) if name in texts else self._column(name, rendered)
            for name in columns
        ]
        table = pa.Table.from_arrays(arrays, columns)
        return Examples(table, rendered, inputs.fitted, inputs.impossible)

    def conversations(
        self, batch: RowBatch, rendered: Rendered | None = None
    ) -> list[Conversation]:
        """The examples as turns, with what is needed to shorten their inputs."""
        rendered = rendered or self.renderer.render(batch)
        conversations = _conversations(rendered, self._inputs(batch, rendered), self._task.prompt)
        if rendered.conversations:
            return conversations
        fields = map(self.renderer.fields(batch), rendered.rows)
        return [replace(each, fields=own) for each, own in zip(conversations, fields, strict=True)]

    def bare_conversations(self, batch: RowBatch) -> Rendered | None:
        """A short cut to the `conversations` of rows that have turns, and get no demonstrations."""
        if self._shots or self._fits or not (rendered := self.renderer.conversations(batch)):
            return None
        rendered.conversations = _conversations(rendered, _Inputs([]), self._task.prompt)
        return rendered

    def _inputs(self, batch: RowBatch, rendered: Rendered) -> _Inputs:
        inputs = _Inputs(list(rendered.inputs))
        prompt = self._task.prompt
        if self._shots:
            inputs.shots = self._shots.draw(rendered)
        if not self._fits:
            return inputs
        fitter = Fitter(load_tokenizer(self._task.tokens), prompt.fit_length, prompt.shot_format)
        ids = fitter.encoder.encode_batch(pa.array(inputs.whole(prompt), pa.string()))
        fields = self.renderer.fields(batch)
        for index in np.flatnonzero(np.diff(ids.offsets.to_numpy()) > fitter.length).tolist():
            if inputs.shots:
                inputs.shots[index] = fitter.demonstrations(inputs.shots[index], inputs.own[index])
            choices = rendered.choices[index] if rendered.choices else ()
            if inputs.shots and fitter.fits(inputs.own[index]):
                inputs.fitted += 1
            elif own := fitter.shorten(fields(rendered.rows[index]), choices):
                inputs.own[index] = own
                inputs.fitted += 1
            else:
                inputs.impossible += 1
        return inputs

    def _column(self, name: str, rendered: Rendered) -> pa.Array:
        if name == "answer_choices" and (fixed := self._task.prompt.fixed_choices):
            return pa.array([fixed], TEXTS).take(np.zeros(len(rendered.rows), np.int32))
        if name == CONVERSATION:
            return pa.nulls(len(rendered.rows), pa.string())
        attribute, kind = _RENDERED_COLUMNS[name]
        return pa.array(getattr(rendered, attribute), kind)


def _conversations(rendered: Rendered, inputs: _Inputs, prompt: Prompt) -> list[Conversation]:
    bare = rendered.conversations or list(map(Conversation.of_pair, inputs.own, rendered.targets))
    if prompt.system:
        bare = [replace(each, system=prompt.system) for each in bare]
    if kwargs := json.loads(prompt.template_kwargs or "{}"):
        bare = [replace(x, template_kwargs=kwargs | (x.template_kwargs or {})) for x in bare]
    if not inputs.shots:
        return bare
    return [
        replace(each, demonstrations=shown, shot_format=prompt.shot_format)
        for each, shown in zip(bare, inputs.shots, strict=True)
    ]
