"""Turns examples into the features of a seqio task or of its twin."""

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from .arrays import IDS
from .kinds import format_of
from .text import text_schema
from .twins import expand_choices

# The columns of P3, the published dataset of T0's examples, in its order.
_EXPORTED = (
    *("answer_choices", "idx", "inputs", "inputs_pretokenized", "is_correct"),
    *("targets", "targets_pretokenized", "weight"),
)


def task_features(
    task: TaskSpec, examples: pa.Table, numbers: np.ndarray, source: object = None
) -> pa.Table:
    """The seqio features of `examples`, whose positions in their split are `numbers`.

    A kind with an attachment reads it from `source`.
    """
    format = format_of(task)
    table = expand_choices(examples, numbers) if task.score_eval else examples
    if attachment := format.attachment:
        rows = table["row"].to_pylist()
        values = {row: attachment.read(task, source, row, ()) for row in set(rows)}
        table = attachment.append(table, [values[row] for row in rows], cut=True)
    private = {"row", "choice_ids", "gold", *format.private_columns}
    return table.select([name for name in table.column_names if name not in private])


def feature_schema(task: TaskSpec) -> pa.Schema:
    examples = format_of(task).schema(text_schema(task.prompt)).empty_table()
    return task_features(task, examples, np.arange(0)).schema


def exported_schema(task: TaskSpec) -> pa.Schema:
    """The task's features that P3 also has. There, `idx` is a list of any length."""
    types = {column.name: column.type for column in feature_schema(task)}
    return pa.schema({n: IDS if n == "idx" else types[n] for n in _EXPORTED if n in types})
