"""Examples as the features that a task shows to its readers, twins included."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..experiment.specs import TaskSpec
from ..prompts.prompt import NO_LABEL
from .text import example_schema, flat_values

AUDIO = "audio"
SAMPLES = pa.list_(pa.float32())
_INTERNAL = ("row", "choice_ids", "gold")


def task_features(
    task: TaskSpec,
    examples: pa.Table,
    numbers: np.ndarray,
    clip: Callable[[int], np.ndarray] | None = None,
) -> pa.Table:
    """The seqio features of `examples`, whose positions in their split are `numbers`.

    A speech task needs `clip`, which gives a row's samples.
    """
    table = expand_choices(examples, numbers) if task.score_eval else examples
    if task.is_speech:
        table = table.append_column(AUDIO, _audio(table["row"].to_pylist(), clip))
    return table.select([name for name in table.column_names if name not in _INTERNAL])


def _audio(rows: list[int], clip: Callable[[int], np.ndarray] | None) -> pa.Array:
    from ..speech.features import MAX_SAMPLES

    assert clip or not rows
    clips = {row: clip(row)[:MAX_SAMPLES] for row in set(rows)} if clip else {}
    return pa.array([clips[row] for row in rows], SAMPLES)


def feature_schema(task: TaskSpec) -> pa.Schema:
    return task_features(task, example_schema(task).empty_table(), np.arange(0)).schema


def expand_choices(examples: pa.Table, numbers: np.ndarray) -> pa.Table:
    """One example for each answer choice, whose target is that choice."""
    choices, offsets = flat_values(examples["answer_choices"])
    owner = np.repeat(np.arange(len(examples)), np.diff(offsets))
    position = np.arange(len(choices)) - offsets[owner]

    gold, gold_offsets = flat_values(examples["gold"])
    is_correct = np.zeros(len(choices), bool)
    is_correct[np.repeat(offsets[:-1], np.diff(gold_offsets)) + gold.to_numpy()] = True

    idx = np.stack([numbers[owner], position], axis=1).astype(np.int32)
    return pa.table(
        {
            "row": examples["row"].take(owner),
            "idx": pa.FixedSizeListArray.from_arrays(idx.ravel(), 2),
            "inputs_pretokenized": examples["inputs_pretokenized"].take(owner),
            "inputs": examples["inputs"].take(owner),
            "targets_pretokenized": choices,
            "targets": flat_values(examples["choice_ids"])[0],
            "is_correct": is_correct,
            # Tells a row without a label, which is not scored, from one without a right choice.
            "is_labelled": pc.not_equal(examples["targets_pretokenized"], NO_LABEL).take(owner),
            "weight": np.ones(len(choices), np.float32),
        }
    )
