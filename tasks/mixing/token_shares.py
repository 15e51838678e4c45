"""What share of a mixture's tokens each task and dataset has, estimated from a sample."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.arrays import flat_values
from ..examples.index.split_index import find_indexes
from ..examples.lazy import LazySplit
from ..examples.twins import expand_choices
from ..experiment.rates import task_shares
from ..experiment.specs import DatasetSpec, MixtureSpec, TaskSpec
from ..prompts.rows import match_columns
from ..randomness import derive_key
from ..sources import Rows

# A task's sample size is the largest of: its share of _PER_MIXTURE, an equal part of _PER_DATASET,
# and _PER_TASK.
_PER_MIXTURE = 4096
_PER_DATASET = 256
_PER_TASK = 32
# How many bytes of source rows are measured, and tokenised, at once.
_MEASURED_BYTES = 2**25
_TOKENISED_BYTES = 2**21


@dataclass(frozen=True)
class TokenShare:
    token_share: float
    loss_token_share: float
    tokens_per_example: float
    loss_tokens_per_example: float


@dataclass(frozen=True)
class TokenShares:
    # How many examples were tokenised.
    sampled: int
    # By name.
    tasks: dict[str, TokenShare]
    datasets: dict[str, TokenShare]
    categories: dict[str, TokenShare]


def estimate_token_shares(
    mixture: MixtureSpec, limits: Mapping[str, int], seed: int = 0
) -> TokenShares:
    """Estimates the shares after truncation to `limits`. A task without examples has no tokens."""
    shares = task_shares(mixture)
    by_dataset = defaultdict[DatasetSpec, list[TaskSpec]](list)
    for task in mixture.tasks:
        if shares[task.name]:
            by_dataset[task.dataset].append(task)
    means, sampled = defaultdict[str, np.ndarray](lambda: np.zeros(2)), 0
    for dataset, tasks in by_dataset.items():
        name = dataset.source.eval_split() if mixture.for_evaluation else dataset.main_split()
        rows = dataset.source.open(name)
        splits = [LazySplit(task.base, name, rows) for task in tasks]
        sizes = _RowSizes(rows)
        for task, split, kept in zip(tasks, splits, find_indexes(splits), strict=True):
            if not len(kept):
                continue
            wanted = max(shares[task.name] * _PER_MIXTURE, _PER_DATASET / len(tasks), _PER_TASK)
            order, size = sizes.ascending(split.maker.renderer.names)
            if len(kept.dropped):
                keep = np.isin(order, kept.dropped, invert=True)
                order, size = order[keep], size[keep]
            random = np.random.default_rng(derive_key("token shares", seed, task.name))
            places, weights = _stratified(size, math.ceil(wanted), random)
            totals = _count(split, order[places], sizes, limits, twin=task.score_eval) @ weights
            means[task.name] = totals[1:] / max(totals[0], 1)
            sampled += len(places)

    whole = sum((shares[name] * mean for name, mean in means.items()), np.zeros(2))

    def by(key: Callable[[TaskSpec], str]) -> dict[str, TokenShare]:
        tokens = defaultdict[str, np.ndarray](lambda: np.zeros(2))
        examples = defaultdict[str, float](float)
        for task in mixture.tasks:
            tokens[key(task)] += shares[task.name] * means[task.name]
            examples[key(task)] += shares[task.name]
        return {
            name: TokenShare(
                *(own / np.where(whole, whole, 1)).tolist(), *(own / (examples[name] or 1)).tolist()
            )
            for name, own in tokens.items()
        }

    return TokenShares(
        sampled,
        by(lambda task: task.name),
        by(lambda task: task.dataset.label),
        by(lambda task: task.dataset.category),
    )


def _stratified(
    sizes: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A stratified sample of ascending `sizes`: one index from each stratum, and its weight.

    The strata hold equal parts of the total size, so a huge row is one by itself and is never
    missed, while many small rows share one.
    """
    if len(sizes) <= count:
        return np.arange(len(sizes)), np.ones(len(sizes), np.int64)
    reached = np.cumsum(sizes, dtype=np.float64)
    inner = np.searchsorted(reached, np.linspace(0, reached[-1], count + 1)[1:-1], side="right")
    bounds = np.unique([0, *inner, len(sizes)])
    return random.integers(bounds[:-1], bounds[1:]), np.diff(bounds)


def _count(
    split: LazySplit, rows: np.ndarray, sizes: "_RowSizes", limits: Mapping[str, int], twin: bool
) -> np.ndarray:
    """An array of shape (3, rows): each row's examples, tokens and loss tokens."""
    sides = [split.format.sides[side] for side in limits]
    uncut = split.format.uncut_columns(sides)
    columns = list(dict.fromkeys(["row", *uncut, *("answer_choices", "choice_ids") * twin]))
    ascending, counts = np.argsort(rows), np.zeros((3, len(rows)))
    columns_read = sizes.of(split.maker.renderer.names)
    size = sum((each[rows[ascending]] for each in columns_read), np.ones(len(rows)))
    step = np.cumsum(size) * (1 + split.task.prompt.shots) // _TOKENISED_BYTES
    for places in np.split(ascending, np.flatnonzero(np.diff(step)) + 1):
        examples = split.of_rows(rows[places], columns).table
        if twin:
            examples = expand_choices(examples, places, list(dict.fromkeys(["row", *uncut])))
        examples = split.cut(examples, limits)
        owners = places[np.searchsorted(rows[places], examples["row"].to_numpy())]
        tokens = sum(np.diff(flat_values(examples[side])[1]) for side in sides)
        for line, values in zip(
            counts, (1, tokens, split.format.loss_tokens(examples)), strict=True
        ):
            np.add.at(line, owners, values)
    return counts


class _RowSizes:
    """The bytes of text in each row, which are a cheap predictor of its number of tokens."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._column = functools.cache(self._measure)
        self._sorted = functools.lru_cache(maxsize=4)(self._sort)

    def of(self, names: Iterable[str]) -> list[np.ndarray]:
        """The sizes in each column that a template with these variables reads."""
        return list(map(self._column, self._columns(names)))

    def ascending(self, names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The row numbers, sorted by relative size, and those sizes."""
        return self._sorted(self._columns(names))

    def _columns(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(match_columns(frozenset(names), self._rows.columns).values()))

    def _sort(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        size = np.ones(len(self._rows), np.float32)
        if texts := [each for each in map(self._column, columns) if each.any()]:
            whole = np.sum(texts, axis=0)
            size += whole / whole.mean()
            # The answers may be a small column with a long tail of its own.
            for each in texts:
                size += each / each.mean() / len(texts)
        order = np.argsort(size, kind="stable")
        return order, size[order]

    def _measure(self, column: str) -> np.ndarray:
        rows, step = self._rows, max(1, _MEASURED_BYTES // self._rows.row_bytes)
        parts = (rows.read(at, at + step, [column])[column] for at in range(0, len(rows), step))
        sizes = [_text_bytes(chunk) for part in parts for chunk in part.chunks]
        return np.concatenate(sizes, dtype=np.float32)


def _text_bytes(values: pa.Array) -> np.ndarray:
    """The bytes of text in each value, at any depth."""
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return np.asarray(pc.binary_length(values).fill_null(0).to_numpy(), np.int64)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())
        reached = np.concatenate([[0], np.cumsum(_text_bytes(values.flatten()))])
        return np.asarray(np.diff(reached[ends], prepend=0))
    children = values.flatten() if pa.types.is_struct(kind) else ()
    return sum(map(_text_bytes, children), np.zeros(len(values), np.int64))
