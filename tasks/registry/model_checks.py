"""Catches mistakes that seqio would silently make with a model's tokens, or with audio."""

import functools
import logging
from collections.abc import Hashable, Mapping
from typing import cast

import pyarrow as pa

from ..errors import ModelError
from ..examples.kinds import format_of
from ..examples.kinds.base import Format
from ..examples.text import CONVERSATION
from ..experiment.specs import TaskSpec


def check_lengths(task: TaskSpec, lengths: Mapping[str, int]) -> None:
    """Refuses lengths too short for a clip or for the prompt format.

    It loads the model's tokenizer, so call it when the task is read and not when it is registered.
    """
    if task.is_speech and lengths.get("inputs"):
        from .speech import warn_if_audio_is_lost

        format_of(task).check(lengths)
        warn_if_audio_is_lost(lengths)
    if not task.model.name:
        return
    shortest = _try_format(cast(Hashable, format_of(task)), task.model.name)
    for side, ids in shortest.items():
        if (lengths.get(side) or len(ids)) < len(ids):
            raise ModelError(
                f"The length of {side} is {lengths[side]}, and the prompt format of "
                f"{task.model.name} leaves no room for text in that. Give {len(ids)} or more."
            )


@functools.cache
def _try_format(format: Format, name: str) -> dict[str, list[int]]:
    """The ids of the shortest example. Warns if seqio would take a real token for padding."""
    text = {"inputs_pretokenized": ["a"], "targets_pretokenized": ["a"]}
    table = pa.table(text | {CONVERSATION: pa.nulls(1, pa.string())})
    shortest = dict(format.encode(table, ["inputs", "targets"]).to_pylist()[0])
    # A special token decodes to nothing, and is in an example only if the format puts it there.
    if format.tokenizer.decode([0]) or any(0 in ids for ids in shortest.values()):
        logging.getLogger("promptmix").warning(
            "promptmix: id 0 is a real token of %s. seqio's own feature converters take it for "
            "padding, and lose tokens. Use those of promptmix.registry.converters.",
            name,
        )
    return shortest
