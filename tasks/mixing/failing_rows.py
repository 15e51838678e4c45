"""Rows on which a template fails: finding them before a read, and standing in for them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa

from ..errors import SourceError, TemplateError, option
from ..examples.index.batches import BYTES_AT_ONCE
from ..examples.split import Split
from .member import Member

ROW_ERRORS = (TemplateError, SourceError)
# If this many consecutive rows fail, the template is at fault and not the data.
_MOST_FAILING_NEIGHBOURS = 100


def try_rows(members: Iterable[Member], count: int, columns: Sequence[str] = ("row",)) -> None:
    """Makes `count` examples of each task, and any that its index knows to fail."""
    for lazy in (member.lazy for member in members if member.stored is None):
        most = min(count, len(lazy), max(1, BYTES_AT_ONCE // lazy.example_bytes))
        if lazy.kept.failing is not None:
            lazy.of_rows(np.array([lazy.kept.failing]), columns)
        if most:
            lazy.of_rows(lazy.kept.rows(np.linspace(0, len(lazy) - 1, most, dtype=int)), columns)


@contextmanager
def advising_to_skip() -> Iterator[None]:
    try:
        yield
    except ROW_ERRORS as error:
        skip = option("skip_failing_rows", True)
        raise type(error)(f"{error} Or put the next row in its place, with {skip}.") from None


def take_skipping(
    split: Split, indices: np.ndarray, columns: Sequence[str], errors: dict[int, str]
) -> pa.Table:
    """As `split.take`, with the next example in place of each that fails. Notes why in `errors`."""
    try:
        return split.take(indices, columns)
    except ROW_ERRORS as error:
        if len(indices) > 1:
            halves = np.array_split(indices, 2)
            return pa.concat_tables(take_skipping(split, half, columns, errors) for half in halves)
        index = int(indices[0])
        errors[index] = str(error)
        for later in range(index + 1, index + _MOST_FAILING_NEIGHBOURS):
            with suppress(*ROW_ERRORS):
                return split.take(np.array([later % len(split)]), columns)
        raise type(error)(f"{error} The rows after it fail too, so it cannot be skipped.") from None
