"""The columns of P3, the published dataset of T0's examples."""

import pyarrow as pa

# In P3's order.
_COLUMNS = (
    "answer_choices",
    "idx",
    "inputs",
    "inputs_pretokenized",
    "is_correct",
    "targets",
    "targets_pretokenized",
    "weight",
)


def export_columns(features: pa.Table) -> pa.Table:
    """Those of a task's features, as `task_features` gives them, that P3 has."""
    table = features.select([name for name in _COLUMNS if name in features.column_names])
    if "idx" in table.column_names:
        position = table.column_names.index("idx")
        table = table.set_column(position, "idx", table["idx"].cast(pa.list_(pa.int32())))
    return table
