"""How many tokens the examples of a mixture's tasks have."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.arrays import list_lengths
from ..examples.lazy import LazySplit, index_splits
from ..examples.parts import all_parts, with_parts
from ..examples.planner import TaskSplit, open_splits
from ..examples.twins import expand_choices
from ..examples.words import texts_in
from ..experiment.specs import DatasetSpec, MixtureSpec, TaskSpec
from ..prompts.rows import match_columns
from ..sources import Rows
from ..sources.arrow.reader import equal_runs
from ..store.lengths import measure_lengths
from ..system.errors import ExperimentError
from ..system.randomness import derive_key
from .rates import drawable_tasks, task_shares

# A task's sample size is the largest of: its share of _PER_MIXTURE, an equal part of _PER_DATASET,
# and _PER_TASK.
_PER_MIXTURE = 4096
_PER_DATASET = 256
_PER_TASK = 32
# How many bytes of source rows are measured, and tokenised, at once.
_MEASURED_BYTES = 2**25
_TOKENISED_BYTES = 2**21


@dataclass(frozen=True)
class MeanTokens:
    # How many examples were tokenised for an estimate. 0 if all were measured.
    sampled: int
    # By task, the tokens and the loss tokens of an example.
    by_task: dict[str, np.ndarray]


def count_parts(task: TaskSpec) -> int:
    """The examples in one epoch of a task whose rows may each give several."""
    lazy = LazySplit(task, task.dataset.main_split())
    return len(with_parts(lazy, lazy))


def token_costs(
    splits: Sequence[TaskSplit], limits: Mapping[str, int]
) -> dict[str, dict[str, np.ndarray]]:
    """By task and unit, what each example has after the cut."""
    if twin := next((task for task, _ in splits if task.score_eval), None):
        raise ExperimentError(
            f"{twin.name} is a twin, whose tokens are not counted. Remove the mixture's unit."
        )
    indexes = measure_lengths([lazy for _, lazy in splits], limits)
    return {
        task.name: {"tokens": index.tokens, "loss_tokens": index.loss_tokens}
        for (task, _), index in zip(splits, indexes, strict=True)
    }


def mean_tokens(mixture: MixtureSpec, limits: Mapping[str, int], seed: int = 0) -> MeanTokens:
    """After the cut to `limits`: exact where the shares depend on them, and else from a sample."""

    def split_of(task: TaskSpec) -> str:
        dataset = task.dataset
        return dataset.source.eval_split() if mixture.for_evaluation else dataset.main_split()

    is_exact = mixture.unit != "examples"
    opened = open_splits(mixture.tasks if is_exact else drawable_tasks(mixture), split_of)
    opened.raise_failures()
    index_splits([lazy for _, lazy in opened.splits])
    if is_exact:
        costs = token_costs([each for each in opened.splits if len(each.lazy)], limits)
        return MeanTokens(
            0, {name: np.mean([*own.values()], axis=1) for name, own in costs.items()}
        )
    shares = task_shares(mixture)
    by_dataset = defaultdict[DatasetSpec, list[TaskSplit]](list)
    for split in opened.splits:
        by_dataset[split.task.dataset].append(split)
    means, sampled = {}, 0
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
            means[task.name] = _weighted_means(task, lazy, by_row, row_bytes, limits)
            sampled += len(places)
    return MeanTokens(sampled, means)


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


def _weighted_means(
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
        if task.score_eval:
            examples = expand_choices(examples, some, uncut)
        else:
            examples = all_parts(lazy, examples)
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
    sizes = ((rows, pc.binary_length(texts).fill_null(0)) for texts, rows in texts_in(values))
    return sum((np.bincount(*each, len(values)) for each in sizes), np.zeros(len(values)))
