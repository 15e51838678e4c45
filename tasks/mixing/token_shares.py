"""What share of a mixture's tokens each task and dataset has, estimated from a sample."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.arrays import list_lengths
from ..examples.lazy import LazySplit, index_splits
from ..examples.planner import TaskSplit, open_splits
from ..examples.twins import expand_choices
from ..experiment.specs import DatasetSpec, MixtureSpec, TaskSpec
from ..prompts.rows import match_columns
from ..shares.rates import task_shares
from ..sources import Rows
from ..sources.arrow.reader import equal_runs
from ..system.randomness import derive_key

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

    def split_of(task: TaskSpec) -> str:
        dataset = task.dataset
        return dataset.source.eval_split() if mixture.for_evaluation else dataset.main_split()

    opened = open_splits([task for task in mixture.tasks if shares[task.name]], split_of)
    opened.raise_failures()
    index_splits([lazy for _, lazy in opened.splits])
    by_dataset = defaultdict[DatasetSpec, list[TaskSplit]](list)
    for split in opened.splits:
        by_dataset[split.task.dataset].append(split)
    means, sampled = defaultdict[str, np.ndarray](lambda: np.zeros(2)), 0
    for splits in by_dataset.values():
        names = frozenset[str]().union(*(lazy.maker.renderer.names for _, lazy in splits))
        sizes, row_bytes = _row_sizes(splits[0].lazy.rows, names)
        ascending = np.argsort(sizes, kind="stable")
        for task, lazy in splits:
            wanted = max(shares[task.name] * _PER_MIXTURE, _PER_DATASET / len(splits), _PER_TASK)
            kept = ascending[np.isin(ascending, lazy.kept.dropped, invert=True)]
            random = np.random.default_rng(derive_key("token shares", seed, task.name))
            places, weights = _stratified(sizes[kept], math.ceil(wanted), random)
            by_row = dict(zip(kept[places].tolist(), weights.tolist(), strict=True))
            means[task.name] = _mean_tokens(task, lazy, by_row, row_bytes, limits)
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


def _mean_tokens(
    task: TaskSpec,
    lazy: LazySplit,
    weights: Mapping[int, int],
    row_bytes: np.ndarray,
    limits: Mapping[str, int],
) -> np.ndarray:
    """The tokens and the loss tokens of an example, over the rows that have `weights`."""
    sides, rows = [lazy.format.sides[side] for side in limits], np.array(sorted(weights), int)
    uncut, totals = lazy.format.uncut_columns(sides), np.zeros(3)
    columns = list(dict.fromkeys([*uncut, *("answer_choices", "choice_ids") * task.score_eval]))
    piece = np.cumsum(row_bytes[rows]) * (1 + task.prompt.shots) // _TOKENISED_BYTES
    for some in (rows[run] for _, run in equal_runs(piece)):
        examples = lazy.of_rows(some, columns).table
        examples = expand_choices(examples, some, uncut) if task.score_eval else examples
        examples = lazy.cut(examples, limits)
        tokens = sum(list_lengths(examples[side]) for side in sides)
        counts = np.array([np.ones(len(examples)), tokens, lazy.format.loss_tokens(examples)])
        totals += counts @ [weights[row] for row in examples["row"].to_pylist()]
    return np.asarray(totals[1:] / max(totals[0], 1))


def _row_sizes(rows: Rows, names: frozenset[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's relative size, a cheap predictor of its tokens, and its bytes of text."""
    step, texts = max(1, _MEASURED_BYTES // rows.row_bytes), []
    for column in sorted(match_columns(names, rows.columns).values()) if len(rows) else ():
        parts = (rows.read(at, at + step, [column])[column] for at in range(0, len(rows), step))
        sizes = [_text_bytes(chunk) for part in parts for chunk in part.chunks]
        texts.append(np.concatenate(sizes, dtype=np.float32))
    texts = [each for each in texts if each.any()]
    whole = sum(texts, np.ones(len(rows), np.float32))
    # The answers may be a small column with a long tail of its own.
    apart = sum(each / each.mean() / len(texts) for each in texts)
    return 1 + apart + whole * len(whole) / max(1, whole.sum()), whole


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
