"""Rows on which a template fails: finding them before a read, and standing in for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa

from ..examples.arrays import list_lengths
from ..examples.fingerprints import digest
from ..examples.index.split_index import pack_index, saved_index_path, unpack_index
from ..examples.lazy import Request
from ..examples.planner import TaskSplit
from ..examples.row_batches import BYTES_AT_ONCE
from ..shares.tokens import token_costs
from ..store.contents import LengthsOnly
from ..system.errors import PromptmixError, SourceError, TemplateError, option
from ..system.home_cache import read_cached, try_write_cached
from ..system.progress import progress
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


def take_skipping(request: Request, failures: list[str | None]) -> pa.Table:
    """The next example stands in for each that fails. `failures` gets each one's cause or None."""
    split, indices, columns = request
    try:
        table = split.take(indices, columns)
    except ROW_ERRORS as error:
        if len(indices) > 1:
            halves = (Request(split, half, columns) for half in np.array_split(indices, 2))
            return pa.concat_tables(take_skipping(half, failures) for half in halves)
        failures.append(str(error))
        for distance in range(1, _MOST_FAILING_NEIGHBOURS):
            with suppress(*ROW_ERRORS):
                return split.take((indices + distance) % len(split), columns)
        raise type(error)(f"{error} The rows after it fail too, so it cannot be skipped.") from None
    failures += [None] * len(indices)
    return table


def costs_with_stand_ins(member: Member, limits: Mapping[str, int]) -> dict[str, np.ndarray]:
    """As `token_costs`, for a task with failing rows too. The index of lengths cannot hold one."""
    task, lazy, split = member.task, member.lazy, member.split
    key = digest("stand-ins", LengthsOnly(lazy, tuple(limits.items())).fingerprint(), len(split))
    if saved := read_cached(path := saved_index_path(key), unpack_index):
        return dict(saved)
    with suppress(PromptmixError):
        return token_costs([TaskSplit(task, lazy)], limits)[task.name]
    columns, tokens, losses = lazy.format.uncut_columns(lazy.format.model_columns), [], []
    with progress(f"Measuring {task.name}", len(split)) as advance:
        for run in lazy.growing_batches(range(len(split))):
            cut = lazy.cut(take_skipping(Request(split, np.array(run), tuple(columns)), []), limits)
            tokens.append(sum(list_lengths(cut[name]) for name in lazy.format.sides.values()))
            losses.append(lazy.format.loss_tokens(cut))
            advance(len(run))
    costs = {"tokens": np.hstack(tokens), "loss_tokens": np.hstack(losses)}
    try_write_cached(path, costs, pack_index)
    return costs


def count_failures(examples: pa.Table) -> int:
    """How many of a block's examples stand in for a failing row."""
    return len(examples) - int(examples["failure"].null_count)


def first_failures(examples: pa.Table) -> dict[int, str]:
    """By member, the first failure among a block's examples."""
    if not count_failures(examples):
        return {}
    failed = examples.select(["member", "failure"]).drop_null().to_pylist()
    return {each["member"]: each["failure"] for each in reversed(failed)}
