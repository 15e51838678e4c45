"""Fits a task's ids to the features and the lengths that seqio passes to it."""

import functools
from collections.abc import Hashable, Mapping
from typing import cast

import pyarrow as pa
import seqio
import tensorflow as tf

from ..examples.kinds import format_of
from ..examples.kinds.base import Format
from ..examples.text import CONVERSATION
from ..experiment.specs import TaskSpec
from ..system import log
from ..system.errors import ModelError, VocabularyError
from .speech import warn_if_audio_is_lost
from .tensors import Example, without_autograph


def fit_ids(
    dataset: tf.data.Dataset,
    output_features: Mapping[str, seqio.Feature],
    sequence_length: Mapping[str, int] | None = None,
    *,
    task: TaskSpec,
    own: Mapping[str, seqio.Feature],
) -> tf.data.Dataset:
    """Tokenises again for features other than `own`, and cuts ids that are still too long.

    Those, as cached ones, have no row to render again, and are cut as the format cuts bare ids.
    `sequence_length` needs its default, or `seqio.Evaluator` refuses to infer the lengths.
    """
    format = format_of(task)
    check_lengths(task, sequence_length or {})
    cuts = {side: format.trim(side, limit) for side, limit in side_limits(sequence_length).items()}
    for side in ("inputs", "targets"):
        if (feature := output_features.get(side, own[side])) == own[side]:
            continue
        if task.is_speech and side == "inputs" and feature.vocabulary != own[side].vocabulary:
            raise VocabularyError(
                f"{task.name} holds its clip as ids of {task.vocabulary.name}, which a feature "
                "cannot replace. Pass the vocabulary to promptmix.register."
            )
        dataset = dataset.map(functools.partial(_tokenise, side, feature, own[side]))
        if cut := cuts.get(side):
            end = max(cut.end * (side == "inputs"), feature.add_eos)
            cuts[side] = cut._replace(start=cut.start + cut.end - end, end=int(end))
    return _trim(dataset, tuple((x, tuple(cut)) for x, cut in cuts.items())) if cuts else dataset


def _tokenise(side: str, feature: seqio.Feature, own: seqio.Feature, example: Example) -> Example:
    ids, vocabulary = example[side], feature.vocabulary
    # Our own ids serve if they can: they have the prompt format, and were cut by their fields.
    if own.add_eos or vocabulary != own.vocabulary:
        ids = vocabulary.encode_tf(example[f"{side}_pretokenized"])
    if feature.add_eos:
        ids = tf.concat([ids, [vocabulary.eos_id]], 0)
    return {**example, side: tf.cast(ids, feature.dtype)}


def side_limits(sequence_length: Mapping[str, int] | None) -> dict[str, int]:
    lengths = sequence_length or {}
    return {side: int(lengths[side]) for side in ("inputs", "targets") if lengths.get(side)}


# Traced once for all tasks with the same features, and not for each of a mixture's hundreds.
@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _trim(
    dataset: tf.data.Dataset, cuts: tuple[tuple[str, tuple[int, ...]], ...]
) -> tf.data.Dataset:
    def shorten(ids: tf.Tensor, start: int, end: int, spared: int) -> tf.Tensor:
        if spared < 0:
            return tf.concat([ids[:-end][:start], ids[-end:]], 0) if end else ids[:start]
        is_text = tf.cast(ids != spared, tf.int32)
        before, after = tf.cumsum(is_text), tf.cumsum(is_text, reverse=True)
        return tf.boolean_mask(ids, (ids == spared) | (before <= start) | (after <= end))

    def trim(example: Example) -> Example:
        return {**example, **{side: shorten(example[side], *kept) for side, kept in cuts}}

    return dataset.map(without_autograph(trim))


def check_lengths(task: TaskSpec, lengths: Mapping[str, int]) -> None:
    """Refuses lengths too short for a clip or for the prompt format.

    It loads the model's tokenizer, so call it when the task is read and not when it is registered.
    """
    if task.is_speech and lengths.get("inputs"):
        format_of(task).check(lengths)
        warn_if_audio_is_lost(lengths)
    if not task.model.name:
        return
    shortest = _try_format(cast(Hashable, format_of(task)))
    for side, ids in shortest.items():
        if (lengths.get(side) or len(ids)) < len(ids):
            raise ModelError(
                f"The length of {side} is {lengths[side]}, and the prompt format of "
                f"{task.model.name} leaves no room for text in that. Give {len(ids)} or more."
            )


@functools.cache
def _try_format(format: Format) -> dict[str, list[int]]:
    """The ids of the shortest example. Warns if seqio would take a real token for padding."""
    text = {"inputs_pretokenized": ["a"], "targets_pretokenized": ["a"]}
    table = pa.table(text | {CONVERSATION: pa.nulls(1, pa.string())})
    shortest = dict(format.encode(table, ["inputs", "targets"]).to_pylist()[0])
    # A special token decodes to nothing, and is in an example only if the format puts it there.
    if format.tokenizer.decode([0]) or any(0 in ids for ids in shortest.values()):
        log.warn(
            f"id 0 is a real token of {format.tokens.name}. seqio's own feature converters take it "
            "for padding, and lose tokens. Use those of promptmix.registry.converters."
        )
    return shortest
