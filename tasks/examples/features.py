"""Turns examples into the features of a seqio task or of its twin."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from .kinds import format_of
from .text import text_schema
from .twins import expand_choices

AUDIO = "audio"
SAMPLES = pa.list_(pa.float32())
# The columns of P3, the published dataset of T0's examples, in its order.
_EXPORTED = (
    *("answer_choices", "idx", "inputs", "inputs_pretokenized", "is_correct"),
    *("targets", "targets_pretokenized", "weight"),
)


def example_schema(task: TaskSpec) -> pa.Schema:
    """The columns of a text task. Its twin is derived from the same table."""
    return format_of(task).schema(text_schema(task.prompt))


def task_features(
    task: TaskSpec,
    examples: pa.Table,
    numbers: np.ndarray,
    clip: Callable[[int], np.ndarray] | None = None,
) -> pa.Table:
    """The seqio features of `examples`, whose positions in their split are `numbers`.

    A speech task needs `clip`, which gives a row's samples.
    """
    format = format_of(task)
    table = expand_choices(examples, numbers) if task.score_eval else examples
    if format.has_audio:
        table = table.append_column(AUDIO, _audio(table["row"].to_pylist(), clip))
    private = {"row", "choice_ids", "gold", *format.private_columns}
    return table.select([name for name in table.column_names if name not in private])


def _audio(rows: list[int], clip: Callable[[int], np.ndarray] | None) -> pa.Array:
    from ..speech.features import MAX_SAMPLES

    assert clip or not rows
    clips = {row: clip(row)[:MAX_SAMPLES] for row in set(rows)} if clip else {}
    return pa.array([clips[row] for row in rows], SAMPLES)


def feature_schema(task: TaskSpec) -> pa.Schema:
    return task_features(task, example_schema(task).empty_table(), np.arange(0)).schema


def export_columns(features: pa.Table) -> pa.Table:
    """Keeps the columns of a `task_features` table that P3 also has."""
    table = features.select([name for name in _EXPORTED if name in features.column_names])
    if "idx" in table.column_names:
        position = table.column_names.index("idx")
        table = table.set_column(position, "idx", table["idx"].cast(pa.list_(pa.int32())))
    return table
