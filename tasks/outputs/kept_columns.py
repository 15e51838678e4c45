"""`keep_columns`: columns of a dataset's rows, which go along with their examples."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..sources import Rows
from ..system.errors import ExperimentError, suggest


def source_schema(task: TaskSpec) -> pa.Schema:
    """The columns of its rows, from a split that needs no download if there is one."""
    source = task.dataset.source
    here = tuple(filter(source.is_on_this_machine, source.splits()))
    return source.open(task.dataset.main_split(here)).read(0, 0).schema


def with_kept_types(own: pa.Schema, tasks: Sequence[TaskSpec]) -> pa.Schema:
    """`own`, and then the columns that any of the tasks keeps."""
    schemas = [own]
    for task in {task.dataset: task for task in tasks if task.prompt.kept_columns}.values():
        found, dataset = source_schema(task), task.dataset
        for name in task.prompt.kept_columns:
            start = f"{dataset.place}: {dataset.label} has {name!r} in keep_columns"
            if name not in found.names:
                raise ExperimentError(f"{start}, but no such column. {suggest(name, found.names)}")
            try:
                if name in own.names:
                    raise pa.ArrowTypeError("the schema has a column of that name")
                schemas.append(pa.schema([found.field(name)]))
                schemas = [pa.unify_schemas(schemas, promote_options="permissive")]
            except pa.ArrowException as error:
                raise ExperimentError(
                    f"{start}, which clashes ({error}). Give it another name with `rename`."
                ) from None
    return schemas[0]


def kept_values(
    parts: Sequence[tuple[TaskSpec, Rows]], owners: np.ndarray, rows: np.ndarray
) -> dict[str, pa.Array]:
    """The kept columns of some examples. `owners` are their tasks' places in `parts`."""
    if not any(task.prompt.kept_columns for task, _ in parts):
        return {}
    tables = []
    for owner in np.unique(owners):
        (task, source), places = parts[owner], np.flatnonzero(owners == owner)
        own = source.take(rows[places], task.prompt.kept_columns)
        tables.append(own.append_column("", pa.array(places)))
    table = pa.concat_tables(tables, promote_options="permissive").sort_by("")
    return {name: table[name] for name in table.column_names if name}
