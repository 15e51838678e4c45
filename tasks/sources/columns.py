"""Stored columns under the names and class numbers that templates expect."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from ..system.errors import SourceError, suggest
from .facts import Repairs, class_labels, column_name
from .json_columns import python_values

_UNLABELLED = -1


@dataclass(frozen=True)
class Column:
    position: int
    stored_name: str
    classes: tuple[str, ...] = ()
    numbers: Mapping[float | str | None, int] | None = None
    """The class number for each stored value, if the values need translating."""

    def repair(self, values: pa.ChunkedArray, place: Callable[[int], str]) -> pa.ChunkedArray:
        if self.numbers is None:
            return values
        repaired = []
        for position, value in enumerate(python_values(values, place)):
            number = None if isinstance(value, list | dict) else self.numbers.get(value)
            if number is None and isinstance(value, str):
                number = self.numbers.get(value.strip().casefold())
            if number is None:
                raise SourceError(
                    f"{place(position)}: {value!r} is not a class of the column "
                    f"{self.stored_name!r}. {suggest(str(value), self.classes)}"
                )
            repaired.append(number)
        return pa.chunked_array([repaired], pa.int64())


def plan_columns(
    origin: str, schema: pa.Schema, repairs: Repairs, card: Mapping[str, tuple[str, ...]]
) -> dict[str, Column]:
    """Each column by its repaired name. A repair whose column is absent does nothing."""
    rename, classes, relabel = dict(repairs.rename), dict(repairs.classes), dict(repairs.relabel)
    stored_classes = card or class_names(schema)
    columns: dict[str, Column] = {}
    for position, field in enumerate(schema):
        plain = column_name(field.name)
        name = rename.get(plain, plain)
        if name in columns:
            raise SourceError(
                f"{origin}: the columns {columns[name].stored_name!r} and {field.name!r} "
                f"would both be called {name!r}. Rename one."
            )
        stored = stored_classes.get(field.name, ())
        numbers = None
        if name in classes or field.name in card:
            if pa.types.is_nested(field.type):
                raise SourceError(
                    f"{origin}: the column {field.name!r} holds {field.type}, not one class "
                    "a row. Remove it from `classes`."
                )
            numbers = _numbers(classes.get(name, stored), dict(relabel.get(plain, ())), stored)
        columns[name] = Column(position, field.name, classes.get(name, stored), numbers)
    return columns


def _numbers(
    classes: tuple[str, ...], relabel: dict[str, str], stored: tuple[str, ...]
) -> dict[float | str | None, int]:
    by_name = {name: number for number, name in enumerate(classes)}
    by_name |= {old: by_name[new] for old, new in relabel.items()}
    by_name = {name.casefold(): number for name, number in by_name.items()} | by_name
    # If we recognise the file's own class names, they say what its numbers mean.
    known = stored and all(name.casefold() in by_name for name in stored)
    order = stored if known else tuple(relabel) or classes
    if not known and all(re.fullmatch(r"-?\d{1,18}(\.\d+)?", name) for name in order):
        # With numeric class names, such as 1 to 5 stars, a stored 3 means the class "3", not the
        # class at index 3.
        blanks = [(blank, _UNLABELLED) for blank in (None, "", -1)]
        return dict([*blanks, *((float(name), by_name[name]) for name in order), *by_name.items()])
    numbers: dict[float | str | None, int] = dict.fromkeys((None, "", -1, "-1"), _UNLABELLED)
    for number, name in enumerate(order):
        numbers[number] = numbers[str(number)] = by_name.get(name, by_name[name.casefold()])
    numbers.update(by_name.items())
    return numbers


def class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    try:
        return class_labels(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}
