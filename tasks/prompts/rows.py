"""Source rows as templates see them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..sources import Rows
from ..sources.arrow.types import is_list, is_text
from ..sources.json_columns import is_json, python_values
from .jinja.nulls import fill_nulls
from .nested import map_leaves
from .prompt import SEPARATOR

# Replaces `|||` in the data while a template runs. Do not change it: promptsource's multi_news
# templates split their documents on this value.
HIDDEN_SEPARATOR = "3ed2dface8203c4c9dfb1a5dc58e41e0"
# Replaces that value where the data itself has it, so that it does not come back as `|||`.
_HIDDEN_AGAIN = HIDDEN_SEPARATOR[::-1]


class RowBatch:
    """Rows turned into Python values once, for all the templates of a dataset."""

    def __init__(self, table: pa.Table, numbers: Sequence[int], columns: Sequence[str]) -> None:
        self.schema, self.numbers, self._table = table.schema, numbers, table
        # For a part of another batch: that batch, and the places of these rows in it.
        self._origin: tuple[RowBatch, Sequence[int]] | None = None
        # All the source's columns, for messages. `table` may hold only some.
        self.columns = columns
        self.values: list[dict[str, Any]] = [{} for _ in numbers]
        for name, column in zip(table.column_names, table.columns, strict=True):
            cells = python_values(column, partial(_place, name, numbers))
            for row, cell in zip(self.values, cells, strict=True):
                row[name] = cell
        self.hides_separators = any(any(map(_holds_separator, x.chunks)) for x in table.columns)
        # `written` has the rows unchanged. `values` is for templates, and has `|||` hidden.
        self.written = self.values
        if self.hides_separators:
            self.values = list(map(hide_separators, self.written))

    @property
    def table(self) -> pa.Table:
        """The rows in Arrow, with a column for each variable."""
        if not self._origin:
            return self._table
        whole, places = self._origin
        return whole.table.take(pa.array(places, pa.int64()))

    @cached_property
    def filled(self) -> list[dict[str, Any]]:
        """`values` with `NULL` for each missing value."""
        if self._origin:
            whole, places = self._origin
            return list(map(whole.filled.__getitem__, places))
        columns = zip(self.table.column_names, self.table.columns, strict=True)
        lacking = [name for name, column in columns if any(map(_may_lack_values, column.chunks))]
        if not lacking:
            return self.values
        return [row | {name: fill_nulls(row[name]) for name in lacking} for row in self.values]

    def select(self, places: Sequence[int]) -> "RowBatch":
        """The rows at some places of the batch, which are not converted again."""
        part = copy.copy(self)
        vars(part).pop("filled", None)
        part._origin, part.numbers = (self, places), list(map(self.numbers.__getitem__, places))
        part.written = part.values = list(map(self.written.__getitem__, places))
        if self.hides_separators:
            part.values = list(map(self.values.__getitem__, places))
        return part

    def split(self, sizes: Iterable[int]) -> Iterator["RowBatch"]:
        """Splits the batch into consecutive parts of the given sizes."""
        return (self.select(range(*ends)) for ends in pairwise([0, *accumulate(sizes)]))


def read_batch(rows: Rows, numbers: Sequence[int], names: frozenset[str]) -> RowBatch:
    """The rows with those numbers, with only the columns that templates name."""
    matched = match_columns(names, rows.columns)
    if isinstance(numbers, range) and numbers.stop <= len(rows):
        table = rows.read(numbers.start, numbers.stop, matched.values())
    else:
        table = rows.take(numbers, matched.values())
    named = table.select(list(matched.values())).rename_columns(list(matched))
    return RowBatch(named, numbers, rows.columns)


def match_columns(names: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """Maps each variable to its column: the one with that name, or else the only near match.

    A near match differs only in letter case, or in spaces for underscores.
    """
    alike = defaultdict(list)
    for column in columns:
        alike["_".join(column.casefold().split())].append(column)
    found = {name: [name] if name in columns else alike[name.casefold()] for name in sorted(names)}
    return {name: matches[0] for name, matches in found.items() if len(matches) == 1}


def reveal_separators(text: str) -> str:
    return text.replace(HIDDEN_SEPARATOR, SEPARATOR).replace(_HIDDEN_AGAIN, HIDDEN_SEPARATOR)


def _place(name: str, numbers: Sequence[int], position: int) -> str:
    return f"Row {numbers[position]}, column {name!r}"


def _may_lack_values(array: pa.Array) -> bool:
    kind = array.type
    if array.null_count or pa.types.is_floating(kind):
        return True
    if pa.types.is_struct(kind):
        return any(map(_may_lack_values, array.flatten()))
    if is_list(kind):
        return _may_lack_values(array.flatten())
    return not (is_text(kind) or pa.types.is_primitive(kind))


def _holds_separator(array: pa.Array) -> bool:
    kind = array.type
    if is_json(kind):
        texts = array.storage.cast(pa.large_string())
        return bool(pc.match_substring_regex(texts, r"\|\|\||\\u007[cC]").true_count)
    if is_text(kind):
        return bool(pc.match_substring_regex(array, r"\|\|\|").true_count)
    if pa.types.is_struct(kind):
        return any(map(_holds_separator, array.flatten()))
    if is_list(kind):
        return _holds_separator(array.flatten())
    # Rarer containers are searched value by value.
    return not pa.types.is_primitive(kind)


def hide_separators(value: Any) -> Any:
    def hide(text: str) -> str:
        return text.replace(HIDDEN_SEPARATOR, _HIDDEN_AGAIN).replace(SEPARATOR, HIDDEN_SEPARATOR)

    return map_leaves(lambda x: hide(x) if type(x) is str else x, value)
