"""The inputs of a speech task as ids, with a run of placeholders where the clip goes."""

import numpy as np
import pyarrow as pa

from ..errors import TemplateError, VocabularyError
from ..experiment.specs import TaskSpec
from ..prompts.renderer import Rendered
from ..speech.markers import MARKER, PLACEHOLDER_ID, PLACEHOLDER_LENGTH
from ..vocabulary import TextEncoder
from ..vocabulary.spec import PEGASUS_SHIFT


def check_vocabulary(task: TaskSpec) -> None:
    if task.vocabulary.shift < PEGASUS_SHIFT:
        raise VocabularyError(
            f"{task.dataset.place}: {task.dataset.label} is a speech dataset, but the vocabulary "
            f"{task.vocabulary.name} has no id reserved for {MARKER}. In the experiment's TOML "
            f'file, set vocabulary = "t5-shifted", or vocabulary_shift = {PEGASUS_SHIFT} beside '
            "a SentencePiece file."
        )


def check_room(inputs_length: int) -> None:
    if inputs_length < PLACEHOLDER_LENGTH:
        raise ValueError(
            f"the inputs' length is {inputs_length}, but a clip takes {PLACEHOLDER_LENGTH} ids"
        )


def encode_speech_inputs(task: TaskSpec, rendered: Rendered, encoder: TextEncoder) -> pa.ListArray:
    run = [PLACEHOLDER_ID] * PLACEHOLDER_LENGTH
    ids = [
        encoder.encode(text[:start]) + run + encoder.encode(text[start + len(MARKER) :])
        for text, start in zip(rendered.inputs, rendered.markers, strict=True)
    ]
    if (length := task.prompt.fit_length) and max(map(len, ids), default=0) > length:
        longest, template = int(np.argmax(list(map(len, ids)))), task.prompt.template
        raise TemplateError(
            f"{template.path}:{template.line}: template {template.name!r} gives "
            f"{len(ids[longest])} tokens on row {rendered.rows[longest]} (counted from 0), and "
            f"inputs with a clip cannot be fitted to {length}. Shorten the template, raise "
            "inputs_length, or turn fit off."
        )
    return pa.array(ids, pa.list_(pa.int32()))
